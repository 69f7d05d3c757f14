"""Which images a stream sees, and in which order. The planner, the worker and the driver all ask here."""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pipeline.data.dataset import Dataset
from pipeline.data.index import PartIndex
from pipeline.data.manifest import Part
from pipeline.errors import InputError
from pipeline.plan.scenarios import Indices, Scenario
from pipeline.plan.stream import Clean, Fetch, Stream


@functools.lru_cache(maxsize=32)
def index_of(location: str, part: Part) -> PartIndex:
    """Safe to keep, since a part names its content by a digest."""
    return open_dataset(location, [part]).index(part)


def open_dataset(location: str, parts: Sequence[Part]) -> Dataset:
    dataset = Dataset.open(location)
    for part in parts:
        if part not in dataset.parts:
            raise InputError(f"{location} no longer holds the {part.name} that was planned. Run the grid again.")
    return dataset


@dataclass(frozen=True)
class StreamImages:
    """The images that a scenario draws from: those of some parts, or a subset of each."""

    location: str
    parts: Sequence[Part]
    subset: int | str | None
    scenario: Scenario
    fetch: Fetch

    @classmethod
    def of(cls, stream: Stream, location: str, fetch: Fetch) -> "StreamImages":
        return cls(location, stream.parts, stream.subset, stream.scenario, fetch)

    @functools.cached_property
    def indexes(self) -> list[PartIndex]:
        return [index_of(self.location, part) for part in self.parts]

    @functools.cached_property
    def kept(self) -> list[Indices]:
        """For each part, the rows of its index that are in the subset."""
        if self.subset is None:
            return [np.arange(part.size) for part in self.parts]
        subset = self.subset if isinstance(self.subset, int) else self.fetch(self.subset).decode().split("\n")
        return [subset_indices(index, subset) for index in self.indexes]

    @functools.cached_property
    def starts(self) -> Indices:
        """Where each part begins when they are laid end to end."""
        return np.cumsum([0, *(part.size for part in self.parts[:-1])])

    def length(self) -> int:
        return self.scenario.length(self._labels(), self.fetch)

    def weakness(self) -> str | None:
        return self.scenario.weakness(self._labels())

    def stage_ends(self) -> Indices:
        """How many of these images have been seen after each stage, if the parts come in turn."""
        return np.cumsum([len(self.kept[stage.part]) for stage in self.scenario.stages(len(self.parts))])

    def order(self, seed: int, limit: int | None) -> Indices:
        """The stream, as indices into the whole parts laid end to end."""
        kept = np.concatenate([start + rows for start, rows in zip(self.starts, self.kept, strict=True)])
        return kept[self.scenario.draw(self._labels(), np.random.RandomState(seed), self.fetch)[:limit]]

    def part_of(self, order: Indices) -> Indices:
        return np.searchsorted(self.starts, order, side="right") - 1

    def _labels(self) -> list[Indices]:
        return [index.labels[rows] for index, rows in zip(self.indexes, self.kept, strict=True)]


def subset_indices(index: PartIndex, subset: int | Sequence[str]) -> Indices:
    """The sorted positions of the given keys, or of a fixed sample of that many images.

    The sample is the images whose keys hash lowest: the same ones under every corruption and seed, and a larger sample
    contains every smaller one.
    """
    keys = index.keys.tolist()
    if isinstance(subset, int):
        if not 0 < subset <= len(keys):
            raise InputError(
                f"`subset` is {subset}, but the part has {len(keys)} images. Choose from 1 to {len(keys)}."
            )
        chosen = sorted(range(len(keys)), key=lambda i: hashlib.sha256(keys[i].encode()).digest())[:subset]
    else:
        positions = {key: position for position, key in enumerate(keys)}
        if not subset:
            raise InputError(f"`subset` lists no keys. List one a line, such as {keys[0]}.")
        if absent := [key for key in subset if key not in positions]:
            raise InputError(
                f"{len(absent)} of the {len(subset)} keys in `subset` are not among the part's {len(keys)} images: "
                f"{', '.join(map(repr, absent[:3]))}{', ...' if len(absent) > 3 else ''}. A key looks like {keys[0]!r}."
            )
        chosen = list({positions[key] for key in subset})
    return np.array(sorted(chosen), dtype=np.int64)


def clean_labels(dataset: Dataset, clean_dataset: Dataset, parts: Sequence[Part]) -> Indices:
    """The clean images' labels in the test set's numbering, with -1 for a class that the test set lacks."""
    labels = np.concatenate([index_of(clean_dataset.location, part).labels for part in parts])
    position = {name: label for label, name in enumerate(dataset.classes)}
    if position.keys().isdisjoint(clean_dataset.classes):
        return labels  # The planner refuses this, but a stored plan may have matched its classes by position.
    renumbered: Indices = np.array([position.get(name, -1) for name in clean_dataset.classes])[labels]
    return renumbered


def checksums_of(dataset: Dataset, parts: Sequence[Part]) -> NDArray[np.uint64]:
    return np.concatenate([index_of(dataset.location, part).checksums for part in parts])


def shuffled_clean(labels: Indices, seed: int) -> Indices:
    """All the clean images of the test set's classes, in the order in which they are drawn."""
    return np.random.RandomState(seed).permutation(np.flatnonzero(labels >= 0))


def draw_clean(labels: Indices, clean: Clean, seed: int) -> Indices:
    return shuffled_clean(labels, seed)[: clean.samples]


def draw_studied(labels: Indices, clean: Clean, seed: int, fetch: Fetch) -> Indices:
    return np.frombuffer(fetch(clean.draw), "<i8") if clean.draw else draw_clean(labels, clean, seed)
