"""`deyo table`: the results of some run folders, in the paper's layout."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

from pipeline.errors import InputError, unknown
from pipeline.store.folder import RunFolder
from pipeline.tables.blocks import Block, load_blocks
from pipeline.tables.formats import FORMATS, Options
from pipeline.tables.layout import Table, lay_out
from pipeline.tables.measures import check_metric, choose_measures
from pipeline.tables.paper import beside_paper


def render_table(
    folders: Sequence[RunFolder],
    format: str = "text",
    metrics: Sequence[str] = (),
    only: Sequence[str] = (),
    paper: bool = False,
    **options: Any,
) -> str:
    """`options` are those of `Options`. The result ends with a newline."""
    if format not in FORMATS:
        raise InputError(f"--format: {unknown('format', format, FORMATS)}")
    for metric in metrics:
        check_metric(metric, [group for folder in folders for group in folder.plan.data.groups])
    blocks, names = load_blocks(folders, only, metrics), dict.fromkeys(metrics or [""])
    tables = [table for name in names for block in blocks for table in tables_of(block, name)]
    if paper:
        tables = [beside_paper(table) for table in tables]
    return str(import_module(f"pipeline.tables.formats.{format}").render(tables, Options(**options)))


def tables_of(block: Block, metric: str = "") -> list[Table]:
    """Without a metric: accuracy, or the group mean and the worst group."""
    return lay_out(block, choose_measures(metric, block.data.groups))
