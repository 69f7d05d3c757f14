"""What MLflow should hold for a run folder, as plain data."""

import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pipeline.digests import fingerprint
from pipeline.plan.stream import Stream
from pipeline.scoring.metrics import METRICS
from pipeline.store.outcomes import Failure, Result
from pipeline.tables.frame import as_text, flags, measures, provenance, settings

T = TypeVar("T")

MAX_TEXT = 5000  # Older servers take no longer values.


@dataclass(frozen=True)
class Record:
    """One MLflow run. Its parameters and metrics can never be changed, so `version` must change when they do."""

    key: str  # What it is about: a stream, a group of streams, or the tables.
    version: str
    name: str
    started: float
    finished: float
    params: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    points: list[tuple[str, float, int]] = field(default_factory=list)  # Metric, value, step.
    failed: bool = False


def stream_record(stream: Stream, outcome: Result | Failure) -> Record:
    """The version is "PARAMETERS" for a failure and "PARAMETERS-TIME" for a result, which takes over that run."""
    params, identity = _parameters(stream, settings(stream) | stream.axes)
    version, end = fingerprint(identity), outcome.finished
    if isinstance(outcome, Failure):
        cause = {"error": outcome.error, "traceback": outcome.traceback[-MAX_TEXT:] or None}
        tags = _texts({"stream_id": stream.id, "state": "failed", **cause})
        return Record(stream.id, version, stream.title, end, end, params, tags, failed=True)

    points = _final(measures(outcome))
    for seen, accuracy, selected in outcome.scores.curve:
        points.append(("online_accuracy", accuracy, seen))
        if selected is not None:
            points.append(("online_selected_percent", selected, seen))
    tags = _texts({"stream_id": stream.id, "state": "done", **flags(stream, outcome), **provenance(outcome)})
    return Record(stream.id, f"{version}-{end!r}", stream.title, end - outcome.usage.seconds, end, params, tags, points)


def summary_records(streams: Sequence[Stream], results: Mapping[str, Result]) -> Iterator[Record]:
    """Mean and standard deviation over seeds: for each cell of the tables, and for each row's average."""
    rows: dict[tuple[Any, ...], list[Stream]] = defaultdict(list)
    for stream in streams:
        rows[tuple(value for axis, value in stream.axes.items() if axis not in ("corruption", "seed"))].append(stream)
    for row in rows.values():
        corruptions = list(dict.fromkeys(stream.corruption for stream in row))
        for corruption in corruptions:
            yield from _over_seeds([stream for stream in row if stream.corruption == corruption], results)
        if len(corruptions) > 1:
            yield from _over_seeds(row, results)


def tables_record(artifacts: Mapping[str, bytes], finished: float) -> Record:
    return Record("tables", fingerprint(sorted(artifacts)), "Tables and report", finished, finished)


def _over_seeds(streams: list[Stream], results: Mapping[str, Result]) -> Iterator[Record]:
    """Average over corruptions within a seed first. A seed that lacks one is left out, and weights are never mixed."""
    corruptions = {stream.corruption for stream in streams}
    by_weights: dict[str, dict[int, list[Stream]]] = defaultdict(lambda: defaultdict(list))
    for stream in streams:
        if result := results.get(stream.id):
            by_weights[result.usage.weights_digest][stream.seed].append(stream)

    for weights, by_seed in by_weights.items():
        seeds = [group for group in by_seed.values() if {stream.corruption for stream in group} == corruptions]
        if not (members := [stream for group in seeds for stream in group]):
            continue
        values: dict[str, float | None] = {"seeds": len(seeds), "seeds_planned": len({s.seed for s in streams})}
        values["seeds_collapsed"] = sum(any(results[s.id].scores.collapsed for s in group) for group in seeds)
        for metric in METRICS:
            known = {s.id: value for s in members if (value := results[s.id].scores.metrics.get(metric)) is not None}
            if len(known) == len(members):
                means = [statistics.fmean(known[stream.id] for stream in group) for group in seeds]
                values[f"{metric}_mean"] = statistics.fmean(means)
                values[f"{metric}_std"] = statistics.stdev(means) if len(means) > 1 else None

        # Settings are equal within a row, but a limit may cut only some of its parts short, and must still show.
        part = "average" if len(corruptions) > 1 else members[0].corruption
        if corruptions == {"average"}:  # Users' searches for "average" mean the real one.
            part = "average (domain)"
        shown = members[0].model_copy(update={"corruption": part})
        setup = {name: value for stream in members for name, value in settings(stream).items()}
        params, identity = _parameters(shown, setup | shown.axes | {"seed": None})
        tags = _texts({"weights_digest": weights, "partial_data": any(stream.partial_data for stream in members)})
        tags |= _texts({"is_average": len(corruptions) > 1})
        finished = max(results[stream.id].finished for stream in members)
        key, version = fingerprint([identity, weights, sorted(corruptions)]), fingerprint([values, finished])
        yield Record(key, version, shown.title.rpartition(" / ")[0], finished, finished, params, tags, _final(values))


def _parameters(stream: Stream, values: dict[str, Any]) -> tuple[dict[str, str], dict[str, str]]:
    """The parameters to show, and those that identify the run. These keep the hub's tag, so older runs are found."""
    shown, full = stream.model.shown_architecture, stream.model.architecture
    return _texts(values | {"model_architecture": shown}), _texts(values | {"model_architecture": full})


def _final(values: Mapping[str, float | None]) -> list[tuple[str, float, int]]:
    return [(key, value, 0) for key, value in _keyed(values).items()]


def _texts(values: Mapping[str, Any]) -> dict[str, str]:
    return {key: as_text(value)[:MAX_TEXT] for key, value in _keyed(values).items()}


def _keyed(values: Mapping[str, T | None]) -> dict[str, T]:
    """Leave out None, and replace what MLflow refuses in a key. Names that differ only there stay apart."""
    keyed: dict[str, T] = {}
    for name, value in values.items():
        if value is not None:
            key = re.sub(r"[^\w.\- ]", "_", name)[:200]
            keyed[key if key == name or not (key in keyed or key in values) else f"{key}_{fingerprint(name)}"] = value
    return keyed
