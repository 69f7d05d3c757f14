"""Means, gains and paired tests over seeds. Tables, the report and MLflow all take theirs from here."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

BySeed = Mapping[int, float | None]  # The finished seeds. None where the metric is undefined.

_ROUNDING = 1e-9  # Differences that vary by less than this share of the figures count as equal.


@dataclass
class OverSeeds:
    seeds: BySeed = field(default_factory=dict)
    mean: float | None = None
    std: float | None = None  # The sample standard deviation. One seed has none.


def over_seeds(first: BySeed, *others: BySeed) -> OverSeeds:
    """Summarise one part, or several. Parts are averaged within each seed first, over the seeds that all have."""
    parts = first, *others
    seeds = {seed: mean_of(part[seed] for part in parts) for seed in first if all(seed in part for part in others)}
    known = [value for value in seeds.values() if value is not None]
    mean = mean_of(seeds.values())
    return OverSeeds(seeds, mean, statistics.stdev(known) if mean is not None and len(known) > 1 else None)


def mean_of(values: Iterable[float | None]) -> float | None:
    """None if any value is None. A mean of the rest would hide that seed, which is often the one that collapsed."""
    values = list(values)
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known and len(known) == len(values) else None


def differences(ours: BySeed, theirs: BySeed) -> BySeed:
    """Ours less theirs, for each seed that both have."""
    pairs = {seed: (value, theirs[seed]) for seed, value in ours.items() if seed in theirs}
    return {seed: None if new is None or old is None else new - old for seed, (new, old) in pairs.items()}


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

    @property
    def unpaired(self) -> bool:
        return len(self.seeds) < self.planned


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
