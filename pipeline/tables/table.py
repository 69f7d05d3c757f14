"""`deyo table`: the results of some run folders, in the paper's layout."""

from collections.abc import Sequence

from pipeline.errors import InputError, unknown
from pipeline.store.folder import RunFolder
from pipeline.tables.blocks import Block, load_blocks
from pipeline.tables.formats import as_csv, as_latex, as_markdown
from pipeline.tables.layout import Table, lay_out
from pipeline.tables.measures import check_metric, choose_measures
from pipeline.tables.paper import beside_paper
from pipeline.tables.terminal import as_text

FORMATS = ("text", "markdown", "latex", "csv")


def render_table(
    folders: Sequence[RunFolder],
    format: str = "text",
    metric: str | None = None,
    only: Sequence[str] = (),
    paper: bool = False,
    width: int | None = None,
    styled: bool = False,
) -> str:
    """`width` and `styled`, which allows ANSI bold, concern text alone. The result ends with a newline."""
    if format not in FORMATS:
        raise InputError(f"--format: {unknown('format', format, FORMATS)}")
    check_metric(metric, [group for folder in folders for group in folder.plan.data.groups])
    tables = [
        table for block in load_blocks(folders, only, [metric] if metric else []) for table in tables_of(block, metric)
    ]
    if paper:
        tables = [beside_paper(table) for table in tables]
    if format == "text":
        return as_text(tables, width, styled)
    if format == "csv":
        return as_csv(tables, paper)
    return as_latex(tables) if format == "latex" else as_markdown(tables)


def tables_of(block: Block, metric: str | None = None) -> list[Table]:
    return lay_out(block, choose_measures(metric, block.data.groups))
