"""Accuracy and the share of selected images along a stream."""

import math

import numpy as np
import pyarrow as pa

from pipeline.plan.scenarios import Scenario
from pipeline.scoring.predictions import Array, percent

Curve = list[tuple[int, float, float | None]]  # Per window: images seen at its end, accuracy, percent selected.

WINDOW = 100  # Images, at least. A window's accuracy then has a standard error of at most 5 points.
MIN_WINDOWS, MAX_WINDOWS = 10, 100
SHORT_WINDOW, MAX_SHORT_WINDOWS = 8, 32  # The same limits for a stream that is too short for MIN_WINDOWS.


def curve(predictions: pa.Table, scenario: Scenario | None) -> Curve:
    correct, selected = (
        predictions["prediction"].to_numpy() == predictions["label"].to_numpy(),
        selected_in(predictions),
    )
    ends = window_ends(len(correct), scenario)
    return [
        (end, percent(correct[start:end]), None if selected is None else percent(selected[start:end]))
        for start, end in zip([0, *ends], ends, strict=False)
    ]


def window_ends(images: int, scenario: Scenario | None) -> list[int]:
    """A short stream has a window for each batch, or for several small ones. A small remainder joins the last."""
    if scenario is None or images >= MIN_WINDOWS * WINDOW:
        windows = min(MAX_WINDOWS, max(1, images // WINDOW))
        return [images * (window + 1) // windows for window in range(windows)]
    size = scenario.batch_size * math.ceil(max(SHORT_WINDOW, images / MAX_SHORT_WINDOWS) / scenario.batch_size)
    return [*range(size, images - size // 2 + 1, size), images]


def selected_in(predictions: pa.Table) -> Array | None:
    """None where the method does not select."""
    if "selected" not in predictions.column_names:
        return None
    return np.asarray(np.nan_to_num(predictions["selected"].cast(pa.float32()).to_numpy()) != 0)
