"""Whether a gain is more than the seeds' noise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.scoring.seeds import BySeed, differences, over_seeds

_ROUNDING = 1e-9  # Differences that vary by less than this share of the figures count as equal.


@dataclass
class Gain:
    seeds: BySeed  # The difference, for each seed that both sides have.
    mean: float | None = None
    low: float | None = None  # The 95% interval.
    high: float | None = None
    p: float | None = None
    p_holm: float | None = None
    planned: int = 0  # How many pairs there would be if both sides had every seed.
    untested: str = ""  # Why a mean has no test: "one_pair" or "constant_gain".


def paired(ours: BySeed, theirs: BySeed) -> Gain:
    """Ours less theirs, with a two-sided paired t-test."""
    seeds = differences(ours, theirs)
    found = over_seeds(seeds)
    if found.std is None:
        return Gain(seeds, found.mean, untested="" if found.mean is None else "one_pair")
    figures = np.array([(ours[seed], theirs[seed]) for seed in seeds], float)
    if found.std <= _ROUNDING * np.abs(figures).max():  # The test would divide by zero, and call any gain certain.
        return Gain(seeds, found.mean, untested="constant_gain")

    from scipy.stats import ttest_rel  # Its import takes longer than a whole table.

    test = ttest_rel(*figures.T)
    low, high = test.confidence_interval(0.95)
    return Gain(seeds, found.mean, float(low), float(high), float(test.pvalue))


def correct_by_holm(gains: Sequence[Gain]) -> None:
    """Set `p_holm` of the gains that have a test. They form one family."""
    tested = sorted(((gain.p, gain) for gain in gains if gain.p is not None), key=lambda pair: pair[0])
    highest = 0.0
    for rank, (p, gain) in enumerate(tested):
        gain.p_holm = highest = max(highest, min(1.0, (len(tested) - rank) * p))
