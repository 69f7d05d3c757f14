"""Real run folders from made-up predictions, for testing what reads them.

folder = make_run(tmp_path, make_grid(methods=["source", "deyo"]), accuracy=lambda stream: 50 + stream.seed % 3)
"""

import itertools
import re
import time
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import special

from pipeline.data.manifest import Part
from pipeline.data.preprocessing import Preprocessing
from pipeline.digests import fingerprint, sha256
from pipeline.files import write_atomically
from pipeline.plan.plan import Data, Label, Plan
from pipeline.plan.scenarios import SCENARIOS
from pipeline.plan.stream import Method, Model, Stream
from pipeline.scoring.predictions import per_image
from pipeline.scoring.scores import score
from pipeline.store.folder import RunFolder
from pipeline.store.outcomes import Failure, Result, Usage

SEEDS = (2023, 2024, 2025)
SETTINGS = {
    "tent": {"lr": 0.001, "layers": "lower"},
    "deyo": {"lr": 0.001, "layers": "lower", "entropy_threshold": 0.5, "plpd_threshold": 0.2, "plpd_filter": True},
}


def make_method(name, label=None, *, departures=(), calibrated=True, **settings):
    settings = SETTINGS.get(name, {}) | settings
    fields = {"settings": settings, "departures": departures, "calibrated": calibrated}
    fields |= dict.fromkeys(["uses_order", "uses_seed"], name != "source")
    return Method(label=label or name, name=name, revision=1, **fields)


def make_model(name, **fields):
    preprocessing = Preprocessing(28, 1.0, "bilinear", mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5))
    defaults = {"label": name, "architecture": name, "preprocessing": preprocessing, "weights": fingerprint(name)}
    return Model(name=name, **defaults | fields)


def make_scenario(name, **fields):
    return SCENARIOS[name](**{"label": name} | fields)


def make_stream(
    method="deyo",
    corruption="noise",
    seed=2023,
    model="cnn",
    scenario="mild",
    *,
    severity=5,
    samples=200,
    full_size=None,
    dataset="digits",
    outlier_images="",
    **fields,
):
    """Axes are names or `make_*` objects. A tuple of corruptions is one stream over all. `fields` are `Stream`'s.

    `samples` counts the known images. `outlier_images` tells outlier datasets of one name apart.
    """
    names = [corruption] if isinstance(corruption, str) else corruption
    sizes = {"size": samples // len(names), "full_size": full_size, "training": False}
    parts = [Part(name=name, severity=severity, digest=fingerprint([dataset, name]), **sizes) for name in names]
    scenario = make_scenario(scenario) if isinstance(scenario, str) else scenario
    if outliers := scenario.outliers:
        pool = Part(name="clean", severity=None, digest=fingerprint([outliers.dataset, outlier_images]), **sizes)
        samples, fields = samples + outliers.count(samples), {"outlier_parts": [pool] * len(parts), **fields}
    return Stream(
        dataset=dataset,
        model=make_model(model) if isinstance(model, str) else model,
        method=make_method(method) if isinstance(method, str) else method,
        scenario=scenario,
        corruption=corruption if isinstance(corruption, str) else "all",
        severity=severity,
        seed=seed,
        parts=parts,
        samples=samples,
        **fields,
    ).identified()


def make_grid(
    methods=("source", "deyo"), corruptions=("noise", "blur"), seeds=SEEDS, models=("cnn",), scenarios=("mild",), **rest
):
    return [
        make_stream(method, corruption, seed, model, scenario, **rest)
        for model, scenario, method, corruption, seed in itertools.product(
            models, scenarios, methods, corruptions, seeds
        )
    ]


def make_predictions(stream, accuracy=50.0, classes=10, groups=(), *, nan=0, collapse=False, selects=None):
    """Rows that score exactly `accuracy`: a percentage, or one for each of the equally large groups or parts.

    The last `nan` rows had logits that were not finite. With `collapse` the right answers all come first, and the
    wrong ones name one class. `selects` adds plpd, confident and selected; by default DeYO has them.
    """
    count, random = stream.samples, np.random.default_rng(int(stream.id, 16))
    position = np.arange(count)
    group, part = position % max(len(groups), 1), position * len(stream.parts) // count
    cell = np.zeros(count, int) if np.isscalar(accuracy) else group if groups else part
    correct = np.zeros(count, bool)
    for index, percent in enumerate(np.atleast_1d(accuracy)):
        right = percent * (cell == index).sum() / 100
        assert abs(right - round(right)) < 1e-6, f"{(cell == index).sum()} images cannot score exactly {percent}"
        rows = np.flatnonzero((cell == index) & (position < count - nan))
        assert round(right) <= len(rows), f"with {nan} NaN rows, {percent} is out of reach"
        correct[(rows if collapse else random.permutation(rows))[: round(right)]] = True

    label = random.integers(classes, size=count)
    wrong = (label == 0) if collapse else (label + random.integers(1, classes, size=count)) % classes
    finite = position < count - nan
    confidence = 1 / classes + (1 - 1 / classes) * random.beta(np.where(correct, 4, 2), 2)
    other = (1 - confidence) / (classes - 1)
    entropy = -confidence * np.log(confidence) - (1 - confidence) * np.log(other)
    values = {"confidence": confidence, "entropy": entropy, "nll": -np.log(np.where(correct, confidence, other))}
    columns = {
        "position": position,
        "key": pa.array(position - np.searchsorted(part, part)).cast(pa.string()),
        "label": label,
        "prediction": np.where(finite, np.where(correct, label, wrong), -1),
        **{name: np.where(finite, value, np.nan).astype(np.float32) for name, value in values.items()},
        "top5": finite & (correct | (random.random(count) < 0.5)),
    }
    if groups:
        columns["group"] = group
    if len(stream.parts) > 1:
        columns["corruption"] = pa.array([each.name for each in stream.parts]).take(part)
    if stream.method.name == "deyo" if selects is None else selects:
        settings = SETTINGS["deyo"] | stream.method.settings
        confident = finite & (entropy < settings["entropy_threshold"] * np.log(classes))
        plpd = np.where(confident, confidence - random.beta(2, np.where(correct, 4, 2)), np.nan).astype(np.float32)
        columns |= {"plpd": plpd, "selected": plpd > settings["plpd_threshold"], "confident": confident}
    return pa.table(columns)


def predictions_from_logits(stream, classes=10, groups=(), *, skill=2.0, log_probabilities=False, misses=2):
    """Rows for any scenario, from random logits. A known image's own logit lies `skill` higher, more so late on.

    With a time limit, a method that learns misses this many batches after each one that it is served.
    """
    scenario, random = stream.scenario, np.random.default_rng(int(stream.id, 16))
    stages = scenario.stages(len(stream.parts))
    sizes = [stream.parts[own.part].size for own in stages]
    stage, key = np.repeat(np.arange(len(sizes)), sizes), np.concatenate([np.arange(size) for size in sizes])
    if not scenario.parts_in_turn:
        stage, key = stage[order := random.permutation(len(key))], key[order]
    outlier = np.zeros(len(key), bool)
    if scenario.outliers:
        latest, drawn = scenario.outliers.mixed_into(np.zeros_like(key), [stream.outlier_parts[0].size], stream.seed)
        stage, outlier = stage[latest], drawn >= 0
        key = np.where(outlier, drawn, key[latest])
    position, label = np.arange(len(key)), np.where(outlier, -1, key % classes)
    logits = random.normal(size=(len(key), classes))
    logits[position, label] += ~outlier * skill * (1 + stage / len(stages))
    logits = special.log_softmax(logits, axis=1) if log_probabilities else logits
    columns = {"position": position, "key": key.astype(str), "label": label}
    columns |= per_image(logits.astype(np.float32), label, energy=bool(scenario.outliers))
    parts = [stream.parts[own.part] for own in stages]
    if groups:
        columns["group"] = np.where(outlier, -1, key % len(groups))
    if scenario.spans_parts:
        columns["corruption"] = np.array([part.name for part in parts])[stage]
    if scenario.marks_visits:
        columns["visit"] = np.array([own.visit for own in stages])[stage]
        columns["severity"] = np.array([part.severity for part in parts])[stage]
    if scenario.outliers:
        columns["outlier"] = outlier
    missed = np.zeros(len(key), bool)
    if scenario.stream_speed:
        period = 1 + misses * ("lr" in stream.method.settings)
        columns["missed"] = missed = position // scenario.batch_size % period > 0
    if stream.method.name == "deyo":
        plpd = (columns["confidence"] - random.random(len(key)) / 4).astype(np.float32)
        columns |= {"plpd": pa.array(plpd, mask=missed), "selected": pa.array(plpd > 0.2, mask=missed)}
    return pa.table(columns).slice(0, stream.limit)


def make_labels(streams):
    """A label that is written as "tent (lr=0.1)" stands for one that a sweep gave."""
    labels = {"method": {}, "model": {}, "scenario": {}}
    for axis, text in {(axis, stream.axes[axis]) for stream in streams for axis in labels}:
        if swept := re.fullmatch(r"(.*?) \(([\w.]+=.*)\)", text):
            settings = dict(pair.split("=", 1) for pair in re.split(r", (?=[\w.]+=)", swept[2]))
            labels[axis][text] = Label(name=swept[1], settings=settings, swept=True)
    return labels


def make_folder(path, streams, *, name="synthetic", classes=10, groups=(), kind="image-folder", **fields):
    """A folder with a plan and no results; a second call changes its plan. `fields` are `Plan`'s."""
    folder = RunFolder(path)
    run_id = folder.plan.run_id if folder.plan_file.exists() else uuid.uuid4().hex[:12]
    data = Data(location="shards", name=streams[0].dataset, kind=kind, classes=classes, groups=groups)
    defaults = {"run_id": run_id, "grid": {"name": name}, "environment": {"python": "3.11"}}
    names = [stream.scenario.outliers.dataset for stream in streams if stream.scenario.outliers]
    defaults["outlier_data"] = {name: Data(location=name, name=name, kind="unlabelled", classes=0) for name in names}
    defaults["labels"] = make_labels([*streams, *fields.get("aliases", ())])
    folder.save_plan(Plan(name=name, data=data, streams=streams, **defaults | fields))
    return folder


def finish(folder, stream, accuracy=50.0, *, predictions=None, derived=False, usage=None, **options):
    """Store a result, of `predictions` or else of made-up ones with `options`. `usage` overrides `Usage` fields."""
    classes, groups = folder.plan.data.classes, folder.plan.data.groups
    if predictions is None and (stream.scenario.outliers or stream.scenario.stream_speed):
        predictions = predictions_from_logits(stream, classes, groups, **options)
    elif predictions is None:
        predictions = make_predictions(stream, accuracy, classes, groups, **options)
    sink = pa.BufferOutputStream()
    pq.write_table(predictions, sink, write_page_checksum=True)
    data, count = sink.getvalue().to_pybytes(), predictions.num_rows
    learns = "lr" in stream.method.settings
    cost = {"seconds": count * (0.003 if learns else 0.001), "forward_images": count, "backward_images": count * learns}
    worker = {"threads": 1, "weights_digest": stream.model.weights, "environment": {"torch": "2.6", "device": "cpu"}}
    result = Result(
        stream_id=stream.id,
        samples=count,
        scores=score(predictions, classes, groups, scenario=stream.scenario),
        usage=Usage(**({} if derived else cost) | worker | {"peak_memory_mb": 300.0} | (usage or {})),
        derived=derived,
        seconds_per_image=cost["seconds"] / count,
        passes_per_image=1 + learns,
        finished=time.time(),
        predictions_bytes=len(data),
        predictions_digest=sha256(data),
    )
    folder.clear_failure(stream)
    write_atomically(folder.predictions_file(stream), data)
    folder.save_result(stream, result)
    return result


def fail(folder, stream, error="RuntimeError: out of memory"):
    traceback = f'Traceback (most recent call last):\n  File "ours.py", line 7, in step\n{error}'
    folder.save_failure(stream, Failure(stream_id=stream.id, error=error, traceback=traceback, finished=time.time()))


def make_run(path, streams, accuracy=50.0, *, missing=(), failed=(), **plan):
    """A folder whose streams have ended. `accuracy` may be a function of the stream. `plan` is for `make_folder`."""
    folder = make_folder(path, streams, **plan)
    for stream in streams:
        if stream in failed:
            fail(folder, stream)
        elif stream not in missing:
            finish(folder, stream, accuracy(stream) if callable(accuracy) else accuracy)
    return folder
