"""The figures of a stream that does not wait for its method."""

from pipeline.plan.scenarios import Scenario
from pipeline.scoring.breakdowns import Breakdown, Figures, break_down
from pipeline.scoring.metrics import Metric
from pipeline.scoring.predictions import Array, Predictions, percent

TIME_LIMITED = {
    metric.name: metric
    for metric in (
        Metric("strict_accuracy", "Strict accuracy", "%"),
        Metric("missed_percent", "Missed", "%", higher_is_better=False, uses_labels=False),
    )
}


def timeliness(rows: Predictions, scenario: Scenario) -> dict[str, Breakdown]:
    missed = rows["missed"]
    in_time = rows.correct & ~missed

    def measure(own: Array) -> Figures:
        known = own[rows.is_known[own]]
        strict = percent(in_time[known]) if len(known) else None
        return {"strict_accuracy": strict, "missed_percent": percent(missed[own])}

    return break_down(measure, rows, scenario)
