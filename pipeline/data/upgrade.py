"""Datasets that were packed by other rules than today's. They keep their labels, parts and digests."""

import unicodedata
from collections.abc import Callable, Iterator

from pipeline.data.index import PartIndex
from pipeline.data.manifest import Manifest, Part
from pipeline.data.names import TRAINING, sorted_classes, sorts_differ, spelled_twice, splits_of
from pipeline.errors import several

_SORTED = ("sorted", "the folders' numbers", "an earlier")  # How `class_order` starts where nobody chose the order.


def stored_faults(manifest: Manifest, index: Callable[[Part], PartIndex]) -> Iterator[tuple[str, str]]:
    """What `deyo pack` would now refuse, or store otherwise, as the codes and texts of notices."""
    if added := [name for name in manifest.added_corruptions if name not in manifest.held_out]:
        yield (
            "added_corruptions",
            f"these corruptions are not part of the benchmark, yet `all` takes them in: {several(added)}.",
        )
    training = [part.name for part in manifest.parts if part.training]
    for name, split in splits_of([part.name for part in manifest.parts]).items():
        if split == TRAINING and name not in training:
            text = (
                f"{name!r} counts as a test domain, so `all` streams it and averages include it. "
                "If it is the training split, pack the dataset again."
            )
            yield "training_split_streamed", text
        elif split != TRAINING and name in training and not manifest.corrupted_with:
            text = f"{name!r} counts as the training split. If it is a test domain, pack the dataset again."
            yield "domain_taken_for_training", text
    if validation := [name for name in manifest.spare_validation if name not in manifest.held_out]:
        text = f"`all` streams {several(validation)}, and averages include it. To hold it out, pack the dataset again."
        yield "validation_split_streamed", text
    if problem := _open_order(manifest):
        yield (
            "open_class_order",
            f"the labels may not be your model's: {problem}. Pack the dataset again, which checks this.",
        )
    if manifest.kind == "cifar-c":
        severities = [part for part in manifest.parts if part.name == manifest.parts[0].name]
        if len({index(part).labels.tobytes() for part in severities}) > 1:
            text = (
                "its severities have different labels. It seems to be an array of one severity that was cut in five, "
                "so each result covers a fifth of the images and its severity means nothing."
            )
            yield "one_severity_cut_in_five", text


def _open_order(manifest: Manifest) -> str:
    classes = manifest.classes
    is_sorted = classes in (sorted(classes), sorted_classes(classes, "natural"))
    if not (is_sorted and manifest.class_order.startswith(_SORTED)) or manifest.kind in ("cifar-c", "webdataset"):
        return ""
    if twins := spelled_twice(classes):
        return f"{twins[0]!r} and {twins[1]!r} each have a label of their own"
    decomposed = [unicodedata.normalize("NFD", name) for name in sorted(classes)]
    if "class_order" not in manifest.model_fields_set and decomposed != sorted(decomposed):
        return "the order of the classes depends on how their accents were stored"
    return sorts_differ(classes)
