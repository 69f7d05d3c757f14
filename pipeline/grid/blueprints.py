"""From a model's entry in a grid to what it takes to build that model, with every name pinned."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pipeline.data.dataset import Dataset
from pipeline.errors import InputError, is_there
from pipeline.grid.inputs import Inputs
from pipeline.grid.schema import ModelEntry, TrainEntry
from pipeline.models.libraries import library_named
from pipeline.models.network import file_digest
from pipeline.models.presets import CLIP_PRESETS
from pipeline.plan.stream import FUNCTION, OPEN_CLIP, TIMM, Blueprint, Recipe

DEFAULT_TEMPLATES = ("a photo of a {}.",)


def blueprint_of(
    entry: ModelEntry, dataset: Dataset, class_names: Callable[[], list[str]], inputs: Inputs
) -> Blueprint:
    """`class_names` is asked only for a zero-shot model."""
    named = inputs.configured(entry.name, entry.label, entry.kwargs)
    implied = FUNCTION if named.plugin else OPEN_CLIP if named.name in CLIP_PRESETS else TIMM
    library = (entry.library or implied).lower()
    if named.plugin and library != FUNCTION:
        raise InputError(f"{named.name} is a function of yours, and needs no `library`.")
    if entry.checkpoint and entry.train and not entry.train.pretrained:
        raise InputError("`train.pretrained: false` would ignore the checkpoint. Drop one of the two.")
    if entry.checkpoint_key is not None and not entry.checkpoint:
        raise InputError("`checkpoint_key` chooses within a `checkpoint`, and there is none.")
    texts: dict[str, Any] = {}
    if library_named(library).is_zero_shot:
        if entry.train:
            raise InputError("a CLIP model classifies by the classes' names, and is not trained here. Drop `train`.")
        names = inputs.add(json.dumps(class_names()).encode(), ".json")
        texts = {"class_names": names, "templates": entry.templates or DEFAULT_TEMPLATES}
    elif entry.templates:
        raise InputError("`templates` is for a CLIP model, such as clip-vit-b16 or one with `library: open_clip`.")
    new_head = {"num_classes": dataset.model_outputs} if entry.train and not named.plugin else {}
    if library not in (TIMM, FUNCTION):
        named = named.model_copy(update={"name": entry.name})  # The case of a folder or a hub name matters.
    return Blueprint(
        **dict(named),
        **_pinned(library, entry, inputs),
        **texts,
        library=library,
        recipe=recipe_of(entry.train, dataset) if entry.train else None,
        kwargs=new_head | entry.kwargs,
        checkpoint=entry.checkpoint,
        checkpoint_digest=_checkpoint_digest(entry.checkpoint, inputs) if entry.checkpoint else None,
        checkpoint_key=entry.checkpoint_key,
    )


def recipe_of(entry: TrainEntry, dataset: Dataset) -> Recipe:
    if (part := dataset.training_part()) is None:
        raise InputError(f"`train` needs a training split, and {dataset.name} has none. Give a `checkpoint` instead.")
    return Recipe(**dict(entry), part=part)


def _pinned(library: str, entry: ModelEntry, inputs: Inputs) -> dict[str, Any]:
    """Where the model cannot be had, the run folder's record of it stands in."""
    kind, held, name = library_named(library), inputs.held, entry.name
    try:
        architecture, revision, values = kind.pin(name, entry.weights, bool(entry.checkpoint))
    except InputError:
        earlier = None if is_there(name) else held.instead_of(name, held.models)
        alike = earlier and (earlier.library, bool(earlier.checkpoint)) == (library, bool(entry.checkpoint))
        if not (alike and earlier and earlier.configuration and entry.weights in (None, earlier.revision)):
            raise
        inputs[earlier.configuration] = held.fetch(earlier.configuration)
        return earlier.model_dump(include={"architecture", "revision", "configuration"})
    before = held.models[name].revision if name in held.models and not Path(name).is_absolute() else None
    if before and revision and before != revision and not entry.weights:
        raise InputError(
            f"{name} has changed since this folder's run. To go on with that run, add `weights: {before}`. To run "
            f"every stream again on the new version, add `weights: {revision}`."
        )
    configuration = None if values is None else inputs.add(json.dumps(values, sort_keys=True).encode(), ".json")
    return {"architecture": architecture, "revision": revision, "configuration": configuration}


def _checkpoint_digest(path: str, inputs: Inputs) -> str:
    known = None if is_there(path) else inputs.held.instead_of(path, inputs.held.checkpoints)
    return known or file_digest(Path(path))
