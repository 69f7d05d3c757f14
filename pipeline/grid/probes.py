"""Choosing the images on which forgetting is measured."""

from collections.abc import Sequence

import numpy as np

from pipeline.data.dataset import Dataset
from pipeline.data.manifest import Part
from pipeline.errors import InputError, several
from pipeline.plan.images import clean_labels, index_of

CLEAN = "clean"
DEFAULT_SAMPLES = 5000


class ProbeChoice:
    """The probe dataset's part `clean` if it has one, and otherwise all that `corruptions: all` would take."""

    def __init__(self, source: Dataset, wanted: int | None, dataset: Dataset, test_parts: Sequence[Part]) -> None:
        has_clean = any(part.name == CLEAN for part in source.parts)
        self.source = source
        self.parts = tuple(source.part(name, 5) for name in ([CLEAN] if has_clean else source.default_parts()))
        labels = clean_labels(dataset, source, self.parts)
        if not (found := int((labels >= 0).sum())):
            raise InputError(
                f"{source.name} has no image of the classes of {dataset.name}. It has {several(source.classes, 3)}, "
                f"where {several(dataset.classes, 3)} are needed."
            )
        self.samples = min(wanted or DEFAULT_SAMPLES, found)
        self.lines = [f"Probe: {self.samples:,} images of {source.name} ({several(self.parts, 4)})"]
        if wanted and wanted > found:
            self.lines.append(f"  probe_samples is {wanted:,}, but it has only {found:,} of the test set's classes")
        if set(source.classes).isdisjoint(dataset.classes):
            pairs = (
                f"{source.classes[0]!r} is {dataset.classes[0]!r}, {source.classes[-1]!r} is {dataset.classes[-1]!r}"
            )
            self.lines.append(f"  classes: {pairs} (ASSUMED: their names differ, so they are matched by position)")
        tested = np.concatenate([index_of(dataset.location, part).labels for part in test_parts])
        if lacking := [dataset.classes[label] for label in np.setdiff1d(tested, labels)]:
            self.lines.append(
                f"  WARNING: it has no image of {several(lacking, 4)}, so forgetting is measured on the other classes"
            )
        checksums = np.concatenate([index_of(source.location, part).checksums for part in self.parts])
        streamed = [p for p in test_parts if np.isin(index_of(dataset.location, p).checksums, checksums).any()]
        if streamed:
            self.lines.append(
                f"  WARNING: it shares images with {several(streamed, 4)}, which the methods adapt to. "
                "To measure forgetting, name a dataset of clean test images"
            )
