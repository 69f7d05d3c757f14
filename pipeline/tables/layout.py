"""A block as a table in the paper's layout, before it takes any format."""

from collections.abc import Container
from dataclasses import dataclass, field, replace
from itertools import groupby

from pipeline.plan.stream import Stream, Visit
from pipeline.scoring.seeds import OverSeeds, over_seeds
from pipeline.scoring.significance import Gain
from pipeline.store.outcomes import Result
from pipeline.tables.blocks import Block, Entry, Row, grouped
from pipeline.tables.cautions import cautions
from pipeline.tables.choices import explain_choices
from pipeline.tables.headings import AVERAGE, FAMILY, SHORT, WHOLE, setting_title, told_apart
from pipeline.tables.marks import MARKS, SWEEP_ORACLE, explain_marks, explain_partial_data, listed, marks_of
from pipeline.tables.measures import Measure
from pipeline.tables.spans import Span, View, span_figures, views_of
from pipeline.tables.variants import ablated, one_sweep, short_name, shown


@dataclass(frozen=True)
class Column:
    name: str  # What CSV calls it.
    title: str
    measure: Measure
    family: str = ""
    visit: Visit | None = None  # None for the average of the columns before it, and for a whole stream.
    span: Span | None = None  # In place of `visit`, where the column averages several passes.

    @property
    def average(self) -> bool:
        return self.name == AVERAGE or bool(self.span and not (self.span.part or self.span.visit))


@dataclass
class Cell(OverSeeds):
    decimals: int = 1
    expected: int = 0
    marks: list[str] = field(default_factory=list)
    signed: bool = False
    best: bool = False
    second: bool = False
    gain: Gain | None = None  # Over the row that --against names.
    text: str = ""  # Shown in place of a figure.
    row: Row | None = None  # With --columns, the row that it comes from.

    @property
    def incomplete(self) -> bool:
        return len(self.seeds) < self.expected

    @property
    def figure(self) -> str:
        if self.mean is None:
            return self.text or ("n/a" if self.seeds else "–")
        return f"{self.mean:{'+' if self.signed else '-'}z.{self.decimals}f}"

    @property
    def spread(self) -> str:
        return "" if self.std is None else f"{self.std:.{self.decimals}f}"

    @property
    def signs(self) -> str:
        count = f"({len(self.seeds)})" if self.seeds and self.incomplete else ""
        return "".join(dict.fromkeys(MARKS[mark][0] for mark in self.marks)) + count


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
        counts, expected = [len(cell.seeds) for cell in self.cells if cell.expected], len(self.row.seeds)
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
    against: str = ""
    settings: list[str] = field(default_factory=list)  # Those that get a column, such as "method.lr".

    @property
    def setting_titles(self) -> list[str]:
        return [self.title_of(key) for key in self.settings]

    def title_of(self, setting: str) -> str:
        parts = {part.name for entry in self.block.entries for part in entry.stream.parts}
        return setting_title(short_name(setting), parts.union(self.block.data.groups))

    def settings_of(self, line: Line) -> list[str]:
        return ["" if line.aside else shown(line.row.settings.get(key)) for key in self.settings]


def families(columns: list[Column]) -> list[tuple[str, int]]:
    """The headings above the columns' own, each with the number it spans. Empty if there are none."""
    spans = [(family, len(list(run))) for family, run in groupby(column.family for column in columns)]
    return spans if any(family for family, _ in spans) else []


def lay_out(block: Block, measures: list[Measure]) -> list[Table]:
    """One table for each measure. Measures of groups share one table if each takes a single column."""
    columns = [_columns(block, measure) for measure in measures]
    if len(measures) > 1 and all(len(own) == 1 for own in columns):
        side_by_side = [replace(own, title=own.measure.short_title, family="") for (own,) in columns]
        return [_table(block, "Accuracy (%)", side_by_side)]
    titles = [measure.title + "".join(view.title for view in _views(block, measure)[:1]) for measure in measures]
    return [_table(block, title, own) for title, own in zip(titles, columns, strict=True)]


def further_tables(block: Block, measure: Measure) -> list[Table]:
    """What a scenario that comes back to its corruptions shows beside its first table."""
    views = _views(block, measure)[1:]
    return [_table(block, measure.title + view.title, _span_columns(view, measure)) for view in views]


def _views(block: Block, measure: Measure) -> list[View]:
    streams = [entry.stream for entry in block.entries]
    return views_of(streams) if measure.by_part and all(s.scenario.repeats_parts for s in streams) else []


def _span_columns(view: View, measure: Measure) -> list[Column]:
    columns, standard = [], all(span.part in FAMILY for span in view.spans[:-1])
    for span in view.spans[:-1]:
        if span.part is None:
            columns.append(Column(f"visit {span.visit}", str(span.visit), measure, "Visit", span=span))
        else:
            name = told_apart(span.part)
            title, family = (SHORT[name], FAMILY[name]) if standard else (name, "")
            columns.append(Column(name + view.suffix, title, measure, family, span=span))
    return [*columns, Column(AVERAGE + view.suffix, "Avg.", measure, span=view.spans[-1])]


def visits_of(streams: list[Stream]) -> list[Visit]:
    """Corruptions come in the paper's order. Other parts keep the grid's, as do parts that a stream meets in turn."""
    visits = list(dict.fromkeys(visit for stream in streams for visit in stream.visits))
    if all(visit.part in FAMILY for visit in visits) and not any(s.scenario.parts_in_turn for s in streams):
        visits.sort(key=lambda visit: list(FAMILY).index(visit.part))
    return visits


def numbered(name: str, visit: Visit, among: Container[Visit]) -> str:
    """The name, with the visit's number if its part is visited more than once."""
    return f"{name} (visit {visit.number})" if Visit(visit.part, 2) in among else name


def _columns(block: Block, measure: Measure) -> list[Column]:
    streams = [entry.stream for entry in block.entries]
    joined = [stream for stream in streams if len(stream.visits) > 1]
    uneven = any(stream.limit or len({part.size for part in stream.parts}) > 1 for stream in joined)
    if views := _views(block, measure):
        return _span_columns(views[0], measure) + ([Column(WHOLE, "All images", measure)] if uneven else [])
    visits = visits_of([stream for stream in streams if len(stream.visits) == 1 or measure.by_part])
    standard = all(visit.part in FAMILY for visit in visits)
    columns, among = [], set(visits)
    for visit in visits:
        name = told_apart(visit.part)
        title, family = (SHORT[name], FAMILY[name]) if standard else (name, "")
        columns.append(Column(numbered(name, visit, among), numbered(title, visit, among), measure, family, visit))
    if len(visits) > 1:
        columns.append(Column(AVERAGE, "Avg.", measure))
    if joined and (uneven or not measure.by_part):  # Otherwise it is the average again.
        columns.append(Column(WHOLE, "All images", measure))
    return columns


def _cells(row: Row, columns: list[Column]) -> list[Cell]:
    cells: list[Cell] = []
    readings = [_Reading(entry) for entry in row.entries]
    for column in columns:
        if column.average and not column.span:
            entries, parts = row.entries, [cell.seeds for cell in cells]
        else:
            own = [reading for reading in readings if reading.belongs(column)]
            entries = [reading.entry for reading in own]
            parts = [{r.entry.stream.seed: r.figure(column, r.entry.result) for r in own if r.entry.result}]
        found, marks = over_seeds(*parts), marks_of(entries, column.measure)
        cells.append(Cell(found.seeds, found.mean, found.std, column.measure.decimals, len(row.seeds), marks))
    return cells


class _Reading:
    """One stream's figures. Its passes are listed once, since it may have thousands and a column for each visit."""

    def __init__(self, entry: Entry) -> None:
        self.entry, self.visits = entry, set(entry.stream.visits)
        self.parts = {part.name for part in entry.stream.parts}
        self.spans: dict[Measure, dict[Span, float | None]] = {}

    def belongs(self, column: Column) -> bool:
        if column.span:
            return column.span.part is None or column.span.part in self.parts
        if column.visit is None:
            return len(self.visits) > 1
        return column.visit in self.visits and (len(self.visits) == 1 or column.measure.by_part)

    def figure(self, column: Column, result: Result) -> float | None:
        measure = column.measure
        if column.span:
            if measure not in self.spans:
                self.spans[measure] = span_figures(measure, self.entry.stream, result)
            return self.spans[measure].get(column.span)
        if column.visit and len(self.visits) > 1:
            return measure.of_visit(result, column.visit)
        return measure.read(result)


def _rank(cells: list[Cell], measure: Measure) -> None:
    """Mark the best and the second best. Figures that print alike tie."""
    figures = [float(cell.figure) for cell in cells if cell.mean is not None]
    ranked = len(figures) > 1 and measure.higher_is_better is not None
    order = sorted(set(figures), reverse=bool(measure.higher_is_better))
    for cell in cells:
        place = order.index(float(cell.figure)) if ranked and cell.mean is not None else None
        cell.best, cell.second = place == 0, place == 1
        cell.marks = [mark for mark in cell.marks if mark != SWEEP_ORACLE]


def mark_best(lines: list[Line], columns: list[Column]) -> None:
    """Rank each column's figures among rows that met the same conditions."""
    for peers in grouped(lines, lambda line: line.row.conditions).values():
        for index, column in enumerate(columns):
            cells = {line.row: line.cells[index] for line in peers}
            _rank(list(cells.values()), column.measure)
            beaten = [row for row, cell in cells.items() if cell.mean is not None and not cell.best]
            for row, cell in cells.items():
                if cell.best and column.measure.uses_labels and any(one_sweep(row, other) for other in beaten):
                    cell.marks.append(SWEEP_ORACLE)


def explain_best(lines: list[Line]) -> list[str]:
    sign, note = MARKS[SWEEP_ORACLE]
    labels = [line.label for line in lines if any(SWEEP_ORACLE in cell.marks for cell in line.cells)]
    return [f"{sign} {note}: {listed(labels, 6, '; ')}."] if labels else []


def _table(block: Block, title: str, columns: list[Column]) -> Table:
    lines = [Line(row, _cells(row, columns)) for row in block.rows]
    mark_best(lines, columns)
    cells = [cell for line in lines for cell in line.cells]
    notes = explain_marks(block, list(dict.fromkeys(column.measure for column in columns))) + explain_best(lines)
    if any(cell.incomplete for cell in cells):
        done = sum(entry.result is not None for entry in block.entries)
        cause = f"{done} of {len(block.entries)} streams have a result"
        cause = cause if done < len(block.entries) else "not every row was run on every part"
        note = f"Incomplete: {cause}. (k) marks a cell of k seeds."
        averaged = any(column.average for column in columns)
        notes.append(f"{note} Avg. counts only the seeds that every column has." if averaged else note)
    if any(cell.seeds and cell.mean is None for cell in cells):
        cut = any(entry.stream.limit and len(entry.stream.visits) > 1 for entry in block.entries)
        notes.append(f"n/a: {'beyond the limit, or ' if cut else ''}not defined for at least one of the seeds.")
    if len({row.conditions for row in block.rows}) > 1:
        notes.append("The best is marked only among rows with the same weights, data, order and length.")
    editions = grouped((row for row in block.rows), lambda row: row.traits["data"])
    if len(editions) > 1:
        sources = (f"data #{n} is {rows[0].entries[0].folder.plan.data.location}" for n, rows in editions.items())
        notes.append(f"The runs read different images: {'; '.join(sources)}.")
    notes += explain_partial_data(block) + explain_choices(block) + cautions(block.entries, columns[0].measure)
    return Table(block, title, columns, lines, notes, settings=ablated(block.rows))
