"""Resolving a grid's model, and trying it on the CPU. A model that cannot work is refused before launch."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from torch import nn

from deyo.network import run_as
from pipeline.data.dataset import Dataset
from pipeline.data.manifest import Part
from pipeline.data.names import folded
from pipeline.data.preprocessing import Preprocessing
from pipeline.digests import fingerprint, sha256
from pipeline.errors import InputError, is_there, several
from pipeline.grid.blueprints import blueprint_of, recipe_of
from pipeline.grid.class_names import ClassNames
from pipeline.grid.first_lines import feeding_lines, size_notices, text_lines
from pipeline.grid.image_sizes import image_sizes
from pipeline.grid.inputs import Inputs
from pipeline.grid.network_checks import logits_on_noise, try_out
from pipeline.grid.preprocessing import Feeding
from pipeline.grid.schema import ModelEntry, TrainEntry
from pipeline.grid.training_split import refuse_training_on_test_images, untrained_classes
from pipeline.models.checkpoints import Loaded
from pipeline.models.libraries import library_of
from pipeline.models.library import Library
from pipeline.models.network import built, load_checkpoint
from pipeline.models.presets import OTHER_PREPROCESSING, PAPER_EPOCHS, PAPER_PREPROCESSING, PRESETS
from pipeline.models.state_dicts import to_bytes
from pipeline.plan.stream import FUNCTION, TIMM, Blueprint, Model


class Resolved(NamedTuple):
    model: Model
    network: nn.Module  # Of the model's shape, to try methods on.
    lines: list[str]  # Of the briefing.
    feeding: Feeding


def resolve_model(
    entry: ModelEntry,
    dataset: Dataset,
    test_parts: list[Part],
    clean: Sequence[tuple[Dataset, Sequence[Part]]],
    outliers: Sequence[tuple[Dataset, Sequence[Part]]],
    class_names: Callable[[], ClassNames],
    inputs: Inputs,
) -> Resolved:
    """`clean` has the grid's clean dataset and probe. No weights are downloaded."""
    blueprint = blueprint_of(entry, dataset, lambda: class_names().names, inputs)
    library = library_of(blueprint, inputs.__getitem__)
    if blueprint.recipe:
        refuse_training_on_test_images(dataset, blueprint.recipe.part, test_parts)
    untrained = list(untrained_classes(dataset, blueprint.recipe.part, test_parts)) if blueprint.recipe else []
    with built(blueprint, library.fetch) as network:
        weights = _take_weights(library, network, inputs)
        blueprint = blueprint.model_copy(update={"checkpoint_variant": weights.variant})
        sizes, known = image_sizes(dataset, test_parts), library.preprocessing(network)
        feeding = Feeding(library, known, entry.preprocessing, weights.normaliser, dataset, sizes, clean, outliers)
        fed = feeding.of_test_images()
        _, activations = try_out(network, fed.shape, dataset, len(dataset.classes) if library.is_zero_shot else None)
        weights_name = _weights_name(blueprint, network, fed)  # Before any further pass, which may move statistics.
        if not blueprint.recipe:
            _check_class_order(library.class_names(network), dataset)
        if blueprint.plugin and not (blueprint.checkpoint or blueprint.recipe):
            _refuse_random_weights(library, network, fed.shape, dataset)
        of_the_paper = PRESETS.keys() - OTHER_PREPROCESSING.keys() if blueprint.library == TIMM else ()
        preset = next((name for name in of_the_paper if blueprint.name in (name, PRESETS[name])), None)
        model = Model(
            **dict(blueprint),
            preprocessing=fed,
            activations=activations,
            weights=weights_name,
            preset=preset,
            departures=_departures(feeding, fed) if preset else (),
            notices=(*size_notices(feeding, fed), *untrained),
        )
    run_as(network, model.kept_logits(dataset), "float32")
    trained = "; then trained on the training split" if model.recipe else ""
    lines = [
        *feeding_lines(feeding, fed),
        *(text_lines(model, class_names()) if library.is_zero_shot else ()),
        f"weights: {weights.words}{trained}",
        *(notice.text for notice in model.notices),
    ]
    return Resolved(model, network, lines, feeding)


def _take_weights(library: Library, network: nn.Module, inputs: Inputs) -> Loaded:
    """Load the checkpoint, if there is one. Say where the weights come from."""
    model = library.model
    if model.checkpoint and is_there(model.checkpoint):
        return load_checkpoint(model, network, library.fetch)
    if model.checkpoint:
        variant = inputs.held.variants.get((str(model.checkpoint_digest), model.checkpoint_key), model.checkpoint_key)
        return Loaded(f"the run folder's, from {Path(model.checkpoint).name}", variant)
    if not model.from_hub:
        return Loaded(f"as {model.name} returns them" if model.plugin else "random")
    classes, words = library.pretrained_classes(network), f"{model.pinned_name}, from {model.library}"
    if classes is None or model.kwargs.get("num_classes", classes) == classes:
        return Loaded(words)
    if model.recipe:
        return Loaded(f"{words}; left fresh: the classifier")
    raise InputError(
        f"the weights {model.pinned_name} have {classes} classes, so num_classes: {model.kwargs['num_classes']} "
        "would leave a random classifier. Give a `checkpoint`, or train it with `train: {epochs: 20}`."
    )


def _weights_name(model: Blueprint, network: nn.Module, preprocessing: Preprocessing) -> str:
    recipe = model.recipe
    origin = {
        "architecture": model.architecture,
        "code": model.plugin and model.plugin.code,
        "kwargs": model.with_files(model.kwargs),
        "checkpoint": model.checkpoint_digest,
        # A plug-in may load its weights from anywhere, so the weights themselves are hashed.
        "own": sha256(to_bytes(network.state_dict())) if model.plugin and not model.checkpoint else None,
        "recipe": recipe and [recipe.identifying, recipe.part.digest, preprocessing.identifying],
    }
    # These count only where they are set, so that other models keep their names.
    optional = {"revision", "configuration", "checkpoint_variant", "class_names", "templates"}
    further = model.model_dump(include=optional, exclude_none=True)
    return fingerprint(origin | further | ({} if model.library in (TIMM, FUNCTION) else {"library": model.library}))


def _check_class_order(names: Sequence[str], dataset: Dataset) -> None:
    """Weights that name their classes can show that the labels are in another order."""
    own = [folded(name) for name in names]
    packed = ([folded(name) for name in known] for known in (dataset.classes, dataset.manifest.class_names or ()))
    if any(sorted(other) == sorted(own) and other != own for other in packed):
        raise InputError(
            f"its classes are {several(names, 5)}, and {dataset.name} has them in another order: "
            f"{several(dataset.classes, 5)}. Pack the data with --classes FILE, where FILE lists the model's."
        )


def _refuse_random_weights(library: Library, network: nn.Module, shape: tuple[int, int], dataset: Dataset) -> None:
    """A function that has loaded its weights gives the same network whatever the seed."""

    with built(library.model, library.fetch, seed=1) as other:
        try_out(other, shape, dataset)  # The first has had this pass too.
        first, second = logits_on_noise(network, shape), logits_on_noise(other, shape)
        # A fresh network's logits may be tiny, or all zero.
        if (first - second).abs().max() >= 1e-3 * (first.max() - first.min()):
            raise InputError(
                f"{library.model.name} returns random weights. Give a `checkpoint` or a `train` recipe, or load the "
                "weights in the function. For torchvision's own, write {library: torchvision, name: resnet18}."
            )


def _departures(feeding: Feeding, fed: Preprocessing) -> tuple[str, ...]:
    model, dataset = feeding.library.model, feeding.dataset
    epochs = PAPER_EPOCHS.get(dataset.kind)
    paper_recipe = recipe_of(TrainEntry(epochs=epochs), dataset) if epochs and dataset.training_part() else None
    differs = {
        "weights from a local checkpoint": model.checkpoint is not None,
        "another training recipe": model.recipe != paper_recipe and (model.recipe or not model.checkpoint),
        "other network arguments": bool(model.kwargs.keys() - {"num_classes"}),
        "other preprocessing": fed != dataset.manifest.preprocessing.resolve(PAPER_PREPROCESSING, {}, feeding.sizes),
    }
    return tuple(words for words, found in differs.items() if found)
