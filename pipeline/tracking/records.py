"""What MLflow should hold for a run folder, as plain data."""

import re
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pipeline.digests import fingerprint
from pipeline.plan.plan import Plan
from pipeline.plan.stream import Stream
from pipeline.scoring.metrics import METRICS
from pipeline.scoring.statistics import over_seeds
from pipeline.store.outcomes import Failure, Result
from pipeline.tables.blocks import grouped
from pipeline.tables.headings import AVERAGE, told_apart
from pipeline.tables.results_file import TO_RERUN, as_text, flags, measures, provenance, row_setup, settings

T = TypeVar("T")

MAX_TEXT = 5000  # Older servers take no longer values.
# Only these values decide a summary's version, so that a new metric joins the run that is stored. Never add to them.
_VERSIONED = re.compile(r"seeds(_\w+)?|((top5_|balanced_|group_mean_|worst_group_)?accuracy|error|nll|ece)_(mean|std)")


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


def keyed_runs(plan: Plan) -> dict[str, Stream]:
    """A run for each label of each stream. The key of its first is the stream's id."""
    further = {f"{alias.id}-{fingerprint(alias.axes)}": alias for alias in plan.aliases}
    return {stream.id: stream for stream in plan.streams} | further


def stream_record(stream: Stream, outcome: Result | Failure, key: str | None = None, to_rerun: bool = False) -> Record:
    """A failure's version is "PARAMETERS" and a result's "PARAMETERS-TIME", so a result can reuse the failed run."""
    params, identity = _parameters(stream, settings(stream) | stream.axes)
    key, version, end = key or stream.id, fingerprint(identity), outcome.finished
    if isinstance(outcome, Failure):
        cause = {"error": outcome.error, "traceback": outcome.traceback[-MAX_TEXT:] or None}
        tags = _texts({"stream_id": stream.id, "state": "failed", **cause})
        return Record(key, version, stream.title, end, end, params, tags, failed=True)

    outcome = outcome if key == stream.id else outcome.uncounted()
    points = _final(measures(stream, outcome))
    for seen, accuracy, selected in outcome.scores.curve:
        if accuracy is not None:
            points.append(("online_accuracy", accuracy, seen))
        if selected is not None:
            points.append(("online_selected_percent", selected, seen))
    points += [("online_probe_accuracy", probe.accuracy, visit) for visit, probe in enumerate(outcome.scores.probes)]
    tags = _texts({"stream_id": stream.id, "state": "done", **flags(stream, outcome), **provenance(outcome)})
    if to_rerun:
        tags[TO_RERUN] = "true"
    return Record(key, f"{version}-{end!r}", stream.title, end - outcome.usage.seconds, end, params, tags, points)


def summary_records(
    streams: Sequence[Stream], results: Mapping[str, Result], to_rerun: Container[str] = ()
) -> Iterator[Record]:
    """Mean and standard deviation over seeds: for each cell of the tables, and for each row's average."""
    for row in grouped(streams, lambda stream: stream.row).values():
        cells = grouped(row, lambda stream: stream.corruption)
        for name, cell in cells.items():
            yield from _summaries(name if len(cell[0].parts) > 1 else told_apart(name), [cell], results, to_rerun)
        if len(cells) > 1:
            yield from _summaries(AVERAGE, list(cells.values()), results, to_rerun)


def tables_record(artifacts: Mapping[str, bytes], finished: float) -> Record:
    return Record("tables", fingerprint(sorted(artifacts)), "Tables and report", finished, finished)


def _summaries(
    name: str, cells: list[list[Stream]], results: Mapping[str, Result], to_rerun: Container[str]
) -> Iterator[Record]:
    """One record for each set of weights, since results from different weights are never averaged."""
    streams = [stream for cell in cells for stream in cell]
    done = {stream.id: results[stream.id] for stream in streams if stream.id in results}
    for weights in dict.fromkeys(result.usage.weights_digest for result in done.values()):
        scores = {key: result.scores for key, result in done.items() if result.usage.weights_digest == weights}
        parts = [{stream.seed: scores[stream.id] for stream in cell if stream.id in scores} for cell in cells]
        if not (seeds := over_seeds(*({seed: part[seed].collapsed for seed in part} for part in parts)).seeds):
            continue
        values: dict[str, float | None] = {"seeds": len(seeds), "seeds_planned": len({s.seed for s in streams})}
        values["seeds_collapsed"] = sum(map(bool, seeds.values()))
        numbers = [{s.seed: scores[s.id].numbers(s.scenario) for s in cell if s.id in scores} for cell in cells]
        for metric in dict.fromkeys([*METRICS, *(name for part in numbers for own in part.values() for name in own)]):
            found = over_seeds(*({seed: own.get(metric) for seed, own in part.items()} for part in numbers))
            if found.mean is not None:
                values |= {f"{metric}_mean": found.mean, f"{metric}_std": found.std}

        members = [stream for stream in streams if stream.id in scores and stream.seed in seeds]
        shown = members[0].model_copy(update={"corruption": name})
        # Take the settings of all members, because a limit may cut only some parts short.
        setup = {key: value for stream in members for key, value in settings(stream).items()}
        params, identity = _parameters(shown, setup | shown.axes | {"seed": None})
        partial, finished = any(s.partial_data for s in members), max(done[s.id].finished for s in members)
        tags = _texts({"weights_digest": weights, "partial_data": partial, "is_average": len(cells) > 1})
        if len(cells) > 1:  # A method's `only` can give its row fewer parts than the others have.
            tags |= _texts({"averaged": ", ".join(cell[0].corruption for cell in cells)})
        if any(scores[stream.id].constant_energy for stream in members):
            tags["constant_energy"] = "true"
        if any(row_setup(stream) != row_setup(members[0]) for stream in members):
            tags["mixed_settings"] = "true"
        if any(stream.id in to_rerun for stream in members):
            tags[TO_RERUN] = "true"
        key = fingerprint([identity, weights, sorted(cell[0].corruption for cell in cells)])
        version = fingerprint([{name: values[name] for name in filter(_VERSIONED.fullmatch, values)}, finished])
        yield Record(key, version, shown.cell_title, finished, finished, params, tags, _final(values))


def _parameters(stream: Stream, values: dict[str, Any]) -> tuple[dict[str, str], dict[str, str]]:
    """The parameters to show, and those that identify the run. These keep the hub's tag, so older runs are found."""
    shown, full = stream.model.shown_architecture, stream.model.architecture
    return _texts(values | {"model_architecture": shown}), _texts(values | {"model_architecture": full})


def _final(values: Mapping[str, float | None]) -> list[tuple[str, float, int]]:
    return [(key, value, 0) for key, value in _keyed(values).items()]


def _texts(values: Mapping[str, Any]) -> dict[str, str]:
    return {key: as_text(value)[:MAX_TEXT] for key, value in _keyed(values).items()}


def _keyed(values: Mapping[str, T | None]) -> dict[str, T]:
    """Leave out None, and replace what MLflow refuses in a key. A digest keeps equal keys apart."""
    keyed: dict[str, T] = {}
    for name, value in values.items():
        if value is not None:
            key = re.sub(r"[^\w.\- ]", "_", name)[:200]
            keyed[key if key == name or not (key in keyed or key in values) else f"{key}_{fingerprint(name)}"] = value
    return keyed
