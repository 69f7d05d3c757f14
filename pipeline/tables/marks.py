"""The signs beside a figure that must not be taken at face value, and the notes that explain them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from pipeline.tables.blocks import Block, Entry, grouped
from pipeline.tables.measures import Measure


@dataclass(frozen=True)
class Mark:
    sign: str
    name: str  # In CSV.
    note: str
    applies: Callable[[Entry, Measure], object]


def _empty_groups(entry: Entry) -> list[str]:
    if entry.result is None:
        return []
    return [group for group in entry.folder.plan.data.groups if group not in entry.result.scores.group_accuracy]


def _on_cpu(entry: Entry) -> bool:
    return entry.result is not None and entry.result.usage.environment.get("device") == "cpu"


MARKS = (
    Mark(
        "†",
        "collapsed",
        "Collapsed, and counted like any other seed",
        lambda entry, _: entry.result and entry.result.scores.collapsed,
    ),
    Mark(
        "‡",
        "never_selected",
        "Never selected a sample, so nothing was learnt",
        lambda entry, _: entry.result and entry.result.never_selected,
    ),
    Mark("!", "failed", "Failed, and missing here (deyo status says why)", lambda entry, _: entry.failure),
    Mark(
        "§",
        "uncalibrated",
        "The outputs are not calibrated logits, so NLL and ECE mean little",
        lambda entry, measure: measure.needs_calibration and not entry.stream.method.calibrated,
    ),
    Mark(
        "¶",
        "shared_device",
        "Timed on a device that other streams shared",
        lambda entry, measure: measure.name == "seconds" and entry.result and entry.result.usage.shared_device,
    ),
    Mark(
        "≈",
        "derived",
        "Derived from a computation that several streams share, and timed at its rate",
        lambda entry, measure: measure.name == "seconds" and entry.result and entry.result.derived,
    ),
    Mark(
        "≤",
        "upper_bound",
        "On a CPU this is the whole worker, with what it keeps from earlier streams",
        lambda entry, measure: measure.name == "peak_memory_mb" and _on_cpu(entry),
    ),
    Mark(
        "°",
        "empty_groups",
        "A group without images is left out",
        lambda entry, measure: "group" in measure.name and _empty_groups(entry),
    ),
)


def marks_of(entries: list[Entry], measure: Measure) -> list[Mark]:
    return [mark for mark in MARKS if any(mark.applies(entry, measure) for entry in entries)]


def listed(words: Iterable[object], most: int = 4, separator: str = ", ") -> str:
    unique = [str(word) for word in dict.fromkeys(words)]
    return separator.join(unique[:most]) + (f" and {len(unique) - most} more" if len(unique) > most else "")


def explain_marks(block: Block, measures: list[Measure]) -> list[str]:
    notes = []
    for mark in MARKS:
        cases, empty = [], []
        for row in block.rows:
            hit = [entry for entry in row.entries if any(mark.applies(entry, measure) for measure in measures)]
            empty += [group for entry in hit for group in _empty_groups(entry)]
            if hit:
                whole_row = len(hit) == len(row.entries) or mark.name == "derived"
                cases.append(row.label if whole_row else f"{row.label} {_streams(hit)}")
        if cases:
            notes.append(
                f"{mark.sign} {mark.note}: {listed(empty if mark.name == 'empty_groups' else cases, 6, '; ')}."
            )
    return notes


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
