"""Choosing the images that a scenario's `outliers` mixes in."""

from collections.abc import Sequence

import numpy as np

from pipeline.data.dataset import Dataset
from pipeline.data.manifest import Part
from pipeline.errors import InputError, several
from pipeline.plan.order import checksums_of
from pipeline.plan.outliers import Outliers
from pipeline.plan.scenarios import Scenario

MAX_SHARED = 0.01  # Of a part's images. A strong corruption can make a few different images equal.


class OutlierChoice:
    """A dataset of outliers, and which of its parts goes with each part of the test set."""

    def __init__(self, source: Dataset, name: str, dataset: Dataset) -> None:
        self.source, self.name, self.dataset = source, name, dataset
        self._by_test_part: dict[Part, Part] = {}

    def parts_for(self, test_parts: Sequence[Part]) -> tuple[Part, ...]:
        self._by_test_part |= {part: self._find(part) for part in test_parts if part not in self._by_test_part}
        return tuple(self._by_test_part[part] for part in test_parts)

    @property
    def chosen(self) -> list[Part]:
        """All that `parts_for` has given."""
        return list(dict.fromkeys(self._by_test_part.values()))

    def _find(self, tested: Part) -> Part:
        parts = [part for part in self.source.parts if not part.training] or self.source.parts
        fitting = (part for part in parts if part.name == tested.name and part.severity in (None, tested.severity))
        if (part := parts[0] if len(parts) == 1 else next(fitting, None)) is None:
            raise InputError(
                f"{self.source.location} has no part {tested}, only {several(parts)}. An outlier has the corruption of "
                "the images around it, so make that part with `deyo corrupt`. Or pack the outliers as a single part, "
                "which serves them all."
            )
        shared = np.isin(checksums_of(self.source, [part]), checksums_of(self.dataset, [tested]))
        if shared.mean() > MAX_SHARED:
            raise InputError(
                f"{shared.sum():,} of the {part.size:,} images in {part} of {self.source.location} are also test "
                "images, so they would count both as known and as outliers. To hold classes out, pack the test set "
                "without them."
            )
        return part


def refuse_one_kind(outliers: Outliers, known: int, limit: int | None, seeds: Sequence[int]) -> None:
    """A stream of this many known images must get an outlier, and a `limit` must leave it a known image."""
    if not outliers.count(known):
        raise InputError(f"a `share` of {outliers.share} adds no outlier to {known:,} images. Raise it.")
    for seed in seeds if limit and outliers.mix == "shuffled" else ():  # An even mix starts with a known image.
        if (outliers.mixed_into(np.zeros(known, np.int64), [known], seed)[1][:limit] >= 0).all():
            raise InputError(f"with the seed {seed}, the first {limit:,} images are all outliers. Raise `limit`.")


def may_fall_in_step(scenario: Scenario) -> bool:
    """Whether a time limit meets an even mix whose batches are too small to each hold both kinds of image."""
    if not (outliers := scenario.outliers) or not scenario.stream_speed or outliers.mix != "even":
        return False
    return not 1 <= scenario.batch_size * outliers.share <= scenario.batch_size - 1
