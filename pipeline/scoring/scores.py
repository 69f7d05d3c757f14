"""A stream's scores, as result.json keeps them."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from pipeline.plan.scenarios import Scenario
from pipeline.plan.stream import Frozen, Visit
from pipeline.scoring.curves import Curve, curve, selected_in
from pipeline.scoring.forgetting import Tally, probe_metrics
from pipeline.scoring.metrics import METRICS
from pipeline.scoring.predictions import Array, Predictions, percent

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

    @property
    def numbers(self) -> dict[str, float | None]:
        """The metrics, the means of what the method recorded, and the probe's figures."""
        return (self.recorded or {}) | self.metrics | probe_metrics(self.probes)

    def lack_any(self, names: Collection[str]) -> bool:
        """Whether one of these numbers is newer than the scores, and so must come from the predictions."""
        unknown = set(names) - self.metrics.keys()
        return bool(unknown & METRICS.keys()) or (self.recorded is None and any(n.startswith(MEAN) for n in names))

    def completed_by(self, fresh: "Scores") -> "Scores":
        """These scores, with what an earlier release did not compute. Stored values stay as they are."""
        added = {"metrics": fresh.metrics | self.metrics, "visit_accuracy": fresh.visit_accuracy}
        return self.model_copy(update=added | {"recorded": fresh.recorded})

    def of_visit(self, visit: Visit) -> float | None:
        """The accuracy in one visit of a stream over several parts. None if a limit ended the stream before it."""
        if accuracies := (self.visit_accuracy or {}).get(visit.part):
            return accuracies[visit.number - 1] if visit.number <= len(accuracies) else None
        return self.corruption_accuracy.get(visit.part) if visit.number == 1 else None


def score(
    predictions: pa.Table, classes: int, groups: Sequence[str], adapts: bool = True, scenario: Scenario | None = None
) -> Scores:
    """Score a stream's predictions. A metric that does not apply is None.

    Pass `adapts=False` if the method carries nothing from batch to batch. A fall in accuracy then comes from the
    images, so only logits that are not finite count as a collapse.
    """
    rows, columns, selected = (
        Predictions(predictions, classes, groups),
        predictions.column_names,
        selected_in(predictions),
    )
    # The scenario tells, since elsewhere a method may record a "visit" or a "severity" of its own.
    marks = ("visit", "severity") if scenario and scenario.marks_visits else ()
    return Scores(
        metrics={name: metric(rows) for name, metric in METRICS.items()},
        recorded={MEAN + name: _mean(values) for name, values in rows.recorded(but=marks)},
        group_accuracy={groups[index]: value for index, value in rows.accuracy_by("group").items()} if groups else {},
        corruption_accuracy=rows.accuracy_by("corruption") if "corruption" in columns else {},
        visit_accuracy=_marked_visits(rows) if marks else _visits(rows) if scenario and scenario.parts_in_turn else {},
        severity_accuracy=rows.accuracy_by("severity") if scenario and scenario.spans_severities else {},
        curve=curve(predictions, scenario),
        selected=None if selected is None else int(selected.sum()),
        collapsed=_collapsed(rows["label"], rows["prediction"], adapts),
    )


def _mean(values: Array) -> float | None:
    """Over the images that have a value. A method may measure only those that pass its filter."""
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) and np.isfinite(known).all() else None


def _marked_visits(rows: Predictions) -> dict[str, list[float]]:
    visits: dict[str, list[float]] = {}
    for (part, _), accuracy in rows.accuracy_by_all("corruption", "visit").items():
        visits.setdefault(part, []).append(accuracy)
    return {part: accuracies for part, accuracies in visits.items() if len(accuracies) > 1}


def _visits(rows: Predictions) -> dict[str, list[float]]:
    """A visit shows each image of its part once, so the next one starts when all the part's keys have been seen."""
    visits, keys, parts = {}, rows.table["key"], rows.table["corruption"].combine_chunks().dictionary_encode()
    for index, part in enumerate(parts.dictionary):
        own = parts.indices.to_numpy() == index
        correct, images = rows.correct[own], len(keys.filter(own).unique())
        if len(correct) > images:
            visits[part.as_py()] = [percent(correct[i : i + images]) for i in range(0, len(correct), images)]
    return visits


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
