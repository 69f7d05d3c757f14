"""Choosing the clean images that a method studies before its stream."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

import deyo
from pipeline.data.dataset import Dataset
from pipeline.data.manifest import Part
from pipeline.data.preprocessing import Preprocessing
from pipeline.errors import InputError
from pipeline.grid.inputs import Inputs
from pipeline.grid.probes import ProbeChoice, matched_labels
from pipeline.plan.order import checksums_of, shuffled_clean
from pipeline.plan.stream import Clean, Stream

Streamed = tuple[tuple[Dataset, tuple[Part, ...]], ...]  # A stream's test images, and any outliers.


def studied_parts(source: Dataset) -> tuple[Part, ...]:
    training = source.training_part()
    return (training,) if training else tuple(source.part(name, 5) for name in source.default_parts())


@dataclass
class CleanChoice:
    dataset: Dataset
    clean_dataset: Dataset | None
    feeding: Callable[[Dataset, tuple[Part, ...]], Preprocessing]  # How the model gets these parts of a dataset.

    def studied_by(self, method: deyo.Method) -> Clean:
        source, needs = self.clean_dataset or self.dataset, f"it needs {method.clean_samples:,} clean images"
        ways_out = f"Name a packed dataset with enough of them as `clean_dataset`{getattr(method, '_deyo_hint', '')}."
        if source.training_part() is None and self.clean_dataset is None:
            raise InputError(f"{needs}, and the grid has 0. {ways_out}")
        parts = studied_parts(source)
        if (found := int((matched_labels(self.dataset, source, parts) >= 0).sum())) < method.clean_samples:
            raise InputError(f"{needs}, and {source.name} has {found:,} of the test set's classes. {ways_out}")
        return self.images(source, parts, method.clean_samples)

    def images(self, source: Dataset, parts: tuple[Part, ...], samples: int) -> Clean:
        return Clean(samples=samples, parts=parts, preprocessing=self.feeding(source, parts))


class CleanDraws:
    """Keeps the images of a stream and of its probe out of those that its method studies.

    The draw goes on past an image that has the bytes of one of them. So most streams keep the seed's plain draw.
    """

    def __init__(self, dataset: Dataset, source: Dataset, probe: ProbeChoice | None, inputs: Inputs) -> None:
        self.dataset, self.source, self.probe, self.inputs = dataset, source, probe, inputs
        self._seen, self._draw = cache(self._find_seen), cache(self._make_draw)

    def settled(self, stream: Stream, outliers: Dataset | None) -> Stream:
        method = stream.method
        if (clean := method.clean) is None:
            return stream
        seed = 0 if stream.can_share_work and not method.uses_seed else stream.seed  # One pass serves all seeds.
        streamed = ((self.dataset, stream.parts), *([(outliers, stream.outlier_parts)] if outliers else []))
        if (draw := self._draw(clean.parts, clean.samples, streamed, seed)) is None:
            return stream
        method = method.model_copy(update={"clean": clean.model_copy(update={"draw": draw})})
        return stream.model_copy(update={"method": method})

    def _find_seen(self, parts: Sequence[Part], streamed: Streamed) -> NDArray[np.bool_]:
        shown = [checksums_of(*pair) for pair in streamed] + ([self.probe.checksums] if self.probe else [])
        return np.isin(checksums_of(self.source, parts), np.concatenate(shown))

    def _make_draw(self, parts: Sequence[Part], samples: int, streamed: Streamed, seed: int) -> str | None:
        if not (seen := self._seen(parts, streamed)).any():
            return None
        order = shuffled_clean(matched_labels(self.dataset, self.source, parts), seed)
        if not seen[order[:samples]].any():
            return None
        if len(unseen := order[~seen[order]]) < samples:
            owners, fewer = (" or the probe's", ", or lower `probe_samples`") if self.probe else ("", "")
            raise InputError(
                f"it needs {samples:,} clean images, and {self.source.name} has {len(unseen):,} beside "
                f"{len(order) - len(unseen):,} of the test images{owners}, which a method must not see before its "
                f"stream. Name a packed dataset with enough other images as `clean_dataset`{fewer}."
            )
        return self.inputs.add(unseen[:samples].astype("<i8").tobytes(), ".rows")
