"""Choosing the images on which forgetting is measured."""

from collections.abc import Sequence

import numpy as np

from pipeline.data.dataset import Dataset
from pipeline.data.manifest import Part
from pipeline.errors import InputError, several
from pipeline.notices import Notice
from pipeline.plan.order import checksums_of, clean_labels, index_of, shuffled_clean
from pipeline.plan.scenarios import Indices

CLEAN = "clean"
DEFAULT_SAMPLES = 5000


class ProbeChoice:
    """The probe dataset's part `clean` if it has one, and otherwise all that `corruptions: all` would take."""

    def __init__(self, source: Dataset, wanted: int | None, dataset: Dataset, test_parts: Sequence[Part]) -> None:
        has_clean = any(part.name == CLEAN for part in source.parts)
        self.source = source
        self.parts = tuple(source.part(name, 5) for name in ([CLEAN] if has_clean else source.default_parts()))
        labels = matched_labels(dataset, source, self.parts)
        if not (found := int((labels >= 0).sum())):
            raise InputError(
                f"{source.name} has no image of the classes of {dataset.name}. It has {several(source.classes, 3)}, "
                f"where {several(dataset.classes, 3)} are needed."
            )
        self.samples = min(wanted or DEFAULT_SAMPLES, found)
        self.lines = [f"Probe: {self.samples:,} images of {source.name} ({several(self.parts, 4)})"]
        if wanted and wanted > found:
            self.lines.append(f"  probe_samples is {wanted:,}, but it has only {found:,} of the test set's classes")
        self.notices: list[Notice] = []
        tested = np.concatenate([index_of(dataset.location, part).labels for part in test_parts])
        if lacking := [dataset.classes[label] for label in np.setdiff1d(tested, labels)]:
            text = f"it has no image of {several(lacking, 4)}, so forgetting is measured on the other classes"
            self.notices.append(Notice("probe_lacks_classes", "probe", text))
        checksums = checksums_of(source, self.parts)
        self.checksums = checksums[shuffled_clean(labels, seed=0)[: self.samples]]  # Of the images that are drawn.
        streamed = [part for part in test_parts if np.isin(checksums_of(dataset, [part]), checksums).any()]
        if streamed:
            text = (
                f"it shares images with {several(streamed, 4)}, which the methods adapt to. "
                "To measure forgetting, name a dataset of clean test images"
            )
            self.notices.append(Notice("probe_is_streamed", "probe", text))


def matched_labels(dataset: Dataset, source: Dataset, parts: Sequence[Part]) -> Indices:
    """The labels of another dataset's images, if the names of its classes say which of the test set's they are."""
    ours, theirs = dataset.classes, source.classes
    if set(ours).isdisjoint(theirs):
        problem = "No class has the same name in both"
    elif _one_apart(ours, theirs):
        problem = "If one counts from 0 and the other from 1, matching them by name would shift every label"
    else:
        return clean_labels(dataset, source, parts)
    raise InputError(
        f"{source.name} calls its classes {several(theirs, 3)}, and {dataset.name} {several(ours, 3)}. {problem}. "
        "Pack both with the same --classes."
    )


def _one_apart(ours: Sequence[str], theirs: Sequence[str]) -> bool:
    """Whether these are the numbers from 0 and as many from 1."""
    if not all(name.isdecimal() for name in (*ours, *theirs)):
        return False
    numbers = sorted(sorted(map(int, names)) for names in (ours, theirs))
    return numbers == [list(range(first, first + len(ours))) for first in (0, 1)]
