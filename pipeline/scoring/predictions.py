"""From logits to a row for each image, and those rows as a metric reads them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.plan.scenarios import Scenario

Array = NDArray[Any]

# Every other column is a value that the method recorded, unless the scenario adds it.
OWN_COLUMNS = frozenset(
    {"position", "key", "label", "group", "corruption", "prediction", "confidence", "entropy", "nll", "top5", "logits"}
)


def added_by(scenario: Scenario) -> list[str]:
    """The scenario's own columns. In other streams, a method may record values under these names."""
    return [
        *(("visit", "severity") if scenario.marks_visits else ()),
        *(("outlier", "energy") if scenario.outliers else ()),
        *(("missed",) if scenario.stream_speed is not None else ()),
    ]


@dataclass
class Predictions:
    """A stream's predictions.parquet, or some of its rows, in the stream's order. `rows["label"]` is a column."""

    table: pa.Table  # Or what reads its columns from a file, one at a time.
    classes: int
    groups: Sequence[str]

    def __getitem__(self, column: str) -> Array:
        return np.asarray(self.table[column].to_numpy())

    @cached_property
    def is_known(self) -> Array:
        return self["label"] >= 0

    @property
    def known(self) -> "Predictions":
        """Without the outliers."""
        return self if self.is_known.all() else replace(self, table=_Filtered(self.table, self.is_known))

    @cached_property
    def correct(self) -> Array:
        """An outlier never is, although its label equals the prediction of logits that are not finite."""
        return np.asarray((self["prediction"] == self["label"]) & self.is_known)

    def recorded(self, but: Collection[str] = ()) -> Iterator[tuple[str, Array]]:
        """What the method recorded, as floats. True is 1, and an image without a value has NaN."""
        for name in self.table.column_names:
            if name not in OWN_COLUMNS and name not in but:
                yield name, np.asarray(self.table[name].cast(pa.float64(), safe=False).to_numpy())

    def accuracy_by(self, column: str) -> dict[Any, float]:
        """The accuracy for each value that occurs in the column."""
        table = pa.table({"value": self.table[column], "right": self.correct}).unify_dictionaries()
        totals = table.group_by("value", use_threads=False).aggregate([("right", "sum"), ("right", "count")])
        return dict(sorted((row["value"], 100 * row["right_sum"] / row["right_count"]) for row in totals.to_pylist()))


class _Filtered:
    """Some rows of a table that is read a column at a time."""

    def __init__(self, table: pa.Table, kept: Array) -> None:
        self.table, self.kept, self.column_names = table, kept, table.column_names

    def __len__(self) -> int:
        return int(np.count_nonzero(self.kept))

    def __getitem__(self, column: str) -> pa.ChunkedArray:
        return self.table[column].filter(self.kept)


def percent(flags: Array) -> float:
    return 100 * int(np.count_nonzero(flags)) / len(flags)


def per_image(logits: Array, labels: Array, energy: bool = False) -> dict[str, Array]:
    """The columns that logits [N, C] and labels [N] give, each [N]. `energy` adds the logits' logsumexp.

    Among equal logits the lower class ranks first, so the top 5 are never more than five classes.
    A row that is not finite predicts -1, which is always wrong. Its other values are NaN.
    An outlier has the label -1, so its NLL is NaN and its label is never among the top 5.
    """
    labels = np.asarray(labels)
    known = labels >= 0
    finite = np.asarray(np.isfinite(logits).all(axis=1))
    scores = np.where(finite[:, None], logits, 0).astype(np.float64, copy=False)
    rows = np.arange(len(scores))

    of_label = scores[rows, labels][:, None]
    ahead = np.where(np.arange(scores.shape[1]) < labels[:, None], scores >= of_label, scores > of_label)
    prediction = scores.argmax(axis=1)

    largest = scores[rows, prediction]
    scores -= largest[:, None]
    weights = np.exp(scores)
    total = weights.sum(axis=1)
    values = {
        "confidence": 1 / total,
        "entropy": np.log(total) - np.einsum("nc,nc->n", weights, scores) / total,
        "nll": np.where(known, np.log(total) - scores[rows, labels], np.nan),
        **({"energy": largest + np.log(total)} if energy else {}),
    }
    with np.errstate(over="ignore"):  # An NLL past float32's range becomes infinite, and is reported as undefined.
        stored = {name: np.where(finite, value, np.nan).astype(np.float32) for name, value in values.items()}
    return {
        "prediction": np.where(finite, prediction, -1).astype(np.int32),
        **stored,
        "top5": finite & known & (ahead.sum(axis=1) < 5),
    }
