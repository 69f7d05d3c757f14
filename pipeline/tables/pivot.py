"""`--columns`: a swept setting's values as the columns, in place of the parts."""

from dataclasses import replace
from typing import Any

from pipeline.data.corruptions import CORRUPTIONS
from pipeline.errors import InputError, unknown
from pipeline.tables.against import with_gains
from pipeline.tables.blocks import Block, Row, grouped
from pipeline.tables.layout import Cell, Line, Table, explain_best
from pipeline.tables.marks import MARKS, SWEEP_ORACLE, listed
from pipeline.tables.traits import without_setting
from pipeline.tables.variants import differing, setting_keys, short_name, shown


def setting_named(name: str, blocks: list[Block]) -> str:
    """From "lr", "method.lr" or "method_lr" to "method.lr"."""
    keys = setting_keys(row for block in blocks for row in block.rows)
    keys += ["severity"] if any(block.stream.severity is not None for block in blocks) else []
    wanted = name.strip().lower()
    fitting = [key for key in keys if wanted in map(str.lower, (key, key.replace(".", "_"), short_name(key)))]
    if wanted in fitting:  # The full name, which for the data's severity is also a method's short one.
        return wanted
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
        names = [(c.span and c.span.part) or c.name for c in table.columns[:index]]
        standard = sorted(names) == sorted(CORRUPTIONS)
        return f"{title}, average of {f'the {len(names)} corruptions' if standard else listed(names, 20)}"
    return f"{title}, {f'on {column.name}' if column.visit else 'over all images'}"


def _value(row: Row, key: str) -> Any:
    return row.stream.severity if key == "severity" else row.settings.get(key)


def _joined(pieces: list[Table], key: str) -> Table:
    first, name = pieces[0], short_name(key)
    singles = [line for piece in pieces for line in piece.lines]
    values = list({shown(value := _value(line.row, key)): value for line in singles}.values())
    if all(isinstance(value, int | float | None) for value in values):
        values.sort(key=lambda value: (value is not None, value))
    columns = [
        replace(
            first.columns[0], title=shown(value) or f"no {name}", family="" if value is None else first.title_of(key)
        )
        for value in values
    ]
    rows = grouped(singles, lambda line: without_setting(line.label, name))
    lines = [_line(label, own, key, values) for label, own in rows.items()]

    notes = _notes(pieces, key) + explain_best(lines)
    for label, own in rows.items():
        if others := [short_name(other) for other in differing([line.row for line in own]) if other != key]:
            notes.append(f"Along the row {label}, {listed(others)} changes too.")
    if key.startswith("method."):  # Its values were rows of one column, and were ranked and tested as such.
        if any(line.cells[0].best for line in singles):
            notes.append("The best is that of all columns together.")
        if first.against:
            notes.append("Here Holm's correction is over all columns together.")
    block = replace(first.block, rows=[line.row for line in lines])
    return replace(first, block=block, columns=columns, lines=with_gains(lines), notes=notes, settings=[])


def _line(label: str, singles: list[Line], key: str, values: list[Any]) -> Line:
    """One line from several lines of one cell. A value that none of them has gets an empty cell."""
    slots = grouped(singles, lambda line: shown(_value(line.row, key)))
    for first, *others in slots.values():
        if any(other.row.traits != first.row.traits for other in others):
            labels = listed(line.label for line in (first, *others))
            raise InputError(f"--columns {short_name(key)}: {labels} would share a cell. Leave one out with --only.")
    row = replace(singles[0].row, label=label, entries=[entry for line in singles for entry in line.row.entries])
    return Line(row, [slots[shown(value)][0].cells[0] if shown(value) in slots else Cell() for value in values])


def _notes(pieces: list[Table], key: str) -> list[str]:
    """A note that holds for only some of the joined tables names its column."""
    sign, words = MARKS[SWEEP_ORACLE]
    notes = []
    for piece in pieces:
        place = f"{short_name(key)}={shown(_value(piece.lines[0].row, key))}"
        kept = [note for note in piece.notes if not note.startswith(f"{sign} {words}")]
        notes += [note if all(note in each.notes for each in pieces) else f"{place}: {note}" for note in kept]
    return list(dict.fromkeys(notes))
