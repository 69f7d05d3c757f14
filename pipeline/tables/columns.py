"""Which columns a block gets for a metric, and which of a stream's figures stands in each."""

from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

from pipeline.plan.stream import Stream, Visit
from pipeline.scoring.breakdowns import Breakdown
from pipeline.scoring.metrics import Metric
from pipeline.scoring.statistics import mean_of
from pipeline.store.outcomes import Result
from pipeline.tables.blocks import Block, Entry
from pipeline.tables.headings import AVERAGE, FAMILY, SHORT, WHOLE, told_apart
from pipeline.tables.metrics import breakdown_of, has_breakdown, value_of

HARDEST = 5


class Span(NamedTuple):
    """The passes of a stream that one figure averages. None stands for any."""

    part: str | None = None
    visit: int | None = None
    severity: int | None = None


@dataclass(eq=False)
class Column:
    name: str  # What CSV calls it.
    title: str
    metric: Metric
    family: str = ""
    visit: Visit | None = None  # None for an average, and for a whole stream.
    span: Span | None = None  # In place of `visit`, where the column averages several passes.
    average: bool = False  # Of the columns before it.


class View(NamedTuple):
    """The title and the columns of one table."""

    title: str
    columns: list[Column]


def views_of(block: Block, metrics: list[Metric], apart: bool = False) -> list[View]:
    """Each metric's main table, then any further ones. Metrics that take one column each share their main table."""
    views = [_views(block, metric) for metric in metrics]
    main, further = [own[0] for own in views], [view for own in views for view in own[1:]]
    if not apart and len(main) > 1 and all(len(view.columns) == 1 for view in main):
        main = [_side_by_side([column for _, (column,) in main])]
    return main + further


def _side_by_side(columns: list[Column]) -> View:
    title = "Accuracy (%)" if all(c.metric.needs_groups for c in columns) else f"Results (%) on {columns[0].name}"
    return View(title, [replace(c, title=c.metric.short_title or c.metric.title, family="") for c in columns])


def _views(block: Block, metric: Metric) -> list[View]:
    streams, by_part = [entry.stream for entry in block.entries], has_breakdown(metric)
    joined = [stream for stream in streams if len(stream.visits) > 1]
    if by_part and all(stream.scenario.repeats_parts for stream in streams):
        views = _span_views(streams, metric)
    else:
        views = [_visit_view([stream for stream in streams if by_part or len(stream.visits) == 1], metric)]
    if not all(by_part and _is_average(stream, metric) for stream in joined):
        views[0].columns.append(Column(WHOLE, "Whole stream" if metric.needs_outliers else "All images", metric))
    return views


def _is_average(stream: Stream, metric: Metric) -> bool:
    """Whether the figure of a stream over several parts is the average of its table's columns again."""
    if metric.needs_outliers:  # It weighs all parts alike, but pools a part's visits.
        return not stream.limit and (stream.scenario.repeats_parts or not stream.revisited)
    return not stream.limit and len({part.size for part in stream.parts}) == 1


def _visit_view(streams: list[Stream], metric: Metric) -> View:
    visits = visits_of(streams)
    columns, among, standard = [], set(visits), all(visit.part in FAMILY for visit in visits)
    for visit in visits:
        name, title, family = _headings(visit.part, standard)
        columns.append(Column(numbered(name, visit, among), numbered(title, visit, among), metric, family, visit))
    if len(visits) > 1:
        columns.append(Column(AVERAGE, "Avg.", metric, average=True))
    return View(metric.heading, columns)


def _span_views(streams: list[Stream], metric: Metric) -> list[View]:
    """What the authors of a scenario that comes back to its parts report. A column for each pass would be hundreds."""
    parts = dict.fromkeys(part.name for stream in streams for part in stream.parts)
    standard = all(part in FAMILY for part in parts)

    def average(suffix: str, severity: int | None = None) -> Column:
        return Column(AVERAGE + suffix, "Avg.", metric, span=Span(severity=severity), average=True)

    def by_part(suffix: str = "", severity: int | None = None) -> list[Column]:
        """The suffix keeps their names apart from those of the main table."""
        columns = []
        for part in parts:
            name, title, family = _headings(part, standard)
            columns.append(Column(name + suffix, title, metric, family, span=Span(part, None, severity)))
        return [*columns, average(suffix, severity)]

    over = "over all visits" if metric.needs_outliers else "mean over the visits"
    if streams[0].scenario.spans_severities:
        return [
            View(f"{metric.heading}, {over} at all severities", by_part()),
            View(f"{metric.heading} at severity {HARDEST}", by_part(f" (severity {HARDEST})", HARDEST)),
        ]
    numbers = range(1, max(stream.visit_count for stream in streams) + 1)
    by_visit = [Column(f"visit {number}", str(number), metric, "Visit", span=Span(visit=number)) for number in numbers]
    return [
        View(f"{metric.heading}, {over}", by_part()),
        View(f"{metric.heading} by visit", [*by_visit, Column(f"{AVERAGE} (visits)", "Avg.", metric, average=True)]),
    ]


def _headings(part: str, standard: bool) -> tuple[str, str, str]:
    """A part's name in CSV, its title and its family."""
    name = told_apart(part)
    return (name, SHORT[name], FAMILY[name]) if standard else (name, name, "")


def visits_of(streams: list[Stream]) -> list[Visit]:
    """Corruptions come in the paper's order. Other parts keep the grid's, as do parts that a stream meets in turn."""
    visits = list(dict.fromkeys(visit for stream in streams for visit in stream.visits))
    if all(visit.part in FAMILY for visit in visits) and not any(s.scenario.parts_in_turn for s in streams):
        visits.sort(key=lambda visit: list(FAMILY).index(visit.part))
    return visits


def numbered(name: str, visit: Visit, among: Container[Visit]) -> str:
    """The name, with the visit's number if its part is visited more than once."""
    return f"{name} (visit {visit.number})" if Visit(visit.part, 2) in among else name


def families(columns: list[Column]) -> list[tuple[str, int]]:
    """The headings above the columns' own, each with the number it spans. Empty if there are none."""
    spans = [(family, len(list(run))) for family, run in groupby(column.family for column in columns)]
    return spans if any(family for family, _ in spans) else []


class StreamFigures:
    """One stream's figures. Its passes are listed once, since it may have thousands and a column for each visit."""

    def __init__(self, entry: Entry) -> None:
        self.entry, self.visits = entry, set(entry.stream.visits)
        self.parts = {part.name for part in entry.stream.parts}
        self.spans: dict[Metric, dict[Span, float | None]] = {}
        self.breakdowns: dict[Metric, Breakdown] = {}

    def belongs(self, column: Column) -> bool:
        if column.span:
            return column.span.part is None or column.span.part in self.parts
        if column.visit is None:
            return len(self.visits) > 1
        return column.visit in self.visits and (len(self.visits) == 1 or has_breakdown(column.metric))

    def figure(self, column: Column, result: Result) -> float | None:
        metric, stream = column.metric, self.entry.stream
        if column.span:
            if metric not in self.spans:
                self.spans[metric] = span_figures(metric, stream, result)
            return self.spans[metric].get(column.span)
        if column.visit and len(self.visits) > 1:
            if metric not in self.breakdowns:
                self.breakdowns[metric] = breakdown_of(metric, stream, result)
            return self.breakdowns[metric].of_visit(column.visit)
        return value_of(metric, stream, result)


def span_figures(metric: Metric, stream: Stream, result: Result) -> dict[Span, float | None]:
    """The mean over each span that a table may show. It is None if a limit ended the stream before a pass of it."""
    passes, breakdown = defaultdict(list), breakdown_of(metric, stream, result)
    for stage, visit in zip(stream.scenario.stages(len(stream.parts)), stream.visits, strict=True):
        severity, figure = stream.parts[stage.part].severity, breakdown.of_visit(visit)
        by_part = {Span(part, None, level) for part in (None, visit.part) for level in (None, severity)}
        for span in (*by_part, Span(visit=stage.visit)):
            passes[span].append(figure)
    means = {span: mean_of(figures) for span, figures in passes.items()}
    if metric.needs_outliers:  # These are defined over all of a corruption's images.
        pooled = {Span(part): figure for part, figure in breakdown.parts.items()} | {Span(): breakdown.whole}
        means |= {span: figure for span, figure in pooled.items() if means[span] is not None}
    return means
