"""The clean images that a method may study before its stream."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator

from torch import Tensor

Batches = Iterable[tuple[Tensor, Tensor]]


@dataclasses.dataclass(frozen=True)
class CleanBatches:
    """Exactly `wanted` images of `batches`, on every pass over them."""

    batches: Batches
    wanted: int
    accept: Callable[[Tensor], Tensor]

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        left = self.wanted
        for images, labels in self.batches:
            images = self.accept(images[:left])
            yield images, labels[:left].to(images.device, copy=True)
            left -= len(images)
            if not left:
                return
        raise ValueError(
            f"The method wants {self.wanted} clean images and got {self.wanted - left}. Give it more, or lower the "
            "setting that asks for them. An iterator can be read only once."
        )
