"""`--columns`: a swept setting's values as the columns, in place of the parts."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pipeline.data.corruptions import CORRUPTIONS
from pipeline.errors import InputError, unknown
from pipeline.notices import Notice
from pipeline.tables.blocks import Block, Row, grouped, part_digests
from pipeline.tables.columns import Column
from pipeline.tables.flags import FLAGS, SWEEP_ORACLE
from pipeline.tables.headings import setting_title
from pipeline.tables.labels import EDITIONS, conditions, listed, texts
from pipeline.tables.layout import Table, lay_out
from pipeline.tables.means import Frame, Mean
from pipeline.tables.notes import explain_best
from pipeline.tables.protocols import SPEED, outlier_digests
from pipeline.tables.sweeps import differing, setting_keys, short_name, shown

SPEED_KEY = f"scenario.{SPEED}"


def setting_named(name: str, blocks: list[Block]) -> str | None:
    """From "lr", "method.lr" or "method_lr" to "method.lr". None where the name asks for the usual columns."""
    keys = setting_keys(row for block in blocks for row in block.rows)
    keys += ["severity"] if any(block.stream.severity is not None for block in blocks) else []
    wanted = name.strip().lower()
    fitting = [key for key in keys if wanted in map(str.lower, (key, key.replace(".", "_"), short_name(key)))]
    fitting = fitting or [key for key in keys if key.lower().endswith(f".{wanted}")]  # As "share" of the outliers.
    if wanted in fitting:  # The full name, which for the data's severity is also a method's short one.
        return wanted
    if len(fitting) > 1:
        raise InputError(f"--columns {name} fits several settings. Name one of them: {', '.join(fitting)}.")
    if not fitting and wanted in ("corruption", "domain"):
        return None
    if not fitting:
        raise InputError(f"--columns: {unknown('setting', name, map(short_name, keys))}")
    return fitting[0]


def speed_sweeps(blocks: list[Block]) -> list[list[Block]]:
    """The groups of blocks that differ in their `stream_speed` alone. Namesakes from several folders may not."""

    def is_sweep(own: list[Block]) -> bool:
        lines = grouped((row for block in own for row in block.rows), lambda row: row.label).values()
        speeds = {block.stream.scenario.stream_speed for block in own}
        return len(speeds) == len(own) > 1 and not any(_other_conditions(rows, SPEED_KEY) for rows in lines)

    return list(filter(is_sweep, grouped(blocks, lambda block: replace(block, spread=SPEED).heading).values()))


def _other_conditions(rows: list[Row], key: str) -> list[str]:
    """What differs among a method's rows besides a scenario's setting. Each is of another block."""
    values: dict[tuple[str, str], set[str]] = defaultdict(set)  # By a name for it, and the part.
    names = {name for row in rows for name in conditions(row.traits)} - {key, "weights_digest", *EDITIONS}
    for row in rows:
        for name in names if row.stream.scenario.stream_speed else names - {"scenario.backward_cost"}:
            values[short_name(name), ""].add(repr(row.traits.get(name)))
        for entry in row.entries:
            values["the model", "weights"].update([entry.result.usage.weights_digest] if entry.result else [])
            outliers = {} if key == "scenario.outliers.dataset" else outlier_digests(entry.stream)
            for name, digests in (("the data", part_digests(entry.stream)), ("the outlier data", outliers)):
                for part, digest in digests.items():
                    values[name, part].add(digest)
    return sorted({name for (name, _), own in values.items() if len(own) > 1})


def by_setting(frames: list[Frame], key: str) -> list[Table]:
    """Frames and rows whose labels differ in this setting alone become one. A cell is the figure for all parts.

    Each frame has one metric.
    """
    pieces = [
        replace(
            frame,
            block=replace(frame.block, spread=short_name(key)),
            title=_title(frame),
            columns=frame.columns[-1:],
            means=[mean for mean in frame.means if mean.column is frame.columns[-1]],
        )
        for frame in frames
    ]
    return [_joined(own, key) for own in grouped(pieces, lambda piece: (piece.block.heading, piece.title)).values()]


def _title(frame: Frame) -> str:
    title, column = frame.title, frame.columns[-1]
    if column.average:
        names = [(each.span and each.span.part) or each.name for each in frame.columns if each is not column]
        standard = sorted(names) == sorted(CORRUPTIONS)
        return f"{title}, average of {f'the {len(names)} corruptions' if standard else listed(names, 20)}"
    whole = "over the whole stream" if column.metric.needs_outliers else "over all images"
    return f"{title}, {f'on {column.name}' if column.visit else whole}"


def _value(row: Row, key: str) -> Any:
    return row.stream.severity if key == "severity" else row.settings.get(key)


def _joined(pieces: list[Frame], key: str) -> Table:
    first, name = pieces[0], short_name(key)
    means = [mean for piece in pieces for mean in piece.means]
    columns = _columns([_value(mean.row, key) for mean in means], name, first)
    rows, changes = {}, []
    for label, own in grouped(means, lambda mean: replace(mean.row, spread=name).label).items():
        row = replace(own[0].row, spread=name, entries=[entry for mean in own for entry in mean.row.entries])
        slots = grouped(own, lambda mean: shown(_value(mean.row, key)))
        rows[row] = [replace(_only(slots[v], name), column=column) for v, column in columns.items() if v in slots]
        along = [mean.row for mean in own]
        others = [short_name(other) for other in differing(along) if other != key]
        if others := others + (_other_conditions(along, key) if key.startswith("scenario.") else []):
            changes.append(Notice("other_settings", "table", f"Along the row {label}, {listed(others)} changes too."))

    notices = [*_notices(pieces, key), *explain_best(rows), *changes]
    if key.startswith("method."):  # Its values were rows of one column, and were ranked and tested as such.
        if any(mean.rank == 1 for mean in means):
            notices.append(Notice("joint_best", "table", "The best is that of all columns together."))
        if first.against:
            notices.append(Notice("joint_correction", "table", "Here Holm's correction is over all columns together."))
    block, means = replace(first.block, rows=list(rows)), [mean for own in rows.values() for mean in own]
    return lay_out(Frame(block, first.title, list(columns.values()), means, notices, against=first.against), rows)


def _columns(values: list[Any], name: str, first: Frame) -> dict[str, Column]:
    """By each value as it is shown. Numbers are sorted, and words keep the grid's order."""
    values = list({shown(value): value for value in values}.values())
    if all(isinstance(value, int | float | None) for value in values):
        values.sort(key=lambda value: (value is not None, value))
    column, family = first.columns[0], setting_title(name, first.block.part_and_group_names)
    return {
        shown(value): replace(column, title=shown(value) or _unset(name), family="" if value is None else family)
        for value in values
    }


def _unset(name: str) -> str:
    return "no limit" if name == SPEED else f"no {name}"


def _only(means: list[Mean], name: str) -> Mean:
    """The one mean of a cell. Several are one if they are the same streams under other labels."""
    if any(mean.row.traits != means[0].row.traits for mean in means):
        labels = listed(mean.row.label for mean in means)
        raise InputError(f"--columns {name}: {labels} would share a cell. Leave one out with --only.")
    return means[0]


def _notices(pieces: list[Frame], key: str) -> Iterator[Notice]:
    """One that holds for only some of the joined frames names its column."""
    shared = set.intersection(*(set(texts(piece.notices)) for piece in pieces))
    for piece in pieces:
        name, value = short_name(key), shown(_value(piece.means[0].row, key))
        place = f"{name}={value}" if value else _unset(name)
        # The oracles' notice names rows, so it is made again for the joined ones.
        flags = {flag for mean in piece.means for flag in mean.flags} - {SWEEP_ORACLE}
        for notice in (notice for notice in piece.notices if notice.code in flags or notice.code not in FLAGS):
            general = notice.text in shared or (notice.code == "time_limit" and key == SPEED_KEY)
            yield notice if general else replace(notice, text=f"{place}: {notice.text}")
