"""Checking the training split against the test parts, before a model is trained on it."""

from collections.abc import Iterator, Sequence

import numpy as np

from pipeline.data.dataset import Dataset
from pipeline.data.manifest import Part
from pipeline.data.names import folded
from pipeline.errors import InputError, several
from pipeline.notices import Notice
from pipeline.plan.order import checksums_of, index_of

MAX_SHARED = 0.05  # Real datasets hold a few duplicates.


def refuse_training_on_test_images(dataset: Dataset, training: Part, test_parts: Sequence[Part]) -> None:
    trained = checksums_of(dataset, [training])
    for part in test_parts:
        if (shared := int(np.isin(checksums_of(dataset, [part]), trained).sum())) > MAX_SHARED * part.size:
            raise InputError(
                f"the training split holds {shared:,} of the {part.size:,} images of {part}, so the model would be "
                "tested on what it was trained on. Leave that part out of `domains`, or pack the splits apart."
            )


def untrained_classes(dataset: Dataset, training: Part, test_parts: Sequence[Part]) -> Iterator[Notice]:
    """A class that training lacks would look like a domain shift. Where it can only be a mistake, it is refused."""

    def classes(part: Part) -> set[str]:
        return {dataset.classes[label] for label in np.unique(index_of(dataset.location, part).labels)}

    trained, lacking = classes(training), set[str]()
    spellings = {folded(name): name for name in sorted(trained)}
    for part in test_parts:
        tested = classes(part)
        untrained = sorted(tested - trained)
        # A part that has both spellings means two classes by them, as with the letters "a" and "A".
        twins = {name: twin for name in untrained if (twin := spellings.get(folded(name))) and twin not in tested}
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
