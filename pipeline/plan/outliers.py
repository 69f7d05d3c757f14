"""Mixing images of no known class into a stream."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Annotated, Literal

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray
from pydantic import ConfigDict, Field

from pipeline.plan.strict import Strict

Indices = NDArray[np.int64]


class Outliers(Strict):
    """A scenario's `outliers`. The defaults are UniEnt's (Gao, Zhang and Liu, CVPR 2024)."""

    model_config = ConfigDict(frozen=True)

    dataset: Annotated[str, Field(min_length=1)]  # A path in the grid, and a key of `outlier_data` in the plan.
    share: Annotated[float, Field(gt=0, lt=1)] = 0.5  # Of the whole stream.
    mix: Literal["even", "shuffled"] = "even"
    score: Literal["energy", "entropy"] = "energy"  # It changes no prediction, so it is not in a stream's id.

    def count(self, known: int) -> int:
        """How many go with this many known images."""
        share = Fraction(str(self.share))  # The decimal as it was written.
        return math.floor(known * share / (1 - share))

    def mixed_into(self, pools: Indices, sizes: Sequence[int], seed: int) -> tuple[Indices, Indices]:
        """Interleave outliers with known images. `pools` says for each of those which pool its outliers come from.

        Returns two arrays over the whole stream: the latest known image, or else the first, and the outlier's index
        into the pools laid end to end, or -1 at a known image.
        """
        random, count = RandomState([seed, 1]), self.count(len(pools))
        total = len(pools) + count
        if self.mix == "even":
            is_outlier = np.diff(np.arange(total + 1) * count // total) > 0
        else:
            is_outlier = random.permutation(total) < count
        latest = np.maximum(np.cumsum(~is_outlier) - 1, 0)
        places = np.flatnonzero(is_outlier)
        pool_at, starts, drawn = pools[latest[places]], np.cumsum([0, *sizes]), np.full(total, -1)
        rounds = []  # Each shows a pool's images once, and is drawn when the stream reaches its first place.
        for pool, size in enumerate(sizes):
            own = places[pool_at == pool]
            rounds += [(own[first : first + size], pool) for first in range(0, len(own), size)]
        for own, pool in sorted(rounds, key=lambda pair: pair[0][0]):
            drawn[own] = starts[pool] + random.permutation(sizes[pool])[: len(own)]
        return latest, drawn
