"""Histograms of the scores of a row's known images and outliers. Streams are read one at a time."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from pipeline.files import Damaged
from pipeline.scoring.open_set import SCORES
from pipeline.scoring.predictions import Array
from pipeline.tables.blocks import Row

BINS = 40
TAIL = 0.005  # This share of a stream may lie beyond either end, so that a few huge scores do not squash the rest.


def histograms(row: Row, score: str) -> list[dict[str, Any]]:
    """A record for each bin of each kind of image, over all seeds and parts. The outermost bins take the tails."""
    ends = [np.quantile(scores, [TAIL, 1 - TAIL]) for scores, _ in _finite_scores(row, score)]
    if not ends:
        return []
    edges = np.histogram_bin_edges(ends, BINS)
    counts = np.zeros((2, BINS), np.int64)
    for scores, known in _finite_scores(row, score):
        counts += [np.histogram(scores[own].clip(edges[0], edges[-1]), edges)[0] for own in (known, ~known)]
    return [
        {"among": among, "from": low, "to": high, "images": images, "percent": 100 * images / sum(own)}
        for among, own in zip(("Known images", "Outliers"), counts.tolist(), strict=True)
        for low, high, images in zip(edges.tolist(), edges[1:].tolist(), own, strict=False)
        if any(own)
    ]


def _finite_scores(row: Row, score: str) -> Iterator[tuple[Array, Array]]:
    """For each finished stream that has any: the scores, and which are those of known images."""
    for entry in (entry for entry in row.entries if entry.result):
        with suppress(Damaged):  # `PooledPredictions` names the file.
            table = entry.folder.predictions(entry.stream, [score, "outlier"])
            scores = SCORES[score](table[score].to_numpy().astype(np.float64))
            if (finite := np.isfinite(scores)).any():
                yield scores[finite], ~table["outlier"].to_numpy()[finite]
