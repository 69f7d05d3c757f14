"""A model that we train cannot predict a class that its training split lacks. That would look like a domain shift."""

import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np

from pipeline.data.dataset import Dataset
from pipeline.data.manifest import Part
from pipeline.errors import InputError, several
from pipeline.notices import Notice
from pipeline.plan.images import index_of


def untrained_classes(dataset: Dataset, training: Part, test_parts: Sequence[Part]) -> Iterator[Notice]:
    """A notice if the test parts have such classes. Where they can only be a mistake, the grid is refused."""

    def classes(part: Part) -> set[str]:
        return {dataset.classes[label] for label in np.unique(index_of(dataset.location, part).labels)}

    trained, lacking = classes(training), set[str]()
    spellings = {_folded(name): name for name in sorted(trained)}
    for part in test_parts:
        tested = classes(part)
        untrained = sorted(tested - trained)
        # A part that has both spellings means two classes by them, as with the letters "a" and "A".
        twins = {name: twin for name in untrained if (twin := spellings.get(_folded(name))) and twin not in tested}
        if twins or tested.isdisjoint(trained):
            spelt = "".join(f" {name!r} is spelt {twin!r} there." for name, twin in list(twins.items())[:3])
            raise InputError(
                f"{part.name} has classes that the training split lacks: {several(map(repr, untrained))}.{spelt} "
                "Give each class the same folder name in every source, and pack again."
            )
        lacking.update(untrained)
    if lacking:
        text = f"never trained on the test classes {several(map(repr, sorted(lacking)), most=5)}"
        yield Notice("untrained_classes", "model", text)


def _folded(name: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name).casefold())) or name
