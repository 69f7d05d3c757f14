"""The tables of a scenario that comes back to its corruptions. A column for each pass would make hundreds."""

from collections import defaultdict
from typing import NamedTuple

from pipeline.plan.stream import Stream
from pipeline.scoring.seeds import mean_of
from pipeline.store.outcomes import Result
from pipeline.tables.measures import Measure

HARDEST = 5


class Span(NamedTuple):
    """The passes of a stream that one figure averages. None stands for any."""

    part: str | None = None
    visit: int | None = None
    severity: int | None = None


def span_figures(measure: Measure, stream: Stream, result: Result) -> dict[Span, float | None]:
    """The mean over each span that a table may show. It is None if a limit ended the stream before a pass of it."""
    passes = defaultdict(list)
    for stage, visit in zip(stream.scenario.stages(len(stream.parts)), stream.visits, strict=True):
        severity, figure = stream.parts[stage.part].severity, measure.of_visit(result, visit)
        by_part = {Span(part, None, level) for part in (None, visit.part) for level in (None, severity)}
        for span in (*by_part, Span(visit=stage.visit)):
            passes[span].append(figure)
    return {span: mean_of(figures) for span, figures in passes.items()}


class View(NamedTuple):
    """One table: the words after its measure's title, and the spans of its columns, the average's last."""

    title: str
    spans: list[Span]
    suffix: str = ""  # Keeps its columns' names apart from those of the block's first table.


def views_of(streams: list[Stream]) -> list[View]:
    """What the scenario's authors report, the headline first."""
    names = dict.fromkeys(part.name for stream in streams for part in stream.parts)
    by_part = [*(Span(name) for name in names), Span()]
    if streams[0].scenario.spans_severities:
        hardest = [span._replace(severity=HARDEST) for span in by_part]
        return [
            View(", mean over the visits at all severities", by_part),
            View(f" at severity {HARDEST}", hardest, f" (severity {HARDEST})"),
        ]
    by_visit = [*(Span(visit=number + 1) for number in range(max(s.visit_count for s in streams))), Span()]
    return [View(", mean over the visits", by_part), View(" by visit", by_visit, " (visits)")]
