"""The tables that only the report has: the gain over the source model, and each method at a glance."""

from dataclasses import replace

from pipeline.plan.stream import Method
from pipeline.scoring.seeds import differences, over_seeds
from pipeline.tables.blocks import Block, grouped
from pipeline.tables.layout import Cell, Column, Line, Table, explain_best, lay_out, mark_best
from pipeline.tables.marks import MARKS, explain_marks, listed
from pipeline.tables.measures import Measure, measure_named


def gains(table: Table) -> Table | None:
    """Each row's gain over the unadapted model under the same conditions, seed by seed. None without such a pair."""
    unadapted = [line for line in table.lines if _is_unadapted(line.row.stream.method)]
    unadapted.sort(key=lambda line: bool(line.row.stream.method.plugin))  # A plug-in may have changed the model.
    baselines = {key: own[0] for key, own in grouped(unadapted, lambda line: line.row.conditions).items()}
    others = [line for line in table.lines if line is not baselines.get(line.row.conditions)]
    lines = [
        Line(line.row, [_gain(*pair) for pair in zip(line.cells, baseline.cells, strict=True)])
        for line in others
        if (baseline := baselines.get(line.row.conditions))
    ]
    if not lines or table.columns[0].measure.name == "forgetting":  # The baseline forgets nothing.
        return None
    mark_best(lines, table.columns)
    name = listed(line.row.stream.method.label for line in baselines.values())
    alone = ", ".join(line.label for line in others if line.row.conditions not in baselines)
    notes = [f"Left out, as {name} did not run under the same conditions: {alone}."] if alone else []
    notes += explain_best(lines)
    of = f": {table.title}" if table.columns[0].span else ""  # Such a block has several tables.
    return Table(table.block, f"Gain over {name} (points, paired by seed){of}", table.columns, lines, notes)


def _is_unadapted(method: Method) -> bool:
    """It declares that neither order nor seed matters, and it has nothing to set."""
    return not (method.uses_order or method.uses_seed or method.settings)


def _gain(cell: Cell, source: Cell) -> Cell:
    seeds = differences(cell.seeds, source.seeds)
    marks = [mark for mark in MARKS if mark in cell.marks + source.marks]
    return replace(cell, **vars(over_seeds(seeds)), marks=marks, signed=True, best=False)


def overall(block: Block, measure: Measure) -> list[Cell]:
    """For each row, the figure for all its parts together, which is a table's last column."""
    (table,) = lay_out(block, [measure])
    return [line.cells[-1] for line in table.lines]


def at_a_glance(block: Block) -> Table:
    names = "ece", "nll", "selected_percent", "passes_per_image", "seconds", "peak_memory_mb"
    measures = [measure_named(name) for name in names]
    columns = [Column(measure.name, measure.title, measure) for measure in measures]
    cells = zip(*(overall(block, measure) for measure in measures), strict=True)
    lines = [Line(row, list(own)) for row, own in zip(block.rows, cells, strict=True)]
    notes = explain_marks(block, measures) + explain_best(lines)
    return Table(block, "Calibration and cost, for the average stream", columns, lines, notes)
