"""ImageNet and its relatives. Their classes come from the lists that timm ships."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from pipeline.data.manifest import Manifest
from pipeline.data.names import folded
from pipeline.errors import InputError

CLASSES = 1_000
FULL_SIZES = {
    "imagenet-val": 50_000,
    "imagenet-r": 30_000,
    "imagenet-a": 7_500,
    "imagenet-sketch": 50_889,
    "imagenet-v2": 10_000,
}
CUT = ("imagenet-r", "imagenet-a")  # Only the logits of their 200 classes count.
WNID = re.compile(r"n\d{8}")


@cache
def wnids(dataset: str = "imagenet") -> list[str]:
    """The sorted WordNet ids of "imagenet", "imagenet-r" or "imagenet-a"."""
    timm = find_spec("timm")  # Importing it would import torch, which takes seconds.
    assert timm and timm.origin
    names = Path(timm.origin).parent / "data/_info" / f"{dataset.replace('-', '_')}_synsets.txt"
    return sorted(names.read_text().split())


def are_synonyms(classes: Sequence[str]) -> bool:
    """Whether these are ImageNet's classes in WordNet's words, as in "tench, Tinca tinca". Copies differ in a few."""
    from timm.data.imagenet_info import ImageNetInfo

    if len(classes) != CLASSES:
        return False
    theirs = map(ImageNetInfo().label_name_to_description, wnids())
    return sum(folded(name) == folded(words) for name, words in zip(classes, theirs, strict=True)) >= 990


def classes_of(benchmark: str) -> list[str]:
    return wnids(benchmark if benchmark in CUT else "imagenet")


def recognise(classes: list[str], images: Sequence[str], hints: Sequence[str]) -> str:
    """Which of ImageNet's relatives has these sorted classes and file names. "imagenet" is any other of its images."""

    def called(pattern: str) -> bool:
        return any(re.match(rf"imagenet[-_ ]?{pattern}(?![a-z0-9])", hint.lower()) for hint in hints)

    if all(name.isdecimal() for name in classes):
        named_so = all(re.fullmatch(r"([0-9a-f]{40}|\d)\.jpeg", image) for image in images)
        is_v2 = called("v2") or (named_so and set(classes) == set(map(str, range(CLASSES))))
        return "imagenet-v2" if is_v2 and not is_validation_set(images) else ""
    if not any(WNID.fullmatch(name) and name in wnids() for name in classes):
        return ""
    if is_validation_set(images):
        return "imagenet-val"
    for letter in "ra":  # With only some of their classes, only the name tells these from ImageNet.
        if classes == wnids(f"imagenet-{letter}") or called(letter):
            return f"imagenet-{letter}"
    if called("sketch") or all(re.fullmatch(r"sketch_\d+\.JPEG", image) for image in images):
        return "imagenet-sketch"
    return "imagenet-v2" if called("v2") else "imagenet"


def is_validation_set(images: Sequence[str]) -> bool:
    return all(image.startswith("ILSVRC2012_val_") for image in images)


def first_label(labels: Mapping[str, int]) -> int | None:
    """Whether a list of the validation images counts from 0 or from 1, if it has the first image, which shows that."""
    found = next((label for image, label in labels.items() if image.startswith("ILSVRC2012_val_00000001")), None)
    if found in (65, 66):
        return found - 65
    if found is not None:  # The development kit numbers the classes in another order than models do.
        raise InputError(
            "these labels of ImageNet's validation images are not their wnids' places in sorted order, where the first "
            "image has 65. Give a file with wnids, or list your model's classes with --classes."
        )
    return None


def labels_alone(text: str, file: Path) -> list[str]:
    """The wnids of a file whose nth line is about the nth validation image. For any other file, nothing."""
    if not re.fullmatch(r"\s*(\d+[ \t]*(\n\s*|$))++", text):
        return text.split() if re.fullmatch(r"\s*(n\d{8}\s*)++", text) else []
    if not (meta := file.with_name("meta.mat")).exists():
        raise InputError(
            f"{file} has labels but no paths. Write `path label` on each line. If it is from ImageNet's development "
            "kit, leave it beside the kit's meta.mat, which says what its numbers mean."
        )
    from scipy.io import loadmat

    try:
        synsets = loadmat(meta, squeeze_me=True)["synsets"]
        by_number = {int(synset["ILSVRC2012_ID"]): str(synset["WNID"]) for synset in synsets}
    except Exception as error:  # SciPy's reader fails in many ways.
        raise InputError(f"cannot read ImageNet's classes from {meta} ({error}). Unpack the kit again.") from error
    return [by_number.get(int(label), label) for label in text.split()]


def manifest(benchmark: str, kind: str, name: str) -> Manifest:
    classes, cut = classes_of(benchmark), benchmark in CUT
    return Manifest(
        kind=kind,
        name=name,
        classes=classes,
        class_order=f"{benchmark}'s 200 wnids" if cut else "ImageNet's 1,000 wnids",
        model_outputs=len(wnids()),
        kept_logits=[wnids().index(wnid) for wnid in classes] if cut else None,
    )
