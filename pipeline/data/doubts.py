"""Signs that a packed dataset is not what it is taken for.

They are found when the dataset is read, so they also cover datasets that an earlier release packed.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator

from pipeline.data.corruptions import C_BAR, CORRUPTIONS, EXTRA, THREE_D
from pipeline.data.index import PartIndex
from pipeline.data.manifest import Manifest, Part
from pipeline.errors import several


def true_name(manifest: Manifest) -> str:
    """The name for tables. A dataset with none of ImageNet-C's corruptions is not called imagenet-c, or cifar10-c."""
    foreign = set(_foreign_corruptions(manifest))
    if not foreign or foreign != {part.name for part in manifest.parts}:
        return manifest.name
    suffix = "3dcc" if foreign <= set(THREE_D) else "c-bar" if foreign <= set(C_BAR) else "other-corruptions"
    return manifest.name.removesuffix("c") + suffix


def find_doubts(manifest: Manifest, index: Callable[[Part], PartIndex]) -> Iterator[str]:
    if (foreign := _foreign_corruptions(manifest)) and true_name(manifest) == manifest.name:
        yield f"these corruptions are not part of the benchmark, yet `all` takes them in: {several(foreign)}."
    for name in dict.fromkeys(part.name for part in manifest.parts if not part.training):
        if re.search(r"(?<![a-z])train(ing)?(set|data)?(?![a-z])", name.lower()):
            yield (
                f"{name!r} counts as a test domain, so `all` streams it and averages include it. "
                "If it is the training split, pack it as train=PATH into a new folder."
            )
    if manifest.kind == "image-folder" and _spelled_alike(manifest.classes):  # Only then are the indexes read.
        domains = [{manifest.classes[label] for label in index(part).labels.tolist()} for part in manifest.parts]
        if spellings := misspelled(domains):
            yield (
                f"its domains spell classes differently, and each spelling has its own label: {spellings}. "
                "If they mean the same, the scores are wrong. Rename the folders and pack into a new folder."
            )
    if _order_may_have_changed(manifest):
        yield (
            "the order of the classes depends on how their accents are stored. If the folders came from macOS, the "
            "labels may not be your model's. Pack the dataset again, which checks this."
        )
    if manifest.kind == "cifar-c":
        severities = [part for part in manifest.parts if part.name == manifest.parts[0].name]
        if len({index(part).labels.tobytes() for part in severities}) > 1:
            yield (
                "its severities have different labels. It seems to be an array of one severity that was cut in five, "
                "so each result covers a fifth of the images and its severity means nothing."
            )


def misspelled(domains: list[set[str]]) -> str:
    """Name the classes that domains spell differently. A domain with both `a` and `A` means them to differ."""
    groups = _spelled_alike(sorted(set().union(*domains)))
    apart = (group for group in groups if all(len(domain.intersection(group)) < 2 for domain in domains))
    return several(" and ".join(map(repr, group)) for group in apart)


def _spelled_alike(classes: list[str]) -> list[list[str]]:
    """The groups of names that differ only in case, spaces, hyphens or underscores."""
    groups: dict[str, list[str]] = {}
    for name in classes:
        groups.setdefault(re.sub(r"(?<=\w)[\s_-]+(?=[^\W\d])", "", name.strip().casefold()), []).append(name)
    return [group for group in groups.values() if len(group) > 1]


def _order_may_have_changed(manifest: Manifest) -> bool:
    """Releases that did not record the class order composed accents before they sorted the folders."""
    if manifest.kind != "image-folder" or "class_order" in manifest.model_fields_set:
        return False
    decomposed = [unicodedata.normalize("NFD", name) for name in manifest.classes]
    return manifest.classes == sorted(manifest.classes) and decomposed != sorted(decomposed)


def _foreign_corruptions(manifest: Manifest) -> list[str]:
    if manifest.kind not in ("imagenet-c", "cifar-c") or not re.fullmatch(r"(imagenet|cifar)\d*-c", manifest.name):
        return []
    names = dict.fromkeys(part.name for part in manifest.parts)
    return [name for name in names if re.sub(r"[ -]", "_", name.lower()) not in (*CORRUPTIONS, *EXTRA)]
