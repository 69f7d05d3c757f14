"""`--dry-run`: what a run would do. It writes and downloads nothing."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path

from pipeline.driver.ledger import Ledger
from pipeline.driver.planning import Request, make_plan, try_out
from pipeline.driver.stand_ins import with_stand_ins
from pipeline.messages import counted
from pipeline.plan.scenarios import Scenario
from pipeline.plan.stream import Model, Stream
from pipeline.store.folder import RunFolder


def preview(request: Request) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        planned = make_plan(with_stand_ins(request, Path(scratch)), Path(scratch))
        try_out(planned, request)
    folder, streams = planned.folder, planned.selected
    folder.adopt(planned.plan)
    ledger = Ledger(folder, streams, request.rerun)
    done, left = len(streams) - ledger.total, sum(map(ledger.images_left, ledger.work()))
    lines = [
        *planned.plan.briefing,
        "",
        f"{planned.plan.name}: {counted(len(streams), 'stream')} of {_images(streams):,} images, in {folder.path}",
        f"{done:,} done already, {len(streams) - done:,} to run, which sends {left:,} images through a model",
        "",
        "Models",
    ]
    models = {stream.model.label: stream.model for stream in streams}
    for label, model in models.items():
        lines += [f"  {label}: {_weights(model, folder)}", f"    {_listed(model.preprocessing.identifying)}"]
    for heading, rows in _blocks(streams).items():
        lines += ["", ", ".join(heading)]
        lines += [f"  {label} ({counted(count, 'stream')}){settings}" for (label, settings), count in rows.items()]
    return "\n".join(lines)


def _listed(settings: Mapping[str, object]) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items())


def _images(streams: list[Stream]) -> int:
    return sum(stream.samples for stream in streams)


def _weights(model: Model, folder: RunFolder) -> str:
    from pipeline.models.network import is_cached

    if folder.weights(model).exists():
        return "in the run folder"
    if model.from_hub:
        origin = f"{model.pinned_name}, {'cached' if is_cached(model) else 'not cached: it will be downloaded'}"
    else:
        origin = model.checkpoint or (f"from {model.name}" if model.plugin else "random")
    return f"to be trained for {model.recipe.epochs} epochs. Starting weights: {origin}" if model.recipe else origin


def _blocks(streams: list[Stream]) -> dict[tuple[str, str], Counter[tuple[str, str]]]:
    blocks: dict[tuple[str, str], Counter[tuple[str, str]]] = defaultdict(Counter)
    for stream in streams:
        settings = _listed(stream.method.settings)
        blocks[stream.model.label, _described(stream.scenario)][stream.method.label, settings and f": {settings}"] += 1
    return blocks


def _described(scenario: Scenario) -> str:
    every = scenario.settings | {"outliers.score": scenario.outliers and scenario.outliers.score}
    hidden = ("batch_size", *scenario.file_settings)
    settings = _listed({key: value for key, value in every.items() if value is not None and key not in hidden})
    return f"{scenario.label}, batch size {scenario.batch_size}{settings and f': {settings}'}"
