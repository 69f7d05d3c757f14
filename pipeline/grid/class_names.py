"""The words that a CLIP model gets for a dataset's classes: the grid's `class_names`, or else the dataset's own."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pipeline.data.dataset import Dataset
from pipeline.data.names import folded
from pipeline.errors import InputError, several
from pipeline.grid.benchmarks import benchmark_of
from pipeline.grid.inputs import Inputs
from pipeline.packing import imagenet
from pipeline.packing.cifar import CIFAR10, CIFAR100
from pipeline.packing.readers.classes import Lines, parse_classes

_KEY_AND_NAME = re.compile(r'"?([^\s,;:"]+?)[.)"]?[\s,;:]+"?(.+?)"?')


class ClassNames(NamedTuple):
    names: list[str]  # In the labels' order.
    source: str


def class_names_of(dataset: Dataset, given: str | Sequence[str] | None, inputs: Inputs) -> ClassNames:
    """`given` is a file's path or a list. Needs the extra `clip`, which has ImageNet's names."""
    own = _own(dataset)
    if given is None:
        if ids := _ids(own.names):
            raise InputError(
                f"CLIP needs words for the classes, and {dataset.name} has numbers or ids: {several(ids, 3)}. Add "
                f"`class_names: names.txt` to the grid, with its {len(own.names):,} names in the labels' order, "
                "one on each line. A list works too."
            )
        return own
    if isinstance(given, str):
        names, source = parse_classes(inputs.read(given), Path(given)), Path(given).name
        names = _from_lines(names, dataset, source) if isinstance(names, Lines) else names
    else:
        names, source = list(given), "`class_names`"
    if dataset.kept_logits and len(names) == dataset.model_outputs:
        names = [names[label] for label in dataset.kept_logits]
    if len(names) != len(dataset.classes):
        raise InputError(
            f"{dataset.name} has {len(dataset.classes):,} classes, and {source} names {len(names):,}: "
            f"{several(map(repr, names), 3)}. Give one name for each label. In a file, each has a line of its own, "
            "and there is no title."
        )
    ours, theirs = ([folded(name) for name in each] for each in (own.names, names))
    if ours != theirs and sorted(ours) == sorted(theirs):
        raise InputError(
            f"{source} has the classes of {dataset.name} in another order than its labels: {several(own.names, 5)}. "
            "Follow that order."
        )
    return ClassNames(names, source)


def _own(dataset: Dataset) -> ClassNames:
    from open_clip import IMAGENET_CLASSNAMES

    usual = dict(zip(imagenet.wnids(), IMAGENET_CLASSNAMES, strict=True))
    classes = imagenet.wnids() if imagenet.are_synonyms(dataset.classes) else dataset.classes
    if usual.keys() >= set(classes):
        return ClassNames([usual[wnid] for wnid in classes], "OpenCLIP's list for ImageNet")
    for names in (CIFAR10, CIFAR100):
        is_numbered = set(classes) == {str(label) for label in range(len(names))}
        if is_numbered and re.match(rf"(?i)cifar[-_ ]?{len(names)}(?!\d)", benchmark_of(dataset)):
            return ClassNames([names[int(label)] for label in classes], f"CIFAR-{len(names)}'s list")
    return ClassNames(dataset.manifest.class_names or classes, "the dataset")


def _ids(names: Sequence[str]) -> list[str]:
    """All, if their digits alone tell them apart, as with class_7. Otherwise wnids, and labels that lack a name."""
    digits = {tuple(re.findall(r"\d+", name)) for name in names} - {()}
    if len(digits) == len(names):
        return list(names)
    return [name for label, name in enumerate(names) if name == str(label) or imagenet.WNID.search(name)]


def _from_lines(lines: Sequence[str], dataset: Dataset, source: str) -> list[str]:
    """Each may begin with its class's id or its number, as "n01440764 tench" and "1,cat" do."""
    keyed = {found[1]: found[2] for line in lines if (found := _KEY_AND_NAME.fullmatch(line))}
    numbered = {int(key): name for key, name in keyed.items() if key.isdecimal()}
    classes, labels = dataset.classes, sorted(numbered)
    if _ids(classes) and keyed.keys() >= set(classes) and len(numbered) <= len(classes):
        names = [keyed[name] for name in classes]
    elif len(labels) >= max(len(lines) - 1, 2) and labels[0] in (0, 1) and labels[-1] - labels[0] == len(labels) - 1:
        names = [numbered[label] for label in labels]  # The one other line is a title.
    else:
        names = list(lines)
    if (ids := _ids(names)) and not all(map(str.isdecimal, ids)):
        raise InputError(
            f"the names in {source} seem to hold numbers or ids: {several(map(repr, ids), 3)}. Take those out. If they "
            "belong to the names, write the file as a JSON list."
        )
    return names
