"""From logits to a row for each image, and from those rows to a stream's scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.scoring.scores import Scores

Array = NDArray[Any]

CALIBRATION_BINS = 15
MAX_WINDOWS = 100
MIN_WINDOW = 100  # Images. A window's accuracy then has a standard error of at most 5 points.
MIN_EVIDENCE = 5  # Images. With fewer, chance alone would look like a collapse.


@dataclass(frozen=True)
class Metric:
    title: str
    higher_is_better: bool = True
    decimals: int = 1


METRICS = {
    "accuracy": Metric("Accuracy (%)"),
    "error": Metric("Error (%)", higher_is_better=False),
    "top5_accuracy": Metric("Top-5 accuracy (%)"),
    "balanced_accuracy": Metric("Balanced accuracy (%)"),
    "nll": Metric("NLL", higher_is_better=False, decimals=3),
    "ece": Metric("ECE (%)", higher_is_better=False),
    "group_mean_accuracy": Metric("Group mean accuracy (%)"),
    "worst_group_accuracy": Metric("Worst-group accuracy (%)"),
}


def per_image(logits: Array, labels: Array) -> dict[str, Array]:
    """The columns that logits [N, C] and labels [N] give, each [N].

    Among equal logits the lower class ranks first, for the top 1 and the top 5 alike, so a tie never lets in a sixth
    class. A row that is not finite predicts -1, which is always wrong, and its other values are NaN.
    """
    labels = np.asarray(labels)
    finite = np.asarray(np.isfinite(logits).all(axis=1))
    scores = np.where(finite[:, None], logits, 0).astype(np.float64, copy=False)
    rows = np.arange(len(scores))

    of_label = scores[rows, labels][:, None]
    ahead = np.where(np.arange(scores.shape[1]) < labels[:, None], scores >= of_label, scores > of_label)
    prediction = scores.argmax(axis=1)

    scores -= scores[rows, prediction][:, None]
    weights = np.exp(scores)
    total = weights.sum(axis=1)
    values = {
        "confidence": 1 / total,
        "entropy": np.log(total) - np.einsum("nc,nc->n", weights, scores) / total,
        "nll": np.log(total) - scores[rows, labels],
    }
    with np.errstate(over="ignore"):  # An NLL past float32's range becomes infinite, and `score` leaves it out.
        stored = {name: np.where(finite, value, np.nan).astype(np.float32) for name, value in values.items()}
    return {
        "prediction": np.where(finite, prediction, -1).astype(np.int32),
        **stored,
        "top5": finite & (ahead.sum(axis=1) < 5),
    }


def score(predictions: pa.Table, classes: int, groups: Sequence[str], adapts: bool = True) -> Scores:
    """Score a stream's rows, at least one and in the stream's order. A metric that does not apply is None.

    `adapts=False` says that the method carries nothing from batch to batch. A fall in accuracy then comes from the
    images, and only logits that are not finite count as a collapse.
    """

    def column(name: str) -> Array:
        return np.asarray(predictions[name].to_numpy())

    label, prediction = column("label"), column("prediction")
    correct = prediction == label
    finite = bool((prediction >= 0).all())
    names = predictions.column_names

    by_group = _accuracies(column("group"), correct) if groups else {}
    by_corruption = {}
    if "corruption" in names:
        corruption = predictions["corruption"].cast(pa.string()).combine_chunks().dictionary_encode()
        by_index = _accuracies(corruption.indices.to_numpy(), correct)
        by_corruption = dict(zip(corruption.dictionary.to_pylist(), by_index.values(), strict=True))
    selected = None
    if "selected" in names:
        selected = np.nan_to_num(predictions["selected"].cast(pa.float64()).to_numpy()) != 0

    _, confidence_sum, correct_sum = calibration_bins(column("confidence"), correct)
    nll = float(column("nll").mean(dtype=np.float64))
    metrics = {
        "accuracy": _percent(correct),
        "error": _percent(~correct),
        "top5_accuracy": _percent(column("top5")) if classes > 5 else None,
        "balanced_accuracy": float(np.mean(list(_accuracies(label, correct).values()))),
        # Over the finite rows alone, these two would make a collapse look good.
        "nll": nll if finite and np.isfinite(nll) else None,
        "ece": float(100 * np.abs(confidence_sum - correct_sum).sum() / len(label)) if finite else None,
        "group_mean_accuracy": float(np.mean(list(by_group.values()))) if by_group else None,
        "worst_group_accuracy": min(by_group.values(), default=None),
    }
    return Scores(
        metrics=metrics,
        group_accuracy={groups[index]: accuracy for index, accuracy in by_group.items()},
        corruption_accuracy=by_corruption,
        curve=_curve(correct, selected),
        selected=None if selected is None else int(selected.sum()),
        collapsed=not finite or (adapts and _one_class_took_over(label, prediction)),
    )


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


def _percent(flags: Array) -> float:
    return 100 * int(np.count_nonzero(flags)) / len(flags)


def _accuracies(index: Array, correct: Array) -> dict[int, float]:
    """The accuracy for each value of `index` that occurs, in rising order."""
    count, right = np.bincount(index), np.bincount(index, correct)
    return {int(value): float(100 * right[value] / count[value]) for value in np.flatnonzero(count)}


def _curve(correct: Array, selected: Array | None) -> list[tuple[int, float, float | None]]:
    windows = min(MAX_WINDOWS, max(1, len(correct) // MIN_WINDOW))
    ends = [len(correct) * (window + 1) // windows for window in range(windows)]
    return [
        (end, _percent(correct[start:end]), None if selected is None else _percent(selected[start:end]))
        for start, end in zip([0, *ends], ends, strict=False)
    ]


def _one_class_took_over(label: Array, prediction: Array) -> bool:
    """Whether one class takes most of the last quarter, and accuracy there is under a fifth of the first tenth's.

    Only images of the other classes count. Otherwise a model that always answers one of two classes would keep 50%
    and pass, and under label shift a run of one class, rightly predicted, would look like a takeover.
    """
    late = np.arange(len(label)) >= len(label) * 3 // 4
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
