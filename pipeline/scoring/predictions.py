"""From logits to a row for each image, and those rows as a metric reads them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Array = NDArray[Any]

# Every other column is a value that the method recorded.
OWN_COLUMNS = frozenset(
    {"position", "key", "label", "group", "corruption", "prediction", "confidence", "entropy", "nll", "top5", "logits"}
)


@dataclass
class Predictions:
    """A stream's predictions.parquet: at least one row, in the stream's order. `rows["label"]` is a column."""

    table: pa.Table  # Or what reads its columns from a file, one at a time.
    classes: int
    groups: Sequence[str]

    def __getitem__(self, column: str) -> Array:
        return np.asarray(self.table[column].to_numpy())

    @cached_property
    def correct(self) -> Array:
        return np.asarray(self["prediction"] == self["label"])

    def recorded(self, but: Collection[str] = ()) -> Iterator[tuple[str, Array]]:
        """What the method recorded, as floats. True is 1, and an image without a value has NaN."""
        for name in self.table.column_names:
            if name not in OWN_COLUMNS and name not in but:
                yield name, np.asarray(self.table[name].cast(pa.float64(), safe=False).to_numpy())

    def accuracy_by(self, column: str) -> dict[Any, float]:
        """The accuracy for each value that occurs in the column."""
        return {value: accuracy for (value,), accuracy in self.accuracy_by_all(column).items()}

    def accuracy_by_all(self, *columns: str) -> dict[tuple[Any, ...], float]:
        """The accuracy for each combination of the columns' values that occurs, sorted."""
        table = pa.table({**{name: self.table[name] for name in columns}, "right": self.correct}).unify_dictionaries()
        totals = table.group_by(columns, use_threads=False).aggregate([("right", "sum"), ("right", "count")])
        rows = (
            (tuple(map(row.get, columns)), 100 * row["right_sum"] / row["right_count"]) for row in totals.to_pylist()
        )
        return dict(sorted(rows))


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
