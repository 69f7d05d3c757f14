"""The signs beside a figure that must not be taken at face value, and the notes that explain them."""

from collections import defaultdict
from collections.abc import Iterable

from pipeline.tables.blocks import Block, Entry, grouped
from pipeline.tables.choices import is_oracle
from pipeline.tables.measures import Measure

SWEEP_ORACLE, LOW_START = "sweep_oracle", "low_start"  # These come from comparing rows, and the others from streams.
MARKS = {  # By their names in CSV: the sign, and the note.
    "collapsed": ("†", "Collapsed, and counted like any other seed"),
    "never_selected": ("‡", "Never selected a sample, so nothing was learnt"),
    "failed": ("!", "Failed, and missing here (deyo status says why)"),
    "oracle": ("◊", "An oracle, as its settings were chosen by the labels of these test images"),
    SWEEP_ORACLE: ("◊", "An oracle, as it is merely the best of a sweep on these test images"),
    LOW_START: ("‖", "Started lower on the probe than another row, and so had less to forget"),
    "uncalibrated": ("§", "The outputs are not calibrated logits, so NLL and ECE mean little"),
    "shared_device": ("¶", "Timed on a device that other streams shared"),
    "derived": ("≈", "Derived from a computation that several streams share, and timed at its rate"),
    "upper_bound": ("≤", "On a CPU this is the whole worker, with what it keeps from earlier streams"),
    "empty_groups": ("°", "A group without images is left out"),
}


def marks_of(entries: list[Entry], measure: Measure) -> list[str]:
    found = {mark for entry in entries for mark, applies in _marks(entry, measure).items() if applies}
    return [mark for mark in MARKS if mark in found]


def _marks(entry: Entry, measure: Measure) -> dict[str, object]:
    uncalibrated = measure.needs_calibration and not entry.stream.method.calibrated
    marks: dict[str, object] = {"failed": entry.failure, "uncalibrated": uncalibrated}
    marks["oracle"] = is_oracle(entry.stream)
    if (result := entry.result) is None:
        return marks
    return marks | {
        "collapsed": result.scores.collapsed,
        "never_selected": result.never_selected,
        "shared_device": measure.name == "seconds" and result.usage.shared_device,
        "derived": measure.name == "seconds" and result.derived,
        "upper_bound": measure.name == "peak_memory_mb" and result.usage.environment.get("device") == "cpu",
        "empty_groups": measure.short_title and _empty_groups(entry),
    }


def _empty_groups(entry: Entry) -> list[str]:
    return [g for g in entry.folder.plan.data.groups if entry.result and g not in entry.result.scores.group_accuracy]


def listed(words: Iterable[object], most: int = 4, separator: str = ", ") -> str:
    unique = [str(word) for word in dict.fromkeys(words)]
    return separator.join(unique[:most]) + (f" and {len(unique) - most} more" if len(unique) > most else "")


def explain_marks(block: Block, measures: list[Measure]) -> list[str]:
    cases: dict[str, list[str]] = defaultdict(list)
    for row in block.rows:
        for mark in {mark for measure in measures for mark in marks_of(row.entries, measure)}:
            hit = [entry for entry in row.entries if any(_marks(entry, measure).get(mark) for measure in measures)]
            if mark == "empty_groups":
                cases[mark] += [group for entry in hit for group in _empty_groups(entry)]
            else:
                whole_row = len(hit) == len(row.entries) or mark == "derived"
                cases[mark].append(row.label if whole_row else f"{row.label} {_streams(hit)}")
    return [f"{sign} {note}: {listed(cases[mark], 6, '; ')}." for mark, (sign, note) in MARKS.items() if cases[mark]]


def _streams(entries: list[Entry]) -> str:
    parts = grouped(entries, lambda entry: entry.stream.corruption)
    seeds = {part: seeds_in_words([entry.stream.seed for entry in own], 4) for part, own in parts.items()}
    return "on " + listed((f"{part} ({words})" for part, words in seeds.items()), most=3)


def seeds_in_words(seeds: list[int], most: int) -> str:
    return f"{'seeds' if len(seeds) > 1 else 'seed'} {listed(seeds, most)}"


def explain_partial_data(block: Block) -> list[str]:
    parts = [part for entry in block.entries for part in entry.stream.parts]
    short = [part for part in parts if part.is_partial]
    sizes = grouped(short, lambda part: f"{part.size:,} of the benchmark's {part.full_size:,} images")
    every = len(sizes) == 1 and len(short) == len(parts) and len({part.name for part in parts}) > 1
    cases = [f"{size} in {'every part' if every else listed(p.name for p in own)}" for size, own in sizes.items()]
    return [f"Partial data: {listed(cases, separator='; ')}."] if cases else []
