"""Resolving a grid's model, and trying it on the CPU. A model that cannot work is refused before launch."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import timm
from torch import nn

from pipeline.data.dataset import Dataset
from pipeline.data.manifest import Part
from pipeline.data.preprocessing import Preprocessing
from pipeline.digests import fingerprint, sha256
from pipeline.errors import InputError, is_there, unknown
from pipeline.grid.briefing import Feeding
from pipeline.grid.held import Held
from pipeline.grid.inputs import Inputs
from pipeline.grid.network_checks import try_out
from pipeline.grid.samples import sample_images
from pipeline.grid.schema import ModelEntry, TrainEntry
from pipeline.grid.training_classes import untrained_classes
from pipeline.models.checkpoint_files import load_checkpoint
from pipeline.models.cifar import CIFAR_NETWORKS
from pipeline.models.network import built, file_digest
from pipeline.models.presets import OTHER_PREPROCESSING, PAPER_EPOCHS, PAPER_PREPROCESSING, PRESETS
from pipeline.models.speed import run_as
from pipeline.models.state_dicts import to_bytes
from pipeline.plan.stream import Blueprint, Model, Recipe

_TIMM_SOURCES = {"checkpoint_path", "pretrained", "pretrained_cfg", "pretrained_cfg_overlay"}


class Resolved(NamedTuple):
    model: Model
    network: nn.Module  # Of the model's shape, to try methods on.
    lines: list[str]  # Of the briefing.
    feeding: Callable[[Dataset, tuple[Part, ...]], Preprocessing]  # How the model gets clean images.


def resolve_model(entry: ModelEntry, dataset: Dataset, test_parts: list[Part], inputs: Inputs) -> Resolved:
    """No weights are downloaded."""
    sizes = [image.size for image in sample_images(dataset, test_parts, 16)]
    blueprint = _blueprint(entry, dataset, inputs)
    notes = list(untrained_classes(dataset, blueprint.recipe.part, test_parts)) if blueprint.recipe else []
    with built(blueprint, inputs.__getitem__) as network:
        weights = _take_weights(blueprint, network)
        preprocessing = dataset.preprocessing(own_preprocessing(blueprint, network, dataset), entry.preprocessing)
        feeding = Feeding(entry, blueprint, network, dataset, preprocessing, sizes)
        _, activations = try_out(network, preprocessing.shape, dataset)
        weights_name = _weights_name(blueprint, network, preprocessing)
        of_the_paper = PRESETS.keys() - OTHER_PREPROCESSING.keys()
        preset = next((name for name in of_the_paper if blueprint.name in (name, PRESETS[name])), None)
        model = Model(
            **dict(blueprint),
            preprocessing=preprocessing,
            activations=activations,
            weights=weights_name,
            preset=preset,
            departures=_departures(blueprint, preprocessing, dataset) if preset else (),
            notes=(*feeding.notes(), *notes),
        )
    run_as(network, dataset.kept_logits, "float32")

    def for_clean(source: Dataset, parts: tuple[Part, ...]) -> Preprocessing:
        if not dataset.manifest.resized_beforehand:
            return preprocessing
        same = {"input_size": preprocessing.input_size, "mean": preprocessing.mean, "std": preprocessing.std}
        return source.preprocessing(own_preprocessing(model, network, dataset), entry.preprocessing | same)

    lines = [*feeding.lines(), f"weights: {weights}", *(f"WARNING: {note}" for note in model.notes)]
    return Resolved(model, network, lines, for_clean)


def _take_weights(model: Blueprint, network: nn.Module) -> str:
    """Load the checkpoint, if there is one. Say where the weights come from."""
    if model.checkpoint and not is_there(model.checkpoint):
        origin = f"the run folder's, from {Path(model.checkpoint).name}"
    elif model.checkpoint:
        origin = load_checkpoint(network, Path(model.checkpoint), new_head=model.recipe is not None)
    elif model.from_hub:
        origin = _hub_weights(model, network)
    else:
        origin = f"as {model.name} returns them, with no checkpoint" if model.plugin else "random"
    return f"{origin}; then trained on the training split" if model.recipe else origin


def _blueprint(entry: ModelEntry, dataset: Dataset, inputs: Inputs) -> Blueprint:
    named = inputs.configured(entry.name, entry.label, entry.kwargs)
    if not named.plugin and (keys := entry.kwargs.keys() & _TIMM_SOURCES):
        raise InputError(f"`kwargs.{min(keys)}` chooses weights in a way that no id records. Use `checkpoint`.")
    if entry.checkpoint and entry.train and not entry.train.pretrained:
        raise InputError("`train.pretrained: false` would ignore the checkpoint. Drop one of the two.")
    new_head = {"num_classes": dataset.model_outputs} if entry.train and not named.plugin else {}
    return Blueprint(
        **dict(named),
        recipe=_recipe(entry.train, dataset) if entry.train else None,
        architecture=None if named.plugin else _architecture(entry.name),
        kwargs=new_head | entry.kwargs,
        checkpoint=entry.checkpoint,
        checkpoint_digest=_checkpoint_digest(entry.checkpoint, inputs.held) if entry.checkpoint else None,
    )


def _checkpoint_digest(path: str, held: Held) -> str:
    known = None if is_there(path) else held.instead_of(path, held.checkpoints)
    return known or file_digest(Path(path))


def _weights_name(model: Blueprint, network: nn.Module, preprocessing: Preprocessing) -> str:
    recipe = model.recipe
    origin = {
        "architecture": model.architecture,
        "code": model.plugin and model.plugin.code,
        "kwargs": model.with_files(model.kwargs),
        "checkpoint": model.checkpoint_digest,
        # A plug-in may load its weights from anywhere, so the weights themselves are hashed.
        "own": sha256(to_bytes(network.state_dict())) if model.plugin and not model.checkpoint else None,
        "recipe": recipe and [recipe.model_dump(exclude={"part"}), recipe.part.digest, asdict(preprocessing)],
    }
    return fingerprint(origin)


def own_preprocessing(model: Blueprint, network: nn.Module, dataset: Dataset) -> Preprocessing:
    """The model's configuration before the dataset's rule and the grid's settings are applied."""
    config = getattr(network, "pretrained_cfg", None)
    if model.name in PRESETS:
        return OTHER_PREPROCESSING.get(model.name, PAPER_PREPROCESSING)
    if not config:  # A user's network is most likely made for the benchmark's own image size.
        return replace(PAPER_PREPROCESSING, input_size=dataset.manifest.preprocessing.image_size or 224)
    size = model.kwargs.get("img_size")
    return Preprocessing(
        input_size=size if isinstance(size, int) else config["input_size"][-1],
        crop_pct=config.get("crop_pct") or 0.875,
        interpolation=config.get("interpolation") or "bicubic",
        mean=tuple(config["mean"]),
        std=tuple(config["std"]),
    )


def _architecture(name: str) -> str:
    """timm's name with its tag, so that a change of timm's default weights changes the streams' ids."""
    name = PRESETS.get(name.lower(), name.lower())
    if name in CIFAR_NETWORKS:
        return name
    base, _, tag = name.partition(".")
    if not timm.is_model(base):
        raise InputError(unknown("model", name, [*PRESETS, *CIFAR_NETWORKS, *timm.list_models()]))
    tagged = [other for other in timm.list_models(f"{base}.*", include_tags=True) if other.partition(".")[0] == base]
    if tag and name not in tagged:
        raise InputError(unknown("weights", name, tagged))
    config = timm.models.get_pretrained_cfg(name)
    return f"{base}.{config.tag}" if config and config.tag else name


def _recipe(entry: TrainEntry, dataset: Dataset) -> Recipe:
    if (part := dataset.training_part()) is None:
        raise InputError(f"`train` needs a training split, and {dataset.name} has none. Give a `checkpoint` instead.")
    return Recipe(**dict(entry), part=part)


def _hub_weights(model: Blueprint, network: Any) -> str:
    if model.architecture in CIFAR_NETWORKS:
        raise InputError(
            f"its weights are not downloaded for you. Name RobustBench's file as its `checkpoint`, as in "
            f"--set models.{model.name}.checkpoint=FILE."
        )
    config = network.pretrained_cfg
    if not (config.get("hf_hub_id") or config.get("url")):
        raise InputError(f"timm has no weights for {model.architecture}. Give a `checkpoint`.")
    if model.kwargs.get("num_classes", config["num_classes"]) == config["num_classes"]:
        return f"timm's {model.architecture}"
    if model.recipe:
        return f"timm's {model.architecture}; left fresh: the classifier"
    raise InputError(
        f"the weights {model.architecture} have {config['num_classes']} classes, so num_classes: "
        f"{model.kwargs['num_classes']} would leave a random classifier. Give a `checkpoint` or a `train` recipe."
    )


def _departures(model: Blueprint, preprocessing: Preprocessing, dataset: Dataset) -> tuple[str, ...]:
    epochs = PAPER_EPOCHS.get(dataset.kind)
    paper_recipe = _recipe(TrainEntry(epochs=epochs), dataset) if epochs and dataset.training_part() else None
    differs = {
        "weights from a local checkpoint": model.checkpoint is not None,
        "another training recipe": model.recipe != paper_recipe and (model.recipe or not model.checkpoint),
        "other network arguments": bool(model.kwargs.keys() - {"num_classes"}),
        "other preprocessing": preprocessing != dataset.preprocessing(PAPER_PREPROCESSING, {}),
    }
    return tuple(words for words, found in differs.items() if found)
