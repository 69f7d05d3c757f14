"""All that `--metric` takes: the metrics of predictions, a group's accuracy, recorded values, the probe and costs."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from pipeline.errors import InputError, several, unknown
from pipeline.plan.stream import Stream
from pipeline.scoring.breakdowns import Breakdown
from pipeline.scoring.forgetting import PROBE_METRICS
from pipeline.scoring.metrics import METRICS, Metric
from pipeline.scoring.open_set import OPEN_SET
from pipeline.scoring.scores import MEAN
from pipeline.scoring.time_limit import TIME_LIMITED
from pipeline.store.outcomes import Result
from pipeline.tables.blocks import Block
from pipeline.tables.headings import told_apart

MAX_DECIMALS = 12
_GROUP = "group_accuracy_"  # Followed by the group's name, as in results.parquet.

_cost = partial(Metric, higher_is_better=False, uses_labels=False)
_OTHERS = (
    *OPEN_SET.values(),
    *TIME_LIMITED.values(),
    _cost("selected_percent", "Samples selected", "%", higher_is_better=None, read=lambda r: r.selected_percent),
    # Not `usage.seconds`, which is zero for a derived stream.
    _cost("seconds", "Seconds", read=lambda result: result.seconds_per_image * result.samples),
    _cost("passes_per_image", "Passes per image", decimals=2, read=lambda result: result.passes_per_image),
    _cost("text_passes_per_image", "Text passes per image", decimals=2, read=lambda r: r.text_passes_per_image),
    _cost("peak_memory_mb", "Peak memory", "MB", decimals=0, read=lambda result: result.usage.peak_memory_mb),
    Metric("probe_accuracy_before", "Probe accuracy before the stream", "%"),
    Metric("probe_accuracy", "Probe accuracy after the stream", "%"),
    Metric("forgetting", "Forgetting", "points of probe accuracy lost", higher_is_better=False),
)
# From the accuracy of a stream that waits for its method, so that it can stand beside those that do not.
_WITHOUT_LIMIT: dict[str, Callable[[float], float]] = {"strict_accuracy": lambda a: a, "missed_percent": lambda _: 0.0}


def value_of(metric: Metric, stream: Stream, result: Result) -> float | None:
    if metric.name in TIME_LIMITED:
        return breakdown_of(metric, stream, result).whole
    return metric.read(result) if metric.read else result.scores.numbers(stream.scenario).get(metric.name)


def has_breakdown(metric: Metric) -> bool:
    """Whether a stream over several parts has the metric for each part and visit."""
    return bool(metric.from_accuracy) or metric.name in OPEN_SET or metric.name in TIME_LIMITED


def breakdown_of(metric: Metric, stream: Stream, result: Result) -> Breakdown:
    stored = result.scores.breakdowns(stream.scenario).get(metric.name)
    return stored or result.scores.accuracy.mapped(metric.from_accuracy or _WITHOUT_LIMIT[metric.name])


def default_metrics(block: Block, timed: bool = False) -> list[Metric]:
    """What a table shows without `--metric`. The first is the one that the report draws.

    `timed` says that the block stands beside time-limited ones.
    """
    scenario = block.stream.scenario
    return [
        *map(metric_named, ["group_mean_accuracy", "worst_group_accuracy"] if block.data.groups else ["accuracy"]),
        *map(metric_named, ["auroc", "h_score"] if scenario.outliers else []),
        *map(metric_named, TIME_LIMITED if timed or scenario.stream_speed else []),
    ]


def group_metrics(block: Block) -> list[Metric]:
    return [metric_named(_GROUP + group) for group in block.data.groups]


def metric_named(name: str) -> Metric:
    if metric := _built_in().get(name):
        return metric
    group = name.removeprefix(_GROUP)
    return Metric(
        name,
        f"Accuracy in group {group}",
        "%",
        short_title=told_apart(group, "group"),
        needs_groups=True,
        read=lambda result: result.scores.group_accuracy.get(group),
    )


def _built_in() -> dict[str, Metric]:
    return METRICS | {metric.name: metric for metric in _OTHERS if metric.name not in METRICS}


def recorded_metrics(results: Sequence[Result]) -> dict[str, Metric]:
    """The mean of each value that a method recorded in one of these results, by the name that `--metric` takes."""

    def metric(name: str) -> Metric:
        decimals = decimals_for((result.scores.recorded or {}).get(name) for result in results)
        return Metric(name, f"Mean {name.removeprefix(MEAN)}", higher_is_better=None, decimals=decimals)

    names = dict.fromkeys(name for result in results for name in result.scores.recorded or ())
    return {name: metric(name) for name in names}


def decimals_for(values: Iterable[float | None]) -> int:
    """Enough to give the largest value three digits, and at least one."""
    largest = max((abs(value) for value in values if value), default=1)
    return min(max(2 - math.floor(math.log10(largest)), 1), MAX_DECIMALS)


def check_metric(name: str, blocks: list[Block], recorded: Iterable[str]) -> None:
    """Refuse a name that means nothing for any of the blocks."""
    groups = [_GROUP + group for block in blocks for group in block.data.groups]
    valid = [*METRICS, *recorded, *(metric.name for metric in _OTHERS), "groups", *groups]
    if name in PROBE_METRICS and not any(block.probed for block in blocks):
        raise InputError(f"--metric {name} needs a run whose grid has a `probe_dataset`.")
    if name in OPEN_SET and not any(block.stream.scenario.outliers for block in blocks):
        raise InputError(f"--metric {name} needs a scenario with `outliers`, and none of these streams has any.")
    if name in TIME_LIMITED and not any(block.stream.scenario.stream_speed for block in blocks):
        raise InputError(f"--metric {name} needs a scenario with a `stream_speed`, and none of these streams has one.")
    if not groups and (name == "groups" or name.startswith(_GROUP) or (name in METRICS and METRICS[name].needs_groups)):
        raise InputError(f"--metric {name} needs a dataset with groups, such as ColoredMNIST or Waterbirds.")
    if name not in valid and name.startswith(MEAN):
        means = several(each for each in valid if each.startswith(MEAN))
        raise InputError(f"--metric {name}: no finished stream recorded {name.removeprefix(MEAN)!r}. There is {means}.")
    if name not in valid:
        raise InputError(f"--metric: {unknown('metric', name, valid)}")
