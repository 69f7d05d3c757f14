"""The metrics. To add one, write a function here: tables, results.parquet and MLflow then show it, for old runs too."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from pipeline.scoring.predictions import Array, Predictions, percent

CALIBRATION_BINS = 15


@dataclass(frozen=True, eq=False)
class Metric:
    """A figure of a finished stream, and how to show it."""

    name: str
    title: str
    unit: str = ""
    higher_is_better: bool | None = True  # None where neither end is the better one.
    decimals: int = 1
    short_title: str = ""  # Heads its column where several metrics share a table.
    needs_groups: bool = False
    needs_outliers: bool = False
    needs_calibration: bool = False  # It means little unless the outputs are calibrated logits.
    uses_labels: bool = True  # It then counts known images alone, and choosing a setting by it is an oracle.
    # Set where it follows from accuracy, which a stream over several parts stores for each of them.
    from_accuracy: Callable[[float], float] | None = None
    compute: Callable[[Predictions], float | None] | None = None  # None or NaN where the metric does not apply.
    read: Callable[[Any], float | None] | None = None  # From a `Result`, if its scores lack a number of this name.

    @property
    def heading(self) -> str:
        return f"{self.title} ({self.unit})" if self.unit else self.title

    def __call__(self, rows: Predictions) -> float | None:
        rows = rows.known if self.uses_labels else rows
        value = self.compute(rows) if self.compute and len(rows.table) else None
        return float(value) if value is not None and np.isfinite(value) else None


METRICS: dict[str, Metric] = {}


def metric(title: str, unit: str = "", **traits: Any) -> Callable[[Callable[[Predictions], float | None]], Metric]:
    """Make a function a metric. Its name becomes the column's name, and what `--metric` takes."""

    def register(compute: Callable[[Predictions], float | None]) -> Metric:
        return METRICS.setdefault(compute.__name__, Metric(compute.__name__, title, unit, compute=compute, **traits))

    return register


@metric("Accuracy", "%", from_accuracy=lambda accuracy: accuracy)
def accuracy(rows: Predictions) -> float:
    return percent(rows.correct)


@metric("Error", "%", higher_is_better=False, from_accuracy=lambda accuracy: 100 - accuracy)
def error(rows: Predictions) -> float:
    return percent(~rows.correct)


@metric("Top-5 accuracy", "%")
def top5_accuracy(rows: Predictions) -> float | None:
    return percent(rows["top5"]) if rows.classes > 5 else None


@metric("Balanced accuracy", "%")
def balanced_accuracy(rows: Predictions) -> float:
    return fmean(rows.accuracy_by("label").values())


@metric("NLL", higher_is_better=False, decimals=3, needs_calibration=True)
def nll(rows: Predictions) -> float:
    return float(rows["nll"].mean(dtype=np.float64))


@metric("ECE", "%", higher_is_better=False, needs_calibration=True)
def ece(rows: Predictions) -> float | None:
    count, confidence, right = calibration_bins(rows["confidence"], rows.correct)
    # Leaving out the rows with NaN logits would make a collapse look good.
    return 100 * np.abs(confidence - right).sum() / count.sum() if count.sum() == len(rows.table) else None


@metric("Mean entropy", "nats", higher_is_better=False, decimals=3, uses_labels=False)
def mean_entropy(rows: Predictions) -> float:
    return float(rows["entropy"].mean(dtype=np.float64))


@metric("Information", "nats", decimals=3, uses_labels=False)
def information(rows: Predictions) -> float | None:
    """The entropy of the predicted classes' histogram, less the mean entropy. A collapse to one class scores <= 0."""
    if (entropy := mean_entropy(rows)) is None:
        return None
    shares = np.unique(rows["prediction"], return_counts=True)[1] / len(rows.table)
    return float(-(shares * np.log(shares)).sum()) - entropy


@metric("Group mean accuracy", "%", short_title="Group mean", needs_groups=True)
def group_mean_accuracy(rows: Predictions) -> float | None:
    return fmean(rows.accuracy_by("group").values()) if rows.groups else None


@metric("Worst-group accuracy", "%", short_title="Worst group", needs_groups=True)
def worst_group_accuracy(rows: Predictions) -> float | None:
    return min(rows.accuracy_by("group").values()) if rows.groups else None


def calibration_bins(confidence: Array, correct: Array) -> tuple[Array, Array, Array]:
    """Count, sum of confidences and number correct in 15 equal bins, closed on the right. NaN rows are in none."""
    known = ~np.isnan(confidence)
    confidence, correct = confidence[known], correct[known]
    bins = np.searchsorted(np.arange(1, CALIBRATION_BINS) / CALIBRATION_BINS, confidence)
    return (
        np.bincount(bins, minlength=CALIBRATION_BINS),
        np.bincount(bins, confidence, CALIBRATION_BINS),
        np.bincount(bins, correct, CALIBRATION_BINS),
    )
