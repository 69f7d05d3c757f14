"""Means over seeds. Tables, the report and MLflow all take theirs from here."""

import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

BySeed = Mapping[int, float | None]  # The finished seeds. None where the metric is undefined.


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
