"""The tables of a scenario that comes back to its corruptions. A column for each pass would make hundreds."""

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

    def figure(self, measure: Measure, stream: Stream, result: Result) -> float | None:
        """None if the stream has no such pass, or a limit ended it before one of them."""
        stages = stream.scenario.stages(len(stream.parts))
        return mean_of(
            measure.of_visit(result, visit)
            for stage, visit in zip(stages, stream.visits, strict=True)
            if self.part in (None, visit.part)
            and self.visit in (None, stage.visit)
            and self.severity in (None, stream.parts[stage.part].severity)
        )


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
