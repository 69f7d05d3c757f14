"""What a table can show of a finished stream: its metrics, one group's accuracy, or its cost."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pipeline.errors import InputError, unknown
from pipeline.plan.stream import Visit
from pipeline.scoring.metrics import METRICS
from pipeline.store.outcomes import Result
from pipeline.tables.headings import told_apart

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

    def of_visit(self, result: Result, visit: Visit) -> float | None:
        """The figure for one visit of a stream over several parts. Only measures that are `by_part` have one."""
        accuracy = result.scores.of_visit(visit)
        return 100 - accuracy if accuracy is not None and self.name == "error" else accuracy


_COSTS = (
    Measure("selected_percent", "Samples selected (%)", lambda result: result.selected_percent, None),
    # Not `usage.seconds`, which is zero for a derived stream.
    Measure("seconds", "Seconds", lambda result: result.seconds_per_image * result.samples, False),
    Measure("passes_per_image", "Passes per image", lambda result: result.passes_per_image, False, 2),
    Measure("peak_memory_mb", "Peak memory (MB)", lambda result: result.usage.peak_memory_mb, False, 0),
)


def measure_named(name: str) -> Measure:
    if metric := METRICS.get(name):
        title = f"{metric.title} ({metric.unit})" if metric.unit else metric.title
        by_part = name in ("accuracy", "error")
        look = metric.higher_is_better, metric.decimals, _BIASED.get(name, ""), metric.needs_calibration
        return Measure(name, title, lambda result: result.scores.metrics.get(name), *look, by_part)
    if (group := name.removeprefix(_GROUP)) != name:
        title, short = f"Accuracy in group {group} (%)", told_apart(group, "group")
        return Measure(name, title, lambda result: result.scores.group_accuracy.get(group), True, short_title=short)
    return next(cost for cost in _COSTS if cost.name == name)


def check_metric(name: str, groups: Sequence[str]) -> None:
    """Refuse a name that means nothing for datasets with these groups between them."""
    valid = [*METRICS, *(cost.name for cost in _COSTS), "groups", *(_GROUP + group for group in groups)]
    if (name in ("groups", *_BIASED) or name.startswith(_GROUP)) and not groups:
        raise InputError(f"--metric {name} needs a dataset with groups, such as ColoredMNIST or Waterbirds.")
    if name not in valid:
        raise InputError(f"--metric: {unknown('metric', name, valid)}")


def choose_measures(name: str, groups: Sequence[str]) -> list[Measure]:
    default = list(_BIASED) if groups else ["accuracy"]
    names = [_GROUP + group for group in groups] if name == "groups" else [name] if name else default
    return [measure_named(each) for each in names]
