"""`--columns`: a swept setting's values as the columns, in place of the parts."""

from dataclasses import replace
from typing import Any

from pipeline.errors import InputError, unknown
from pipeline.tables.against import with_gains
from pipeline.tables.blocks import Block, Row, grouped
from pipeline.tables.layout import Cell, Column, Line, Table, explain_best, rank
from pipeline.tables.marks import MARKS, SWEEP_ORACLE, listed
from pipeline.tables.traits import without_setting
from pipeline.tables.variants import differing, setting_keys, short_name, shown


def setting_named(name: str, blocks: list[Block]) -> str:
    """From "lr", "method.lr" or "method_lr" to "method.lr"."""
    keys = setting_keys(row for block in blocks for row in block.rows)
    keys += ["severity"] if any(block.stream.severity is not None for block in blocks) else []
    wanted = name.strip().lower()
    fitting = [key for key in keys if wanted in map(str.lower, (key, key.replace(".", "_"), short_name(key)))]
    if len(fitting) > 1:
        raise InputError(f"--columns {name} fits several settings. Name one of them: {', '.join(fitting)}.")
    if not fitting:
        raise InputError(f"--columns: {unknown('setting', name, map(short_name, keys))}")
    return fitting[0]


def by_setting(tables: list[Table], key: str) -> list[Table]:
    """Tables and rows whose labels differ in this setting alone become one. A cell is the figure for all parts."""
    pieces = [
        _narrowed(table, index, short_name(key))
        for table in tables
        for index in {column.measure.name: index for index, column in enumerate(table.columns)}.values()  # The last.
    ]
    return [_joined(own, key) for own in grouped(pieces, lambda piece: (piece.block.heading, piece.title)).values()]


def _narrowed(table: Table, index: int, name: str) -> Table:
    """One of its columns alone. Each cell remembers its row."""
    lines = [Line(line.row, [replace(line.cells[index], row=line.row)]) for line in table.lines if not line.aside]
    block, title = replace(table.block, spread=name), _title(table, index)
    return replace(table, block=block, title=title, columns=[table.columns[index]], lines=lines)


def _title(table: Table, index: int) -> str:
    column = table.columns[index]
    title = table.title if all(each.measure is column.measure for each in table.columns) else column.measure.title
    if column.average:
        return f"{title}, average of {listed((c.name for c in table.columns[:index]), 20)}"
    return f"{title}, {f'on {column.name}' if column.visit else 'over all images'}"


def _value(row: Row, key: str) -> Any:
    return row.stream.severity if key == "severity" else row.settings.get(key)


def _joined(pieces: list[Table], key: str) -> Table:
    first, name, of_method = pieces[0], short_name(key), key.startswith("method.")
    singles = [line for piece in pieces for line in piece.lines]
    values = list({shown(value := _value(line.row, key)): value for line in singles}.values())
    if all(isinstance(value, int | float | None) for value in values):
        values.sort(key=lambda value: (value is not None, value))
    lines, notes = [], []
    for label, own in grouped(singles, lambda line: without_setting(line.label, name)).items():
        slots = grouped(own, lambda line: shown(_value(line.row, key)))
        for rows in ([line.row for line in slot] for slot in slots.values()):
            if any(row.traits != rows[0].traits for row in rows):
                labels = listed(row.label for row in rows)
                raise InputError(f"--columns {name}: {labels} would share a cell. Leave one out with --only.")
        cells = [slots[shown(value)][0].cells[0] if shown(value) in slots else Cell() for value in values]
        lines.append(
            Line(replace(own[0].row, label=label, entries=[e for line in own for e in line.row.entries]), cells)
        )
        if others := [short_name(other) for other in differing([line.row for line in own]) if other != key]:
            notes.append(f"Along the row {label}, {listed(others)} changes too.")
        if of_method:
            _rank_along(cells, first.columns[0])
    if of_method and any(cell.best for line in lines for cell in line.cells):
        notes.append("The best is marked within each row.")
    if of_method and first.against:
        notes.append(f"Here Holm's correction is over all values of {name} together.")
    columns = [
        replace(first.columns[0], title=shown(value) or f"no {name}", family="" if value is None else name, visit=None)
        for value in values
    ]
    block = replace(first.block, rows=[line.row for line in lines])
    notes = _notes(pieces, key) + explain_best(lines) + notes
    return replace(first, block=block, columns=columns, lines=with_gains(lines), notes=notes, settings=[])


def _rank_along(cells: list[Cell], column: Column) -> None:
    rank(cells, column.measure)
    if column.measure.uses_labels and any(cell.second for cell in cells):
        for cell in cells:
            cell.marks = cell.marks + [SWEEP_ORACLE] * cell.best


def _notes(pieces: list[Table], key: str) -> list[str]:
    """A note that holds for only some of the joined tables names its column."""
    sign, words = MARKS[SWEEP_ORACLE]
    notes = []
    for piece in pieces:
        place = f"{short_name(key)}={shown(_value(piece.lines[0].row, key))}"
        kept = [note for note in piece.notes if not note.startswith(f"{sign} {words}")]
        notes += [note if all(note in each.notes for each in pieces) else f"{place}: {note}" for note in kept]
    return list(dict.fromkeys(notes))
