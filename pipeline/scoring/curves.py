"""Accuracy and the share of selected images along a stream."""

import math

import numpy as np
import pyarrow as pa

from pipeline.plan.scenarios import Scenario
from pipeline.scoring.predictions import Array, Predictions, percent

# Per window: images seen at its end, the accuracy on its known images if it has any, and the percent selected.
Curve = list[tuple[int, float | None, float | None]]

WINDOW = 100  # Images, at least. A window's accuracy then has a standard error of at most 5 points.
MIN_WINDOWS, MAX_WINDOWS = 10, 100
SHORT_WINDOW, MAX_SHORT_WINDOWS = 8, 32  # The same limits for a stream that is too short for MIN_WINDOWS.


def curve(rows: Predictions, scenario: Scenario | None) -> Curve:
    points: Curve = []
    selected, ends = selected_in(rows.table), window_ends(len(rows.table), scenario)
    for window in map(slice, [0, *ends], ends):
        correct = rows.correct[window][rows.is_known[window]]
        share = None if selected is None else percent(selected[window])
        points.append((window.stop, percent(correct) if len(correct) else None, share))
    return points


def window_ends(images: int, scenario: Scenario | None) -> list[int]:
    """A short stream has a window for each batch, or for several small ones. A small remainder joins the last."""
    if scenario is None or images >= MIN_WINDOWS * WINDOW:
        windows = min(MAX_WINDOWS, max(1, images // WINDOW))
        return [images * (window + 1) // windows for window in range(windows)]
    size = scenario.batch_size * math.ceil(max(SHORT_WINDOW, images / MAX_SHORT_WINDOWS) / scenario.batch_size)
    return [*range(size, images - size // 2 + 1, size), images]


def selected_in(predictions: pa.Table) -> Array | None:
    """None where the method does not select. An image without the record, as in a missed batch, was not selected."""
    if "selected" not in predictions.column_names:
        return None
    return np.asarray(np.nan_to_num(predictions["selected"].cast(pa.float32()).to_numpy()) != 0)
