"""The notices beneath a table: its flags, what is missing, how `deyo tune` chose a row, and the run's warnings."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from pipeline.notices import Notice
from pipeline.plan.chosen_by import WITH_LABELS, Choice
from pipeline.plan.stream import Stream
from pipeline.scoring.forgetting import PROBE_METRICS
from pipeline.scoring.metrics import Metric
from pipeline.tables.blocks import Block, Entry, Row, grouped
from pipeline.tables.flags import SWEEP_ORACLE, empty_groups, flag_notices, flags_of, in_order
from pipeline.tables.labels import listed, seeds_in_words
from pipeline.tables.means import Mean, by_row
from pipeline.tables.protocols import explain_protocols

_CRITERIA = {
    "accuracy": "accuracy",
    "h_score": "H-score",
    "entropy": "lowest entropy",
    "information": "highest information",
}


def notices_of(block: Block, means: list[Mean]) -> list[Notice]:
    metrics = list(dict.fromkeys(mean.column.metric for mean in means))
    return [
        *explain_flags(block, metrics),
        *explain_best(by_row(means)),
        *explain_protocols([entry.stream for entry in block.entries], metrics),
        *_explain_gaps(block, means),
        *_explain_rerun(block),
        *_explain_data(block),
        *(Notice("tuned", "table", f"{row.label}: {words}") for row in block.rows if (words := how_chosen(row))),
        *warnings_of(block.entries, metrics[0]),
    ]


def explain_flags(block: Block, metrics: list[Metric]) -> list[Notice]:
    """Those that come from streams."""
    cases: dict[str, list[str]] = defaultdict(list)
    for row in block.rows:
        found = [(entry, {flag for metric in metrics for flag in flags_of(entry, metric)}) for entry in row.entries]
        for flag in {flag for _, flags in found for flag in flags}:
            hit = [entry for entry, flags in found if flag in flags]
            if flag == "empty_groups":
                cases[flag] += [group for entry in hit for group in empty_groups(entry)]
            else:
                whole_row = len(hit) == len(row.entries) or flag == "derived"
                cases[flag].append(row.label if whole_row else f"{row.label} {_streams(hit)}")
    return [notice for flag in in_order(cases) for notice in flag_notices(flag, cases[flag])]


def _streams(entries: list[Entry]) -> str:
    parts = grouped(entries, lambda entry: entry.stream.corruption)
    seeds = {part: seeds_in_words([entry.stream.seed for entry in own], 4) for part, own in parts.items()}
    return "on " + listed((f"{part} ({words})" for part, words in seeds.items()), most=3)


def explain_best(rows: dict[Row, list[Mean]]) -> list[Notice]:
    labels = [row.label for row, means in rows.items() if any(SWEEP_ORACLE in mean.flags for mean in means)]
    return flag_notices(SWEEP_ORACLE, labels)


def _explain_gaps(block: Block, means: list[Mean]) -> Iterator[Notice]:
    entries = block.entries
    if any(mean.incomplete for mean in means):
        done = sum(entry.result is not None for entry in entries)
        cause = f"{done} of {len(entries)} streams have a result"
        cause = cause if done < len(entries) else "not every row was run on every part"
        text = f"Incomplete: {cause}. (k) marks a cell of k seeds."
        if any(mean.column.average for mean in means):
            text += " Avg. counts only the seeds that every column has."
        yield Notice("incomplete", "table", text)
    if any(mean.seeds and mean.mean is None for mean in means):
        cut = any(entry.stream.limit and len(entry.stream.visits) > 1 for entry in entries)
        text = f"n/a: {'beyond the limit, or ' if cut else ''}not defined for at least one of the seeds."
        yield Notice("undefined", "table", text)


def _explain_rerun(block: Block) -> Iterator[Notice]:
    if old := sum(entry.stream.id in entry.folder.outdated for entry in block.entries):
        text = f"Unfinished --rerun: {old} of {len(block.entries)} streams show their earlier result."
        yield Notice("unfinished_rerun", "table", text)


def _explain_data(block: Block) -> Iterator[Notice]:
    if len({row.conditions for row in block.rows}) > 1:
        text = "The best is marked only among rows with the same weights, data, order and length."
        yield Notice("other_conditions", "table", text)
    if len(editions := grouped(block.rows, lambda row: row.traits["data"])) > 1:
        sources = (f"data #{n} is {rows[0].entries[0].folder.plan.data.location}" for n, rows in editions.items())
        yield Notice("other_images", "dataset", f"The runs read different images: {'; '.join(sources)}.")
    if len(editions := grouped(block.rows, lambda row: row.traits.get("outlier_data"))) > 1:
        sources = (f"#{n} in {rows[0].entries[0].folder.path}" for n, rows in editions.items())
        yield Notice("other_outliers", "dataset", f"The runs met different outliers: {'; '.join(sources)}.")
    parts = [part for entry in block.entries for part in entry.stream.parts]
    if short := [part for part in parts if part.is_partial]:
        sizes = grouped(short, lambda part: f"{part.size:,} of the benchmark's {part.full_size:,} images")
        every = len(sizes) == 1 and len(short) == len(parts) and len({part.name for part in parts}) > 1
        cases = [f"{size} in {'every part' if every else listed(p.name for p in own)}" for size, own in sizes.items()]
        yield Notice("partial_data", "dataset", f"Partial data: {listed(cases, separator='; ')}.")


def warnings_of(entries: Iterable[Entry], metric: Metric) -> list[Notice]:
    """What the run warned of when it started, since a table's reader may never have seen that."""
    return [
        replace(notice, text=notice.warning)
        for folder, scenario in dict.fromkeys((entry.folder, entry.stream.scenario.label) for entry in entries)
        for notice in folder.plan.notices
        if notice.label in (None, scenario) and (notice.scope != "probe" or metric.name in PROBE_METRICS)
    ]


def how_chosen(row: Row) -> str:
    """Empty for a row that was not tuned. Folders that share a row may each have reached its settings another way."""
    streams = [entry.stream for entry in row.entries]
    return " ".join(dict.fromkeys(_sentences(s.method.chosen_by, s) for s in streams if s.method.chosen_by))


def _sentences(choice: Choice, stream: Stream) -> str:
    parts = ", ".join(choice.parts) if len(choice.parts) <= 5 else f"{len(choice.parts)} parts"
    severities = ", ".join(map(str, choice.severities))
    elsewhere = {  # The conditions of the tuning, where they are not this row's.
        f" of {choice.dataset}": choice.dataset != stream.dataset,
        f" at severity {severities}": bool(severities) and set(choice.severities) != {p.severity for p in stream.parts},
        f" with {choice.model}": choice.model != stream.model.label,
        f" in the scenario {choice.scenario}": choice.scenario != stream.scenario.label,
    }
    place = parts + "".join(words for words, differs in elsewhere.items() if differs)
    labels = "" if choice.criterion in WITH_LABELS else ", without labels"
    text = f"{_pairs(choice.settings)} chosen among {choice.among} by {_CRITERIA[choice.criterion]} on {place}{labels}."
    text += "".join(f" That is the {end} {key} tried." for key, end in choice.edges.items())
    now = {key: stream.method.settings.get(key) for key in choice.settings}
    changed = {key: value for key, value in now.items() if _shown(value) != _shown(choice.settings[key])}
    return f"{text} Changed afterwards to {_pairs(changed)}." if changed else text


def _pairs(settings: dict[str, Any]) -> str:
    return ", ".join(f"{key}={_shown(value)}" for key, value in settings.items())


def _shown(value: Any) -> Any:
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value
