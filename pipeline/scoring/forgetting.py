"""A method's accuracy on the probe's images, before its stream and after each visit."""

from collections.abc import Sequence
from typing import NamedTuple

PROBE_METRICS = ("probe_accuracy_before", "probe_accuracy", "forgetting")


class Tally(NamedTuple):
    """One probe, made when the stream had shown `position` images."""

    position: int
    images: int
    right: int

    @property
    def accuracy(self) -> float:
        return 100 * self.right / self.images


def probe_metrics(probes: Sequence[Tally]) -> dict[str, float | None]:
    if not probes:
        return {}
    first, last = probes[0].accuracy, probes[-1].accuracy
    return dict(zip(PROBE_METRICS, (first, last, first - last), strict=True))
