"""A stream's scores, as result.json keeps them."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.plan.scenarios import Scenario
from pipeline.plan.stream import Frozen
from pipeline.scoring.breakdowns import Breakdown, visits_in
from pipeline.scoring.curves import Curve, curve, selected_in
from pipeline.scoring.forgetting import Tally, probe_metrics
from pipeline.scoring.metrics import METRICS
from pipeline.scoring.open_set import by_score, has_constant_energy
from pipeline.scoring.predictions import Array, Predictions, added_by, percent
from pipeline.scoring.time_limit import timeliness

MEAN = "mean_"  # Followed by the name of a value that a method records.
MIN_EVIDENCE = 5  # Images. With fewer, chance alone would look like a collapse.


class Scores(Frozen):
    """All that is computed from a stream's predictions, and from its probes."""

    metrics: dict[str, float | None]  # accuracy, nll, worst_group_accuracy and so on. Never NaN or infinite.
    recorded: dict[str, float | None] | None = None  # mean_plpd and so on. None if stored without them.
    group_accuracy: dict[str, float] = {}  # Empty groups are left out.
    corruption_accuracy: dict[str, float] = {}  # For streams over several parts. A part's visits are pooled.
    # Each visit's accuracy, for the parts that were visited more than once. None if stored without them.
    visit_accuracy: dict[str, list[float]] | None = None
    severity_accuracy: dict[int, float] = {}  # For a stream over several severities.
    curve: Curve
    selected: int | None = None  # None where the method does not select.
    collapsed: bool = False
    probes: tuple[Tally, ...] = ()  # Before the stream, and after each of its visits.
    open_set: dict[str, dict[str, Breakdown]] = {}  # With outliers: by score, and then by metric.
    constant_energy: bool = False
    time_limited: dict[str, Breakdown] = {}

    def numbers(self, scenario: Scenario) -> dict[str, float | None]:
        """The metrics, the means of what the method recorded, and the probe's figures."""
        own = {name: figures.whole for name, figures in self.breakdowns(scenario).items()}
        return (self.recorded or {}) | self.metrics | own | probe_metrics(self.probes)

    def breakdowns(self, scenario: Scenario) -> dict[str, Breakdown]:
        """The metrics that the scenario adds. Two labels of one stream may ask for different outlier scores."""
        return (self.open_set[scenario.outliers.score] if scenario.outliers else {}) | self.time_limited

    @property
    def accuracy(self) -> Breakdown:
        return Breakdown(self.metrics["accuracy"], self.corruption_accuracy, self.visit_accuracy or {})

    def lack_any(self, names: Collection[str]) -> bool:
        """Whether one of these numbers is newer than the scores, and so must come from the predictions."""
        unknown = set(names) - self.metrics.keys()
        return bool(unknown & METRICS.keys()) or (self.recorded is None and any(n.startswith(MEAN) for n in names))

    def completed_by(self, fresh: "Scores") -> "Scores":
        """These scores, with what an earlier release did not compute. Stored values stay as they are."""
        added = {"metrics": fresh.metrics | self.metrics, "visit_accuracy": fresh.visit_accuracy}
        return self.model_copy(update=added | {"recorded": fresh.recorded})


def score(
    predictions: pa.Table, classes: int, groups: Sequence[str], adapts: bool = True, scenario: Scenario | None = None
) -> Scores:
    """Score a stream's predictions. A metric that does not apply is None.

    Pass `adapts=False` if the method carries nothing from batch to batch. A fall in accuracy then comes from the
    images, so only logits that are not finite count as a collapse.
    """
    rows, selected = Predictions(predictions, classes, groups), selected_in(predictions)
    known = rows.known
    added: dict[str, Any] = {}
    if scenario and scenario.outliers:
        added |= {"open_set": by_score(rows, scenario), "constant_energy": has_constant_energy(rows, scenario)}
    if scenario and scenario.stream_speed is not None:
        added["time_limited"] = timeliness(rows, scenario)
    return Scores(
        metrics={name: metric(rows) for name, metric in METRICS.items()},
        recorded={MEAN + name: _mean(values) for name, values in rows.recorded(added_by(scenario) if scenario else ())},
        group_accuracy={groups[index]: value for index, value in known.accuracy_by("group").items()} if groups else {},
        corruption_accuracy=known.accuracy_by("corruption") if "corruption" in predictions.column_names else {},
        visit_accuracy=_visit_accuracy(known, scenario) if scenario and scenario.parts_in_turn else {},
        severity_accuracy=known.accuracy_by("severity") if scenario and scenario.spans_severities else {},
        curve=curve(rows, scenario),
        selected=None if selected is None else int(selected.sum()),
        collapsed=_collapsed(known["label"], known["prediction"], adapts),
        **added,
    )


def _mean(values: Array) -> float | None:
    """Over the images that have a value. A method may measure only those that pass its filter."""
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) and np.isfinite(known).all() else None


def _visit_accuracy(rows: Predictions, scenario: Scenario) -> dict[str, list[float]]:
    revisited = ((part, visits) for part, visits in visits_in(rows, scenario) if len(visits) > 1)
    return {part: [percent(rows.correct[own]) for own in visits] for part, visits in revisited}


def _collapsed(label: Array, prediction: Array, adapts: bool) -> bool:
    return bool((prediction < 0).any()) or (adapts and _one_class_took_over(label, prediction))


def _one_class_took_over(label: Array, prediction: Array) -> bool:
    """Whether one class takes most of the last quarter, and accuracy there is under a fifth of the first tenth's.

    Only images of the other classes count. Otherwise a model that always answers one of two classes would keep 50%
    and pass, and under label shift a run of one class, rightly predicted, would look like a takeover.
    """
    late = np.zeros(len(label), bool)
    late[len(label) * 3 // 4 :] = True
    mistakes = prediction[late & (prediction != label)]
    if len(mistakes) < MIN_EVIDENCE:
        return False
    taker = np.bincount(mistakes).argmax()
    others = label != taker
    correct = (prediction == label)[others]
    first_tenth, last_quarter = correct[: len(correct) // 10], correct[late[others]]
    return bool(
        first_tenth.sum() >= MIN_EVIDENCE
        and last_quarter.mean() < first_tenth.mean() / 5
        and (prediction[late & others] == taker).mean() > 0.5
    )
