"""`--against`: each row's gain over one row, paired by seed, with an interval and a test."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby

from pipeline.errors import InputError, several, unknown
from pipeline.scoring.significance import Gain, correct_by_holm, paired
from pipeline.tables.blocks import Block, Row, grouped
from pipeline.tables.layout import Cell, Line, Table
from pipeline.tables.marks import listed

_UNTESTED = {"one_pair": "only one seed has both results", "constant_gain": "the gain is the same for every seed"}
_NAMES: tuple[Callable[[Row], str], ...] = (  # What a user may call a row, the closest first.
    lambda row: row.label,
    lambda row: row.stream.method.label,
    lambda row: row.stream.method.name,
)


def check_against(label: str, blocks: Sequence[Block]) -> None:
    """Refuse a label that fits no row of any block, or two rows that met the same conditions."""
    if not sum(len(_baselines(label, block)) for block in blocks):
        labels = dict.fromkeys(row.label for block in blocks for row in block.rows)
        raise InputError(f"--against: {unknown('row', label, labels)} It must be a row of the table, also with --only.")


def compared(table: Table, label: str) -> Table:
    """Give each cell its gain over the row `label` under the same conditions, and show that beneath its line."""
    baselines = _baselines(label, table.block)
    if not baselines:
        return replace(table, against=label, notes=[*table.notes, f"No gains: this table has no row {label}."])
    lines = [replace(line, cells=[replace(cell) for cell in line.cells]) for line in table.lines]
    own = {line.row: line for line in lines if not line.aside}
    gaining, alone = [], []
    for row, line in own.items():
        if (baseline := baselines.get(row.conditions)) is None:
            alone.append(row.label)
        elif baseline is not row:
            gaining.append(line)
            for cell, theirs in zip(line.cells, own[baseline].cells, strict=True):
                cell.gain = paired(cell.seeds, theirs.seeds)
                cell.gain.planned = len({*row.seeds, *baseline.seeds})
    for column in zip(*(line.cells for line in gaining), strict=True):
        correct_by_holm([cell.gain for cell in column if cell.gain])

    name = listed(row.label for row in baselines.values())
    notes = _explain(name, gaining, table) if gaining else []
    if alone:
        notes.append(f"No gain, as {name} did not run under the same conditions: {listed(alone, 6, '; ')}.")
    return replace(table, lines=with_gains(lines), notes=table.notes + notes, against=label)


def with_gains(lines: list[Line]) -> list[Line]:
    """Add three lines for each row that has gains. Those that would be empty are left out."""
    shown = []
    for row, run in groupby(lines, lambda line: line.row):
        own, *asides = run
        shown += [own, *asides]
        if any(cell.gain for cell in own.cells):
            shown.append(Line(row, [_gain(cell) for cell in own.cells], "gain"))
        if any(cell.gain and cell.gain.p is not None for cell in own.cells):
            shown.append(Line(row, [_interval(cell.gain, cell.decimals) for cell in own.cells], "95% interval"))
            shown.append(Line(row, [_p(cell.gain) for cell in own.cells], "p (Holm)"))
    return shown


def _baselines(label: str, block: Block) -> dict[str, Row]:
    """The row that `label` names, for each set of conditions that has one."""
    found, wanted = {}, label.strip()
    for conditions, rows in grouped(block.rows, lambda row: row.conditions).items():
        matches = [[row for row in rows if row.label == wanted]]
        matches += [[row for row in rows if name(row).lower() == wanted.lower()] for name in _NAMES]
        if fitting := next(filter(None, matches), None):
            if len(fitting) > 1:
                labels = several(repr(row.label) for row in fitting)
                raise InputError(f"--against {label} fits several rows. Name one of them: {labels}.")
            found[conditions] = fitting[0]
    return found


def _gain(cell: Cell) -> Cell:
    if not (gain := cell.gain):
        return Cell()
    return Cell(gain.seeds, gain.mean, decimals=cell.decimals, expected=gain.planned, signed=True)


def _interval(gain: Gain | None, decimals: int) -> Cell:
    return (
        Cell(text=f"[{gain.low:z.{decimals}f}, {gain.high:z.{decimals}f}]") if gain and gain.p is not None else Cell()
    )


def _p(gain: Gain | None) -> Cell:
    if not gain or gain.p_holm is None:
        return Cell()
    return Cell(text="<0.001" if gain.p_holm < 0.001 else f"{gain.p_holm:.3f}")


def _explain(name: str, lines: list[Line], table: Table) -> list[str]:
    lower = any(column.measure.higher_is_better is False for column in table.columns)
    notes = [
        f"Gain: the row less {name}, paired by seed{', so a negative gain is the better one' if lower else ''}. "
        "p: a two-sided paired t-test, with Holm's correction over the rows of a column. The interval is not "
        "corrected. Both cover the order and the random draws, not the choice of images."
    ]
    gains = [(line, cell.gain) for line in lines for cell in line.cells if cell.gain]
    if short := [line.label for line, gain in gains if len(gain.seeds) < gain.planned]:
        notes.append(f"Only the seeds that both rows have are paired, (k) of them: {listed(short, 6, '; ')}.")
    for cause, words in _UNTESTED.items():
        if labels := [line.label for line, gain in gains if gain.untested == cause]:
            notes.append(f"No interval or test where {words}: {listed(labels, 6, '; ')}.")
    return notes
