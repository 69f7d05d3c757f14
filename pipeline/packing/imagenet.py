"""ImageNet and its relatives. Their classes come from timm, which takes seconds to import and so waits until needed."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files

from pipeline.data.manifest import Manifest
from pipeline.errors import InputError
from pipeline.messages import say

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
    from timm.data.imagenet_info import ImageNetInfo

    if dataset == "imagenet":
        return sorted(ImageNetInfo().label_names())
    return sorted((files("timm.data") / f"_info/imagenet_{dataset[-1]}_synsets.txt").read_text().split())


def classes_of(benchmark: str) -> list[str]:
    return wnids(benchmark if benchmark in CUT else "imagenet")


def recognise(classes: list[str], images: Sequence[str], hints: Sequence[str]) -> str | None:
    """Which of ImageNet's relatives has these sorted classes and file names. "imagenet" is any other of its images."""

    def called(pattern: str) -> bool:
        return any(re.match(rf"imagenet[-_ ]?{pattern}(?![a-z0-9])", hint.lower()) for hint in hints)

    if all(name.isdecimal() for name in classes):
        return "imagenet-v2" if called("v2") or set(classes) == set(map(str, range(1000))) else None
    if not any(WNID.fullmatch(name) and name in wnids() for name in classes):
        return None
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


def check_numbering(labels: Mapping[str, int]) -> None:
    """ImageNet's development kit numbers the classes in another order than models do."""
    first = labels.get("ILSVRC2012_val_00000001.JPEG", 65)
    if max(labels.values()) > 999 or (len(labels) == FULL_SIZES["imagenet-val"] and first != 65):
        raise InputError(
            "these labels of ImageNet's validation images are not their wnids' places in sorted order, from 0 to 999, "
            "where the first image has 65. Give a file with wnids, or list your model's classes with --classes."
        )
    if first != 65 or min(labels.values()) > 0:
        say(
            "warning: check that these labels are their wnids' places in sorted order, counted from 0, as models have "
            "them. ImageNet's first validation image then has 65. Some lists count from 1, or in another order."
        )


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
