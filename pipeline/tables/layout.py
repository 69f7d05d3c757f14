"""A block as a table in the paper's layout, before it takes any format."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from pipeline.data.corruptions import CORRUPTIONS, EXTRA, FAMILIES
from pipeline.plan.stream import Stream
from pipeline.scoring.seeds import BySeed, over_seeds
from pipeline.tables.blocks import Block, Row, grouped
from pipeline.tables.marks import Mark, explain_marks, explain_partial_data, marks_of
from pipeline.tables.measures import Measure

_FAMILY = {name: family for family, names in {**FAMILIES, "Extra": EXTRA}.items() for name in names}
_TITLES = "Gauss. Shot Impul. Defoc. Glass Motion Zoom Snow Frost Fog Bright. Contr. Elastic Pixel JPEG"
_SHORT = dict(zip(CORRUPTIONS + EXTRA, f"{_TITLES} Speckle G.blur Spatter Satur.".split(), strict=True))


@dataclass(frozen=True)
class Column:
    part: str  # What CSV calls it.
    title: str
    measure: Measure
    family: str = ""
    average: bool = False  # Over the columns before it.
    whole: bool = False  # Of a stream over several parts.


@dataclass
class Cell:
    mean: float | None = None
    std: float | None = None
    decimals: int = 1
    signed: bool = False
    seeds: BySeed = field(default_factory=dict)
    expected: int = 0
    marks: list[Mark] = field(default_factory=list)
    best: bool = False

    @classmethod
    def over(cls, parts: Sequence[BySeed], expected: int, decimals: int, marks: list[Mark]) -> "Cell":
        found = over_seeds(*parts)
        return cls(found.mean, found.std, decimals, seeds=found.seeds, expected=expected, marks=marks)

    @property
    def incomplete(self) -> bool:
        return len(self.seeds) < self.expected

    @property
    def figure(self) -> str:
        if self.mean is None:
            return "n/a" if self.seeds else "–"
        return f"{self.mean:{'+' if self.signed else '-'}z.{self.decimals}f}"

    @property
    def spread(self) -> str:
        return "" if self.std is None else f"{self.std:.{self.decimals}f}"

    @property
    def signs(self) -> str:
        count = f"({len(self.seeds)})" if self.seeds and self.incomplete else ""
        return "".join(mark.sign for mark in self.marks) + count


@dataclass
class Line:
    row: Row
    cells: list[Cell]
    aside: str = ""  # The label of a line that comments on its row, such as the paper's figures.
    departures: list[str] = field(default_factory=list)  # How the row differs from what the aside shows.

    @property
    def label(self) -> str:
        return self.aside or self.row.label

    @property
    def n(self) -> str:
        if self.aside:
            return ""
        counts, expected = [len(cell.seeds) for cell in self.cells], len(self.row.seeds)
        if min(counts) == expected:
            return str(expected)
        return "–".join(map(str, sorted({min(counts), max(counts)}))) + f"/{expected}"


@dataclass
class Table:
    block: Block
    title: str
    columns: list[Column]
    lines: list[Line]
    notes: list[str]
    beside_paper: bool = False


def families(columns: list[Column]) -> list[tuple[str, int]]:
    """The headings above the columns' own, each with the number it spans. Empty if there are none."""
    spans = [(family, len(list(run))) for family, run in groupby(column.family for column in columns)]
    return spans if any(family for family, _ in spans) else []


def lay_out(block: Block, measures: list[Measure]) -> list[Table]:
    """One table for each measure, or one for them all where each takes a single column."""
    columns = [_columns(block, measure) for measure in measures]
    if len(measures) > 1 and all(len(own) == 1 for own in columns):
        side_by_side = [replace(own, title=own.measure.short_title, family="") for (own,) in columns]
        return [_table(block, "Accuracy (%)", side_by_side)]
    return [_table(block, measure.title, own) for measure, own in zip(measures, columns, strict=True)]


def part_names(block: Block, streams: list[Stream]) -> list[str]:
    """Corruptions in the paper's order. Other parts keep the grid's, as do those that a stream meets in turn."""
    names = list(dict.fromkeys(part.name for stream in streams for part in stream.parts))
    if all(name in _FAMILY for name in names) and not block.stream.scenario.parts_in_turn:
        names.sort(key=list(_FAMILY).index)
    return names


def _columns(block: Block, measure: Measure) -> list[Column]:
    streams = [entry.stream for entry in block.entries]
    joined = [stream for stream in streams if len(stream.parts) > 1]
    apart = [stream for stream in streams if len(stream.parts) == 1 or measure.by_part]
    names = part_names(block, apart)
    standard = all(name in _FAMILY for name in names)
    columns = [Column(n, _SHORT[n], measure, _FAMILY[n]) if standard else Column(n, n, measure) for n in names]
    if len(names) > 1:
        columns.append(Column("average", "Avg.", measure, average=True))
    uneven = any(stream.limit or len({part.size for part in stream.parts}) > 1 for stream in joined)
    if joined and (uneven or not measure.by_part):  # Otherwise it is the average again.
        columns.append(Column("all", "All images", measure, whole=True))
    return columns


def _cells(row: Row, columns: list[Column]) -> list[Cell]:
    cells: list[Cell] = []
    for column in columns:
        measure = column.measure
        if column.average:
            entries, parts = row.entries, [cell.seeds for cell in cells]
        else:
            entries = [e for e in row.entries if _belongs(column, [part.name for part in e.stream.parts])]
            within = len(row.stream.parts) > 1 and not column.whole
            seeds = {
                e.stream.seed: measure.of_part(e.result, column.part) if within else measure.read(e.result)
                for e in entries
                if e.result
            }
            parts = [seeds]
        cells.append(Cell.over(parts, len(row.seeds), measure.decimals, marks_of(entries, measure)))
    return cells


def _belongs(column: Column, parts: list[str]) -> bool:
    if column.whole:
        return len(parts) > 1
    return column.part in parts and (len(parts) == 1 or column.measure.by_part)


def mark_best(lines: list[Line], columns: list[Column]) -> None:
    """Mark each column's best figure among rows that met the same conditions. Figures that print alike tie."""
    for peers in grouped(lines, lambda line: line.row.conditions).values():
        for index, column in enumerate(columns):
            cells = [line.cells[index] for line in peers if line.cells[index].mean is not None]
            if len(cells) > 1 and column.measure.higher_is_better is not None:
                best = (max if column.measure.higher_is_better else min)(float(cell.figure) for cell in cells)
                for cell in cells:
                    cell.best = float(cell.figure) == best


def _table(block: Block, title: str, columns: list[Column]) -> Table:
    lines = [Line(row, _cells(row, columns)) for row in block.rows]
    mark_best(lines, columns)
    cells = [cell for line in lines for cell in line.cells]
    notes = explain_marks(block, list(dict.fromkeys(column.measure for column in columns)))
    if any(cell.incomplete for cell in cells):
        done = sum(entry.result is not None for entry in block.entries)
        cause = f"{done} of {len(block.entries)} streams have a result"
        cause = cause if done < len(block.entries) else "not every row was run on every part"
        note = f"Incomplete: {cause}. (k) marks a cell of k seeds."
        averaged = any(column.average for column in columns)
        notes.append(f"{note} Avg. counts only the seeds that every column has." if averaged else note)
    if any(cell.seeds and cell.mean is None for cell in cells):
        cut = any(entry.stream.limit and len(entry.stream.parts) > 1 for entry in block.entries)
        notes.append(f"n/a: {'beyond the limit, or ' if cut else ''}not defined for at least one of the seeds.")
    if len({row.conditions for row in block.rows}) > 1:
        notes.append("The best is marked only among rows with the same weights, data, order and length.")
    editions = grouped((row for row in block.rows), lambda row: row.traits["data"])
    if len(editions) > 1:
        sources = (f"data #{n} is {rows[0].entries[0].folder.plan.data.location}" for n, rows in editions.items())
        notes.append(f"The runs read different images: {'; '.join(sources)}.")
    return Table(block, title, columns, lines, notes + explain_partial_data(block))
