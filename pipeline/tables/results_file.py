"""results.parquet: a row for each label of each finished stream. MLflow gives the same values under the same names."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from pipeline.digests import fingerprint
from pipeline.errors import several
from pipeline.notices import Notice
from pipeline.plan.plan import Plan
from pipeline.plan.stream import Stream, Visit
from pipeline.scoring.forgetting import PROBE_METRICS, probe_metrics
from pipeline.scoring.metrics import METRICS
from pipeline.scoring.open_set import OPEN_SET
from pipeline.scoring.scores import MEAN
from pipeline.scoring.time_limit import TIME_LIMITED
from pipeline.store.folder import RunFolder
from pipeline.store.outcomes import Result
from pipeline.tables.blocks import grouped
from pipeline.tables.protocols import outlier_digests, outlier_settings

FLAGS = ("collapsed", "never_selected", "derived", "partial_data", "shared_device")
TO_RERUN = "to_rerun"  # It says how the folder stands, and is no fact of the stored result.


def results_frame(folder: RunFolder, results: Mapping[str, Result] | None = None) -> pa.Table:
    """The plan's finished streams, under each of their labels. `results`, by stream id, saves reading them."""
    if results is None:
        results = {stream.id: result for stream in folder.plan.streams if (result := folder.result(stream))}
    found = [(stream, results[stream.id]) for stream in folder.plan.listed if stream.id in results]
    return _frame([folder.plan], list(_rows(folder, found)))


def merged_frame(folders: Sequence[RunFolder], notify: Callable[[Notice], None]) -> pa.Table:
    """As in tables, a stream that several folders ran with the same weights counts once a label, by its last result."""
    found = [(s, result, folder) for folder in folders for s in folder.plan.listed if (result := folder.result(s))]
    rows = []
    meanings: dict[tuple[Any, ...], set[str]] = defaultdict(set)
    for (_, weights), copies in grouped(found, lambda copy: (copy[0].id, copy[1].usage.weights_digest)).items():
        _, result, folder = max(copies, key=lambda copy: copy[1].finished)
        labels = grouped((stream for stream, *_ in copies), lambda stream: (stream.row, stream.scenario.outliers))
        labelled = [same[0] for same in labels.values()]
        rows += [row | {"folder": str(folder.path)} for row in _rows(folder, ((s, result) for s in labelled))]
        for stream in labelled:
            row = stream.method.label, *stream.row
            meanings[row].add(fingerprint([row_setup(stream), weights]))
            meanings[*row, stream.corruption].add(fingerprint([stream.limit, [part.digest for part in stream.parts]]))
            for name, digest in outlier_digests(stream).items():
                meanings[*row, "outliers", name].add(digest)
    if mixed := dict.fromkeys(place[0] for place, own in meanings.items() if len(own) > 1):
        text = (
            f"The rows of {several(mixed)} differ in their settings, weights or images, so do not average them by "
            "label alone. `deyo table` on these folders shows what differs."
        )
        notify(Notice("mixed_rows", "table", text))
    return _frame([folder.plan for folder in folders], rows)


def row_setup(stream: Stream) -> dict[str, Any]:
    """What all streams of an average must share. A limit is not in it, since it may cut only some parts short."""
    return {key: value for key, value in stream.setup.items() if key != "limit"} | outlier_settings(stream)


def _rows(folder: RunFolder, found: Iterable[tuple[Stream, Result]]) -> Iterator[dict[str, Any]]:
    seen = set()
    for stream, stored in found:
        result = stored.uncounted() if stream.id in seen else stored
        seen.add(stream.id)
        facts = {**measures(stream, result), **flags(stream, result), **provenance(result)}
        facts[TO_RERUN] = folder.is_outdated(result)
        yield {"stream_id": stream.id, **settings(stream), **stream.axes, **facts}


def _frame(plans: list[Plan], rows: list[dict[str, Any]]) -> pa.Table:
    columns = _columns(plans)
    # The plan does not know what the methods record, nor the workers' versions and hardware.
    unplanned = dict.fromkeys(name for row in rows for name in row if name not in columns)
    columns |= {name: pa.float64() for name in unplanned if name.startswith(MEAN)}
    columns |= {name: pa.string() for name in unplanned if name not in columns}
    return pa.table({name: _array([row.get(name) for row in rows], kind) for name, kind in columns.items()})


def settings(stream: Stream) -> dict[str, Any]:
    """The stream's setup, under names that SQL and `DataFrame.query` take without quotes: `method_lr`."""
    added = {f"method.{key}": stream.method.settings[key] for key in stream.method.added}  # Also at their defaults.
    every = stream.setup | added | outlier_settings(stream)
    return {key.replace(".", "_"): value for key, value in every.items() if value is not None}


def measures(stream: Stream, result: Result) -> dict[str, float | None]:
    scores, usage = result.scores, result.usage
    breakdowns = scores.breakdowns(stream.scenario).items()
    return {
        **(scores.recorded or {}),
        **{name: scores.metrics.get(name) for name in METRICS},
        **{name: figures.whole for name, figures in breakdowns},
        **{f"corruption_{name}_{part}": value for name, figures in breakdowns for part, value in figures.parts.items()},
        **{f"group_accuracy_{name}": value for name, value in scores.group_accuracy.items()},
        **{f"corruption_accuracy_{name}": value for name, value in scores.corruption_accuracy.items()},
        **{f"severity_accuracy_{severity}": value for severity, value in scores.severity_accuracy.items()},
        **{
            _visit_column(Visit(part, number)): value
            for part, values in (scores.visit_accuracy or {}).items()
            for number, value in enumerate(values, 1)
        },
        **probe_metrics(scores.probes),
        **{f"probe_accuracy_visit_{visit}": probe.accuracy for visit, probe in enumerate(scores.probes) if visit},
        "samples": result.samples,
        "selected_percent": result.selected_percent,
        "seconds": usage.seconds,
        "seconds_per_image": result.seconds_per_image,
        "passes_per_image": result.passes_per_image,
        "forward_images": usage.forward_images,
        "backward_images": usage.backward_images,
        **_text_costs(result),
        "peak_memory_mb": usage.peak_memory_mb,
    }


def _text_costs(result: Result) -> dict[str, float]:
    if (rate := result.text_passes_per_image) is None:
        return {}
    return {"text_passes_per_image": rate, **result.usage.model_dump(include={"forward_texts", "backward_texts"})}


def flags(stream: Stream, result: Result) -> dict[str, bool]:
    values = result.scores.collapsed, result.never_selected, result.derived, stream.partial_data
    of_outliers = {"constant_energy": result.scores.constant_energy} if stream.scenario.outliers else {}
    return dict(zip(FLAGS, (*values, result.usage.shared_device), strict=True)) | of_outliers


def provenance(result: Result) -> dict[str, str | int]:
    usage = result.usage
    versions = {f"environment_{name}": value for name, value in usage.environment.items()}
    return {"threads": usage.threads, "weights_digest": usage.weights_digest, **versions}


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True, ensure_ascii=False)


def _visit_column(visit: Visit) -> str:
    return f"visit_accuracy_{visit.part}_{visit.number}"


def _columns(plans: list[Plan]) -> dict[str, pa.DataType]:
    """Names and types come from the whole plan, so that they do not change as streams finish."""
    streams = [stream for plan in plans for stream in plan.streams]
    values: dict[str, list[Any]] = {"limit": [], "subset": [], "precision": []}
    for stream in streams:
        for name, value in settings(stream).items():
            values.setdefault(name, []).append(value)
    setup = {name: _type_of(found) for name, found in values.items()}
    joined = [stream for stream in streams if stream.scenario.spans_parts or len(stream.parts) > 1]
    by_corruption = {
        "accuracy": joined,
        **{name: [stream for stream in joined if stream.scenario.outliers] for name in OPEN_SET},
        **{name: [stream for stream in joined if stream.scenario.stream_speed] for name in TIME_LIMITED},
    }
    severities = [part.severity for s in streams if s.scenario.spans_severities for part in s.parts]
    visits = [visit for s in streams if (again := s.revisited) for visit in s.visits if visit.part in again]
    probed = max((stream.visit_count for stream in streams if stream.probe), default=0)
    text, whole, real = pa.string(), pa.int64(), pa.float64()
    text_costs = {"text_passes_per_image": real, "forward_texts": whole, "backward_texts": whole}
    return {
        **dict.fromkeys(["stream_id", "dataset", "model", "method", "scenario", "corruption"], text),
        **dict.fromkeys(["severity", "seed", "samples"], whole),
        **dict.fromkeys(["accuracy", "seconds", *METRICS, *OPEN_SET, *TIME_LIMITED], real),
        **{f"group_accuracy_{name}": real for plan in plans for name in plan.data.groups},
        **{f"corruption_{name}_{p.name}": real for name, own in by_corruption.items() for s in own for p in s.parts},
        **{f"severity_accuracy_{severity}": real for severity in severities},
        **{_visit_column(visit): real for visit in visits},
        **dict.fromkeys(PROBE_METRICS if probed else (), real),
        **{f"probe_accuracy_visit_{visit + 1}": real for visit in range(probed)},
        "selected_percent": real,
        **dict.fromkeys([*FLAGS, TO_RERUN], pa.bool_()),
        **({"constant_energy": pa.bool_()} if any(stream.scenario.outliers for stream in streams) else {}),
        "limit": whole,
        "subset": setup["subset"],
        "precision": text,
        **dict.fromkeys(["seconds_per_image", "passes_per_image", "peak_memory_mb"], real),
        **dict.fromkeys(["forward_images", "backward_images", "threads"], whole),
        **(text_costs if any(stream.model.class_names for stream in streams) else {}),
        "weights_digest": text,
        **{name: setup[name] for name in sorted(setup.keys() - {"limit", "subset", "precision"})},
    }


def _type_of(values: Sequence[Any]) -> pa.DataType:
    """The narrowest type that holds every value exactly. Lists, mappings and mixtures become text."""
    kinds = {type(value) for value in values}
    largest = max((abs(value) for value in values if type(value) is int), default=0)
    if kinds == {bool}:
        return pa.bool_()
    if kinds <= {int} and largest < 2**63:
        return pa.int64()
    if kinds <= {int, float} and largest <= 2**53:
        return pa.float64()
    return pa.string()


def _array(values: list[Any], kind: pa.DataType) -> pa.Array:
    return pa.array([as_text(value) if kind == pa.string() and value is not None else value for value in values], kind)
