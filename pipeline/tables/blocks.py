"""Sorting streams into blocks and rows. Only streams with the same setup share a row, and so an average."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

from pipeline.digests import fingerprint
from pipeline.notices import Notice
from pipeline.plan.plan import Data, Label
from pipeline.plan.selection import select
from pipeline.plan.stream import Stream, templates_in_words
from pipeline.scoring.metrics import METRICS
from pipeline.store.folder import RunFolder
from pipeline.store.outcomes import Failure, Result
from pipeline.tables.labels import Traits, bracketed, caveats, conditions, differences, strengths, texts, without
from pipeline.tables.protocols import in_heading, outlier_digests, outlier_settings

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True)
class Entry:
    """A planned stream, and what has become of it."""

    stream: Stream
    folder: RunFolder
    result: Result | None = None
    failure: Failure | None = None


@dataclass(eq=False)
class Row:
    """The streams that differ in nothing but their seed and their part."""

    traits: Traits
    entries: list[Entry]
    # What its label adds to the method's, each with the name of the setting that it states, if any.
    additions: list[tuple[str | None, str]] = field(default_factory=list)
    spread: str = ""  # With --columns, the setting that varies along it. Its labels leave that out.

    @cached_property
    def label(self) -> str:
        return str(self.label_of("method")) + self.suffix

    @property
    def suffix(self) -> str:
        return bracketed(words for name, words in self.additions if name != self.spread)

    def label_of(self, axis: str) -> Label:
        """That of its method, model or scenario. If any of its folders gives a `latex_label`, that serves."""
        places = dict.fromkeys((entry.folder, getattr(entry.stream, axis).label) for entry in self.entries)
        labels = (without(folder.plan.label(axis, text), self.spread) for folder, text in places)
        return max(labels, key=lambda label: bool(label.latex))

    def states(self, setting: str) -> bool:
        """Whether its label gives this setting's value."""
        return setting in self.label_of("method").settings or setting in dict(self.additions)

    @property
    def stream(self) -> Stream:
        """One of its streams, to read what they all share."""
        return self.entries[0].stream

    @cached_property
    def seeds(self) -> list[int]:
        return sorted({entry.stream.seed for entry in self.entries})

    @cached_property
    def settings(self) -> Traits:
        """Those of its method, scenario and model, with the defaults filled in: "method.lr" and so on."""
        method = self.stream.method
        added = {f"method.{key}": method.with_files(method.settings[key]) for key in method.added}
        found = {key: value for key, value in self.traits.items() if "." in key} | added
        return {key: value for key, value in found.items() if value is not None}

    @cached_property
    def conditions(self) -> str:
        """Equal for the rows that differ in their method alone, and so may be ranked against each other."""
        return fingerprint(conditions(self.traits))

    @property
    def partial_data(self) -> bool:
        return any(entry.stream.partial_data for entry in self.entries)

    @property
    def caveats(self) -> list[Notice]:
        of_model = dict.fromkeys(notice for entry in self.entries for notice in entry.stream.model.notices)
        templates = [Notice("templates", "model", templates_in_words(own))] if (own := self.stream.templates) else []
        return [*templates, *of_model, *caveats(self.traits, self.partial_data)]


@dataclass
class Block:
    """One dataset, model, scenario and severity. Under one label, other outliers or speeds are another scenario."""

    data: Data
    rows: list[Row]
    caveats: list[Notice]  # Those that hold for every row. The others are in the rows' labels.
    spread: str = ""  # With --columns, the setting that varies along a row. The heading leaves it out.

    @property
    def stream(self) -> Stream:
        return self.rows[0].stream

    @property
    def entries(self) -> list[Entry]:
        return [entry for row in self.rows for entry in row.entries]

    @property
    def probed(self) -> bool:
        return any(entry.stream.probe for entry in self.entries)

    @property
    def part_and_group_names(self) -> set[str]:
        return {part.name for entry in self.entries for part in entry.stream.parts}.union(self.data.groups)

    @property
    def heading(self) -> str:
        return " · ".join(map(str, self.heading_parts))

    @property
    def heading_parts(self) -> list[Label]:
        stream, row = self.stream, replace(self.rows[0], spread=self.spread)
        severity = [] if stream.severity is None or self.spread == "severity" else [f"severity {stream.severity}"]
        scenario = row.label_of("scenario")
        protocols = in_heading(stream.scenario, but={self.spread, *scenario.settings})
        rest = [Label(name=words) for words in (*severity, *protocols, *texts(self.caveats))]
        return [Label(name=stream.dataset), row.label_of("model"), scenario, *rest]


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Groups in the order of their first items."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def load_blocks(
    folders: Sequence[RunFolder], only: Sequence[str] = (), metrics: Collection[str] = METRICS
) -> list[Block]:
    """`metrics` are those that will be shown. Predictions are read only for a result that lacks one."""
    planned = [Entry(stream, folder) for folder in folders for stream in folder.plan.listed]
    chosen = {id(stream) for stream in select([entry.stream for entry in planned], only)}
    wanted = [entry for entry in planned if id(entry.stream) in chosen]
    copies = grouped(planned, lambda entry: entry.stream.id)
    outcomes = {name: _outcomes(copies[name], metrics) for name in dict.fromkeys(entry.stream.id for entry in wanted)}
    return [_block(entries, outcomes) for entries in grouped(wanted, lambda entry: _place(entry.stream)).values()]


def _place(stream: Stream) -> Hashable:
    scenario = stream.scenario
    return stream.dataset, stream.model.label, stream.severity, scenario.label, scenario.outliers, scenario.stream_speed


def _outcomes(copies: list[Entry], metrics: Collection[str]) -> dict[str | None, Entry]:
    """One stream's latest result, by the digest of the weights it used. Without a result, the only key is None."""
    copies = list({entry.folder.path: entry for entry in copies}.values())
    results = [(result, entry) for entry in copies if (result := entry.folder.result(entry.stream, metrics=metrics))]
    if results:
        results.sort(key=lambda pair: pair[0].finished)
        return {result.usage.weights_digest: replace(entry, result=result) for result, entry in results}
    failed = (replace(entry, failure=failure) for entry in copies if (failure := entry.folder.failure(entry.stream)))
    return {None: next(failed, copies[0])}


def part_digests(stream: Stream) -> dict[str, str]:
    return {str(part): part.digest for part in stream.parts}


def _editions(entries: list[Entry], digests: Callable[[Stream], dict[str, str]]) -> dict[RunFolder, int]:
    """Number the folders' data from 1. Two folders get the same number unless a part of one name differs in them."""
    editions: list[dict[str, str]] = []
    numbers = {}
    for folder, own in grouped(entries, lambda entry: entry.folder).items():
        parts = {name: digest for entry in own for name, digest in digests(entry.stream).items()}
        fitting = [known for known in editions if all(known.get(name, parts[name]) == parts[name] for name in parts)]
        if not fitting:
            editions.append(parts)
        edition = max(fitting, key=lambda known: len(known.keys() & parts.keys()), default=parts)
        edition.update(parts)
        numbers[folder] = editions.index(edition) + 1
    return numbers


def _block(entries: list[Entry], outcomes: dict[str, dict[str | None, Entry]]) -> Block:
    editions, outlier_editions = _editions(entries, part_digests), _editions(entries, outlier_digests)
    # A domain shorter than the grid's limit records no limit. It still belongs in the row of the longer domains.
    limits = {entry.folder: entry.stream.limit for entry in entries if entry.stream.limit}

    def traits(entry: Entry) -> Traits:
        stream = entry.stream
        names = [part.name for part in stream.parts] if len(stream.parts) > 1 else None
        limit = stream.limit or (limits.get(entry.folder) if stream.samples <= limits.get(entry.folder, 0) else None)
        found = {**stream.shown_setup, "limit": limit, "data": editions[entry.folder], "parts": names}
        if stream.scenario.outliers:
            found |= {**outlier_settings(stream), "outlier_data": outlier_editions[entry.folder]}
        found["strengths"] = strengths(entry.folder.plan.data)
        return {key: value for key, value in found.items() if value is not None}

    rows = []
    namesakes = grouped(entries, lambda entry: (entry.stream.method.label, fingerprint(traits(entry))))
    for alike in namesakes.values():
        unique = list({entry.stream.id: entry for entry in alike}.values())
        digests = dict.fromkeys(digest for entry in unique for digest in outcomes[entry.stream.id] if digest)
        for digest in digests or (None,):
            found = [(e, outcomes[e.stream.id]) for e in unique]
            own = [replace(known.get(digest) or known.get(None) or e, stream=e.stream) for e, known in found]
            rows.append(Row(traits(unique[0]), own))
    rows = [row for peers in grouped(_with_weights(rows), lambda row: row.conditions).values() for row in peers]
    each = [texts(row.caveats) for row in rows]
    shared = [caveat for caveat in rows[0].caveats if all(caveat.text in own for own in each)]
    return Block(entries[0].folder.plan.data, _told_apart(rows, shared), shared)


def _with_weights(rows: list[Row]) -> list[Row]:
    """Where one name stood for two sets of weights, their digests become a trait."""
    used = {row: next((e.result.usage.weights_digest for e in row.entries if e.result), None) for row in rows}
    peers = grouped(rows, lambda row: row.conditions).values()
    mixed = {row for own in peers if len({used[row] for row in own} - {None}) > 1 for row in own if used[row]}
    return [replace(row, traits=row.traits | {"weights_digest": used[row]}) if row in mixed else row for row in rows]


def _told_apart(rows: list[Row], shared: list[Notice]) -> list[Row]:
    """The rows, with what sets each apart added to its label."""
    namesakes, traits = grouped(rows, lambda row: row.stream.method.label), [row.traits for row in rows]

    def additions(row: Row) -> list[tuple[str | None, str]]:
        settings = differences(row.traits, traits, [other.traits for other in namesakes[row.stream.method.label]])
        return [*settings, *((None, words) for words in texts(row.caveats) if words not in texts(shared))]

    return [replace(row, additions=additions(row)) for row in rows]
