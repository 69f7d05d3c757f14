"""Counts over a row's predictions. Streams are read one at a time, so memory does not grow with the run."""

import math
from collections import defaultdict

import numpy as np

from pipeline.files import Damaged
from pipeline.plan.stream import Stream
from pipeline.scoring.curves import window_ends
from pipeline.scoring.metrics import calibration_bins
from pipeline.scoring.predictions import Array
from pipeline.scoring.scores import MEAN
from pipeline.tables.blocks import Row
from pipeline.tables.headings import told_apart

ENTROPY_BINS = 20  # From 0 to ln C.
PLPD_BINS = 20  # From -1 to 1.

_COLUMNS = ["label", "prediction", "confidence", "entropy", "group", "plpd"]


class PooledPredictions:
    """Sums over all the row's finished streams. `counts` is of known images alone.

    `counts` has the number of images and of right ones, [2, bins], under these keys:
    - "quartiles", and "quartiles 0" and so on for each group: by entropy within the stream, lowest first.
    - "plane": by entropy × PLPD_BINS + PLPD, of the images whose PLPD was measured.
    - "areas": by 3 × (entropy under its threshold) + (0 PLPD up to its threshold, 1 above it, 2 not measured).
      A missed image met no filter, and is in none.
    "calibration" is [3, bins]: the number of images, their summed confidence, and the number of right ones.
    `recorded` has, by a recorded value's name, the part and a window's end, each seed's mean in that window.
    """

    def __init__(self, row: Row, parts: int) -> None:
        """`parts` is how many the row's block has."""
        self.row = row
        self.expected = parts * len(row.seeds)
        self.streams = 0
        self.counts: dict[str, Array] = defaultdict(lambda: np.zeros(()))
        self.recorded: dict[tuple[str, str, int], list[float | None]] = defaultdict(list)
        for entry, scores in ((entry, entry.result.scores) for entry in row.entries if entry.result):
            names = [name.removeprefix(MEAN) for name in scores.recorded or () if name != f"{MEAN}selected"]
            timing = ["missed"] if entry.stream.scenario.stream_speed else []
            try:
                table = entry.folder.predictions(entry.stream, list(dict.fromkeys(_COLUMNS + timing + names)))
            except Damaged as damage:
                entry.folder.note_damage(damage)
            else:
                self.streams += 1
                known = table["label"].to_numpy() >= 0
                columns = {name: table[name].to_numpy()[known] for name in table.column_names}
                served = ~columns["missed"] if timing else np.ones(known.sum(), bool)
                self._add(columns, served, entry.folder.plan.data.classes)
                for name in names:
                    values = table[name].cast("float64", safe=False).to_numpy()
                    for end, mean in _window_means(values, window_ends(len(values), entry.stream.scenario)):
                        self.recorded[name, part_of(entry.stream), end].append(mean)

    @property
    def label(self) -> str:
        return self.row.label + (
            f" [{self.streams} of {self.expected} streams]" if self.streams < self.expected else ""
        )

    @property
    def thresholds(self) -> tuple[float, float] | None:
        """For entropy, as a fraction of ln C, and for PLPD."""
        settings = self.row.stream.method.settings
        entropy, plpd = settings.get("entropy_threshold"), settings.get("plpd_threshold")
        return (entropy, plpd) if isinstance(entropy, int | float) and isinstance(plpd, int | float) else None

    def worst_group(self, groups: int) -> int | None:
        totals = {g: self.counts[key].sum(axis=1) for g in range(groups) if (key := f"quartiles {g}") in self.counts}
        return min(totals, key=lambda group: totals[group][1] / totals[group][0], default=None)

    def _add(self, columns: dict[str, Array], served: Array, classes: int) -> None:
        correct, entropy = columns["prediction"] == columns["label"], columns["entropy"]
        found = {
            "calibration": np.stack(calibration_bins(columns["confidence"], correct)),
            "quartiles": _quartiles(entropy, correct),
        }
        for group in np.unique(columns.get("group", [])):
            members = columns["group"] == group
            found[f"quartiles {group}"] = _quartiles(entropy[members], correct[members])
        if "plpd" in columns and columns["plpd"].dtype.kind == "f":
            plpd, share = columns["plpd"], entropy / math.log(max(classes, 2))
            known = np.isfinite(plpd) & np.isfinite(share)
            cells = _bin(share[known], ENTROPY_BINS) * PLPD_BINS + _bin((plpd[known] + 1) / 2, PLPD_BINS)
            found["plane"] = _tally(cells, correct[known], ENTROPY_BINS * PLPD_BINS)
            if self.thresholds:
                areas = 3 * (share < self.thresholds[0]) + np.where(known, plpd > self.thresholds[1], 2)
                found["areas"] = _tally(areas[served], correct[served], 6)
        for key, counts in found.items():
            self.counts[key] = self.counts[key] + counts


def part_of(stream: Stream) -> str:
    """The title of the stream's panel."""
    return stream.corruption if stream.scenario.spans_parts else told_apart(stream.corruption)


def _window_means(values: Array, ends: list[int]) -> list[tuple[int, float | None]]:
    """Over the images that have a value. A window without any, or with an infinite one, has no mean."""
    starts, known = [0, *ends[:-1]], ~np.isnan(values)
    with np.errstate(invalid="ignore", over="ignore"):
        means = np.add.reduceat(np.where(known, values, 0), starts) / np.add.reduceat(known, starts, dtype=int)
    return [(end, mean if math.isfinite(mean) else None) for end, mean in zip(ends, means.tolist(), strict=True)]


def _bin(fractions: Array, bins: int) -> Array:
    return np.asarray(np.clip(fractions * bins, 0, bins - 1), dtype=np.int64)


def _tally(bins: Array, correct: Array, length: int) -> Array:
    return np.stack([np.bincount(bins, minlength=length), np.bincount(bins, correct, length)])


def _quartiles(entropy: Array, correct: Array) -> Array:
    """By rank, so that ties cannot empty a quartile. Logits that were not finite have no entropy, and rank last."""
    order = np.argsort(np.nan_to_num(entropy, nan=np.inf))
    return _tally(np.arange(len(order)) * 4 // len(order), correct[order], 4)
