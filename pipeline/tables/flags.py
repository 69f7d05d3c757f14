"""The signs beside a figure that must not be taken at face value. A flag is the code of the notice that explains it."""

from collections.abc import Iterable

from pipeline.notices import Notice
from pipeline.plan.stream import Stream
from pipeline.scoring.metrics import Metric
from pipeline.store.outcomes import Result
from pipeline.tables.blocks import Entry
from pipeline.tables.labels import listed

SWEEP_ORACLE, LOW_START = "sweep_oracle", "low_start"  # These come from comparing rows, and the others from streams.
CONSTANT_ENERGY = "constant_energy"
FLAGS = {  # By their codes, which CSV shows: the sign, and what it means.
    "collapsed": ("†", "Collapsed, and counted like any other seed"),
    "never_selected": ("‡", "Never selected a sample, so nothing was learnt"),
    "failed": ("!", "Failed, and missing here (deyo status says why)"),
    "oracle": ("◊", "An oracle, as its settings were chosen by the labels of these test images"),
    SWEEP_ORACLE: ("◊", "An oracle, as it is merely the best of a sweep on these test images"),
    LOW_START: ("‖", "Started lower on the probe than another row, and so had less to forget"),
    "uncalibrated": ("§", "The outputs are not calibrated logits, so NLL and ECE mean little"),
    "uncalibrated_score": ("§", "The outputs are not calibrated logits, so their score is not the usual one"),
    CONSTANT_ENERGY: ("∅", "Mere rounding noise, as log-probabilities all have an energy of 0 (use score: entropy)"),
    "shared_device": ("¶", "Timed on a device that other streams shared"),
    "derived": ("≈", "Derived from a computation that several streams share, and timed at its rate"),
    "upper_bound": ("≤", "On a CPU this is the whole worker, with what it keeps from earlier streams"),
    "empty_groups": ("°", "A group without images is left out"),
}


def flags_of(entry: Entry, metric: Metric) -> set[str]:
    applies: dict[str, object] = {
        "failed": entry.failure,
        "uncalibrated": metric.needs_calibration and not entry.stream.method.calibrated,
        "uncalibrated_score": metric.needs_outliers and not entry.stream.method.calibrated,
        "oracle": _is_oracle(entry.stream),
    }
    if result := entry.result:
        applies |= {
            "collapsed": result.scores.collapsed,
            "never_selected": result.never_selected,
            CONSTANT_ENERGY: metric.needs_outliers and scores_noise(entry.stream, result),
            "shared_device": metric.name == "seconds" and result.usage.shared_device,
            "derived": metric.name == "seconds" and result.derived,
            "upper_bound": metric.name == "peak_memory_mb" and result.usage.environment.get("device") == "cpu",
            "empty_groups": metric.needs_groups and empty_groups(entry),
        }
    return {flag for flag, holds in applies.items() if holds}


def scores_noise(stream: Stream, result: Result | None) -> bool:
    """Whether the stream's outliers are scored by an energy that is the same for every image."""
    outliers = stream.scenario.outliers
    return bool(outliers and outliers.score == "energy" and result and result.scores.constant_energy)


def _is_oracle(stream: Stream) -> bool:
    """Whether the stream's settings were chosen by the labels of images that it is scored on."""
    choice = stream.method.chosen_by
    return bool(choice and any(choice.saw_labels_of(stream.dataset, p.name, p.severity) for p in stream.parts))


def empty_groups(entry: Entry) -> list[str]:
    return [g for g in entry.folder.plan.data.groups if entry.result and g not in entry.result.scores.group_accuracy]


def in_order(flags: Iterable[str]) -> list[str]:
    return sorted(set(flags), key=list(FLAGS).index)


def signs(flags: Iterable[str], seeds: int, planned: int) -> str:
    """What follows a figure: its flags' signs, and its number of seeds if some are missing."""
    return "".join(dict.fromkeys(FLAGS[flag][0] for flag in flags)) + (f"({seeds})" if 0 < seeds < planned else "")


def flag_notices(flag: str, cases: list[str], advice: str = "") -> list[Notice]:
    """The notice that explains a flag and names where it stands, or none if it stands nowhere."""
    sign, meaning = FLAGS[flag]
    return [Notice(flag, "table", f"{sign} {meaning}: {listed(cases, 6, '; ')}.{advice}")] if cases else []
