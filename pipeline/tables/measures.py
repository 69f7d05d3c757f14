"""What a table can show of a finished stream: its metrics, one group's accuracy, a recorded value, or its cost."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from pipeline.errors import InputError, several, unknown
from pipeline.plan.stream import Visit
from pipeline.scoring.metrics import METRICS
from pipeline.scoring.scores import MEAN
from pipeline.store.outcomes import Result
from pipeline.tables.headings import told_apart

MAX_DECIMALS = 12
_GROUP = "group_accuracy_"  # Followed by the group's name, as in results.parquet.
_BIASED = {"group_mean_accuracy": "Group mean", "worst_group_accuracy": "Worst group"}


@dataclass(frozen=True)
class Measure:
    name: str
    title: str
    read: Callable[[Result], float | None]
    higher_is_better: bool | None  # None where neither end is the better one.
    decimals: int = 1
    short_title: str = ""  # Only measures of groups have one. It heads their column when they stand side by side.
    needs_calibration: bool = False
    by_part: bool = False  # A stream over several parts stores it for each of them.
    uses_labels: bool = True

    def of_visit(self, result: Result, visit: Visit) -> float | None:
        """The figure for one visit of a stream over several parts. Only measures that are `by_part` have one."""
        accuracy = result.scores.of_visit(visit)
        return 100 - accuracy if accuracy is not None and self.name == "error" else accuracy


_cost = partial(Measure, uses_labels=False)
_COSTS = (
    _cost("selected_percent", "Samples selected (%)", lambda result: result.selected_percent, None),
    # Not `usage.seconds`, which is zero for a derived stream.
    _cost("seconds", "Seconds", lambda result: result.seconds_per_image * result.samples, False),
    _cost("passes_per_image", "Passes per image", lambda result: result.passes_per_image, False, 2),
    _cost("peak_memory_mb", "Peak memory (MB)", lambda result: result.usage.peak_memory_mb, False, 0),
)


def _of_probe(name: str, title: str, higher_is_better: bool) -> Measure:
    return Measure(name, title, lambda result: result.scores.numbers.get(name), higher_is_better)


_PROBES = (
    _of_probe("probe_accuracy_before", "Probe accuracy before the stream (%)", True),
    _of_probe("probe_accuracy", "Probe accuracy after the stream (%)", True),
    _of_probe("forgetting", "Forgetting (points of probe accuracy lost)", False),
)


def measure_named(name: str) -> Measure:
    if metric := METRICS.get(name):
        title = f"{metric.title} ({metric.unit})" if metric.unit else metric.title
        by_part = name in ("accuracy", "error")
        look = metric.higher_is_better, metric.decimals, _BIASED.get(name, ""), metric.needs_calibration
        return Measure(name, title, lambda result: result.scores.metrics.get(name), *look, by_part, metric.uses_labels)
    if (group := name.removeprefix(_GROUP)) != name:
        title, short = f"Accuracy in group {group} (%)", told_apart(group, "group")
        return Measure(name, title, lambda result: result.scores.group_accuracy.get(group), True, short_title=short)
    return next(measure for measure in (*_COSTS, *_PROBES) if measure.name == name)


def recorded_measures(results: Sequence[Result]) -> dict[str, Measure]:
    """The mean of each value that a method recorded in one of these results, by the name that `--metric` takes."""

    def measure(name: str) -> Measure:
        def read(result: Result) -> float | None:
            return result.scores.numbers.get(name)

        return Measure(name, f"Mean {name.removeprefix(MEAN)}", read, None, decimals_for(map(read, results)))

    names = dict.fromkeys(name for result in results for name in result.scores.recorded or ())
    return {name: measure(name) for name in names}


def decimals_for(values: Iterable[float | None]) -> int:
    """Enough to give the largest value three digits, and at least one."""
    largest = max((abs(value) for value in values if value), default=1)
    return min(max(2 - math.floor(math.log10(largest)), 1), MAX_DECIMALS)


def check_metric(name: str, groups: Sequence[str], recorded: Iterable[str] = ()) -> None:
    """Refuse a name that means nothing for datasets with these groups between them."""
    valid = [
        *METRICS,
        *recorded,
        *(own.name for own in (*_COSTS, *_PROBES)),
        "groups",
        *(_GROUP + group for group in groups),
    ]
    if (name in ("groups", *_BIASED) or name.startswith(_GROUP)) and not groups:
        raise InputError(f"--metric {name} needs a dataset with groups, such as ColoredMNIST or Waterbirds.")
    if name not in valid and name.startswith(MEAN):
        means = several(each for each in valid if each.startswith(MEAN))
        raise InputError(f"--metric {name}: no finished stream recorded {name.removeprefix(MEAN)!r}. There is {means}.")
    if name not in valid:
        raise InputError(f"--metric: {unknown('metric', name, valid)}")


def choose_measures(name: str, groups: Sequence[str]) -> list[Measure]:
    default = list(_BIASED) if groups else ["accuracy"]
    names = [_GROUP + group for group in groups] if name == "groups" else [name] if name else default
    return [measure_named(each) for each in names]
