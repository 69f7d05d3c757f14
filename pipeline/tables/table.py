"""`deyo table`: the results of some run folders, in the paper's layout."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

from pipeline.errors import InputError, unknown
from pipeline.scoring.forgetting import PROBE_METRICS
from pipeline.store.folder import RunFolder
from pipeline.tables.against import check_against, compared
from pipeline.tables.blocks import Block, load_blocks
from pipeline.tables.formats import FORMATS, Options
from pipeline.tables.layout import Table, further_tables, lay_out
from pipeline.tables.low_starts import mark_low_starts
from pipeline.tables.measures import check_metric, choose_measures, recorded_measures
from pipeline.tables.own_metrics import own_measure
from pipeline.tables.paper import beside_paper
from pipeline.tables.pivot import by_setting, setting_named


def render_table(
    folders: Sequence[RunFolder],
    format: str = "text",
    metrics: Sequence[str] = (),
    only: Sequence[str] = (),
    paper: bool = False,
    against: str | None = None,
    columns: str | None = None,
    **options: Any,
) -> str:
    """`options` are those of `Options`. The result ends with a newline."""
    if format not in FORMATS:
        raise InputError(f"--format: {unknown('format', format, FORMATS)}")
    if paper and columns:
        raise InputError("--paper has no figures for a sweep's values. Give either --paper or --columns.")
    blocks = load_blocks(folders, only, metrics)
    if against is not None:
        check_against(against, blocks)
    setting = columns is not None and setting_named(columns, blocks)
    tables = [table for name in dict.fromkeys(metrics or [""]) for table in _tables(blocks, name)]
    if paper:
        tables = [beside_paper(table) for table in tables]
    if against is not None:
        tables = [compared(table, against) for table in tables]
    if setting:
        tables = by_setting(tables, setting)
    return str(import_module(f"pipeline.tables.formats.{format}").render(tables, Options(**options)))


def _tables(blocks: list[Block], metric: str) -> list[Table]:
    entries = [entry for block in blocks for entry in block.entries]
    recorded = recorded_measures([entry.result for entry in entries if entry.result])
    if measure := own_measure(metric, entries) if ".py" in metric else recorded.get(metric):
        return [table for block in blocks for table in lay_out(block, [measure])]
    if metric in PROBE_METRICS and not any(entry.stream.probe for entry in entries):
        raise InputError(f"--metric {metric} needs a run whose grid has a `probe_dataset`.")
    if metric:
        check_metric(metric, [group for block in blocks for group in block.data.groups], recorded)
    return [table for block in blocks for table in tables_of(block, metric)]


def tables_of(block: Block, metric: str = "") -> list[Table]:
    """Without a metric: accuracy, or the group mean and the worst group. With a probe, forgetting too."""
    measures = choose_measures(metric, block.data.groups)
    tables = [*lay_out(block, measures), *(table for measure in measures for table in further_tables(block, measure))]
    if metric == "forgetting":
        mark_low_starts(tables[0])
    probed = not metric and any(entry.stream.probe for entry in block.entries)
    return tables + (tables_of(block, "forgetting") if probed else [])
