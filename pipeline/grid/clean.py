"""Choosing the clean images that a method studies before its stream."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import deyo
from pipeline.data.dataset import Dataset
from pipeline.data.manifest import Part
from pipeline.data.preprocessing import Preprocessing
from pipeline.errors import InputError
from pipeline.plan.images import clean_labels, index_of
from pipeline.plan.stream import Clean


@dataclass
class CleanChoice:
    dataset: Dataset
    clean_dataset: Dataset | None
    test_parts: list[Part]
    feeding: Callable[[Dataset, tuple[Part, ...]], Preprocessing]  # How the model gets these parts of a dataset.

    def studied_by(self, method: deyo.Method) -> Clean:
        source, needs = self.clean_dataset or self.dataset, f"it needs {method.clean_samples:,} clean images"
        ways_out = f"Name a packed dataset with enough of them as `clean_dataset`{getattr(method, '_deyo_hint', '')}."
        training = source.training_part()
        if training is None and self.clean_dataset is None:
            raise InputError(f"{needs}, and the grid has 0. {ways_out}")
        parts = [training] if training else [source.part(name, 5) for name in source.default_parts()]
        if (found := int((clean_labels(self.dataset, source, parts) >= 0).sum())) < method.clean_samples:
            raise InputError(f"{needs}, and {source.name} has {found:,} of the test set's classes. {ways_out}")
        if self.clean_dataset:
            self._refuse_test_images(source, parts)
        return self.images(source, tuple(parts), method.clean_samples)

    def images(self, source: Dataset, parts: tuple[Part, ...], samples: int) -> Clean:
        return Clean(samples=samples, parts=parts, preprocessing=self.feeding(source, parts))

    def _refuse_test_images(self, source: Dataset, parts: list[Part]) -> None:
        clean = set(np.concatenate([index_of(source.location, part).checksums for part in parts]).tolist())
        for part in self.test_parts:
            if common := len(clean.intersection(index_of(self.dataset.location, part).checksums.tolist())):
                raise InputError(
                    f"`clean_dataset` holds {common:,} of the test images in {part.name}. "
                    "A method must not see those before its stream."
                )
