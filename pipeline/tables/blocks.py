"""Sorting streams into blocks and rows. Only streams with the same setup share a row, and so an average."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import TypeVar

from pipeline.digests import fingerprint
from pipeline.plan.resolved import Data
from pipeline.plan.selection import select
from pipeline.plan.stream import Stream
from pipeline.scoring.metrics import METRICS
from pipeline.store.folder import RunFolder
from pipeline.store.outcomes import Failure, Result
from pipeline.tables.traits import Traits, caveats, conditions, differences, strengths, without_setting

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

    label: str
    traits: Traits
    entries: list[Entry]

    @property
    def stream(self) -> Stream:
        """One of its streams, to read what they all share."""
        return self.entries[0].stream

    @property
    def seeds(self) -> list[int]:
        return sorted({entry.stream.seed for entry in self.entries})

    @cached_property
    def settings(self) -> Traits:
        """Those of its method, scenario and model, with the defaults filled in: "method.lr" and so on."""
        method = self.stream.method
        added = {f"method.{key}": method.with_files(method.settings[key]) for key in method.added}
        found = {key: value for key, value in self.traits.items() if "." in key} | added
        return {key: value for key, value in found.items() if value is not None}

    @property
    def conditions(self) -> str:
        """Equal for the rows that differ in their method alone, and so may be ranked against each other."""
        return fingerprint(conditions(self.traits))

    @property
    def caveats(self) -> list[str]:
        notes = dict.fromkeys(notice.text for entry in self.entries for notice in entry.stream.model.notices)
        return [*notes, *caveats(self.traits, any(entry.stream.partial_data for entry in self.entries))]


@dataclass
class Block:
    """One dataset, model, scenario and severity."""

    data: Data
    rows: list[Row]
    caveats: list[str]  # Those that hold for every row. The others are in the rows' labels.
    spread: str = ""  # With --columns, the setting that varies along a row. The heading leaves it out.

    @property
    def stream(self) -> Stream:
        return self.rows[0].stream

    @property
    def entries(self) -> list[Entry]:
        return [entry for row in self.rows for entry in row.entries]

    @property
    def heading(self) -> str:
        return " · ".join(self.heading_parts)

    @property
    def heading_parts(self) -> list[str]:
        stream = self.stream
        labels = [without_setting(entry.label, self.spread) for entry in (stream.model, stream.scenario)]
        severity = [] if stream.severity is None or self.spread == "severity" else [f"severity {stream.severity}"]
        return [stream.dataset, *labels, *severity, *self.caveats]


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
    places = grouped(wanted, lambda e: itemgetter("dataset", "model", "scenario", "severity")(e.stream.axes))
    return [_block(entries, outcomes) for entries in places.values()]


def _outcomes(copies: list[Entry], metrics: Collection[str]) -> dict[str | None, Entry]:
    """One stream's latest result, by the digest of the weights it used. Without a result, the only key is None."""
    copies = list({entry.folder.path: entry for entry in copies}.values())
    results = [(result, entry) for entry in copies if (result := entry.folder.result(entry.stream, metrics=metrics))]
    if results:
        results.sort(key=lambda pair: pair[0].finished)
        return {result.usage.weights_digest: replace(entry, result=result) for result, entry in results}
    failed = (replace(entry, failure=failure) for entry in copies if (failure := entry.folder.failure(entry.stream)))
    return {None: next(failed, copies[0])}


def _editions(entries: list[Entry]) -> dict[RunFolder, int]:
    """Number the folders' data from 1. Two folders get the same number unless a part of one name differs in them."""
    editions: list[dict[str, str]] = []
    numbers = {}
    for folder, own in grouped(entries, lambda entry: entry.folder).items():
        parts = {str(part): part.digest for entry in own for part in entry.stream.parts}
        fitting = [known for known in editions if all(known.get(name, parts[name]) == parts[name] for name in parts)]
        if not fitting:
            editions.append(parts)
        edition = max(fitting, key=lambda known: len(known.keys() & parts.keys()), default=parts)
        edition.update(parts)
        numbers[folder] = editions.index(edition) + 1
    return numbers


def _block(entries: list[Entry], outcomes: dict[str, dict[str | None, Entry]]) -> Block:
    editions = _editions(entries)
    # A domain shorter than the grid's limit records no limit. It still belongs in the row of the longer domains.
    limits = {entry.folder: entry.stream.limit for entry in entries if entry.stream.limit}

    def traits(entry: Entry) -> Traits:
        stream = entry.stream
        names = [part.name for part in stream.parts] if len(stream.parts) > 1 else None
        limit = stream.limit or (limits.get(entry.folder) if stream.samples <= limits.get(entry.folder, 0) else None)
        found = {**stream.shown_setup, "limit": limit, "data": editions[entry.folder], "parts": names}
        found["strengths"] = strengths(entry.folder.plan.data)
        return {key: value for key, value in found.items() if value is not None}

    rows = []
    namesakes = grouped(entries, lambda entry: (entry.stream.method.label, fingerprint(traits(entry))))
    for (label, _), alike in namesakes.items():
        unique = list({entry.stream.id: entry for entry in alike}.values())
        digests = dict.fromkeys(digest for entry in unique for digest in outcomes[entry.stream.id] if digest)
        for digest in digests or (None,):
            found = [(e, outcomes[e.stream.id]) for e in unique]
            own = [replace(known.get(digest) or known.get(None) or e, stream=e.stream) for e, known in found]
            rows.append(Row(label, traits(unique[0]), own))
    _note_weights(rows)
    rows = [row for peers in grouped(rows, lambda row: row.conditions).values() for row in peers]
    return Block(entries[0].folder.plan.data, rows, _label(rows))


def _note_weights(rows: list[Row]) -> None:
    """Where one name stood for two sets of weights, their digests tell the rows apart."""
    for peers in grouped(rows, lambda row: row.conditions).values():
        used = [next((e.result.usage.weights_digest for e in row.entries if e.result), None) for row in peers]
        if len(set(used) - {None}) > 1:
            for row, digest in zip(peers, used, strict=True):
                row.traits |= {"weights_digest": digest} if digest else {}


def _label(rows: list[Row]) -> list[str]:
    """Add to each row's label what sets it apart, and return the caveats that all rows share."""
    own = [row.caveats for row in rows]
    shared = [caveat for caveat in own[0] if all(caveat in others for others in own)]
    namesakes = grouped(rows, lambda row: row.label)
    for row, marks in zip(rows, own, strict=True):
        words = differences(row.traits, [r.traits for r in rows], [r.traits for r in namesakes[row.label]])
        if words := words + [caveat for caveat in marks if caveat not in shared]:
            row.label = f"{row.label} ({', '.join(words)})"
    return shared
