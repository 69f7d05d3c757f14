"""A stream that does not wait for its method (Alfarra et al., ICML 2024)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from torch import Tensor

import deyo


@dataclass
class Clock:
    """Its time is the passes that the method counts, so the same batches are missed on every machine."""

    stream_speed: float | None  # None for a stream that waits.
    backward_cost: float = 1.5
    to_miss: int = 0  # The batches that will arrive before the method is free again.
    missed_images: int = 0

    def serve(self, method: deyo.Method, images: Tensor, originals: Sequence[Tensor] | None = None) -> Tensor:
        """The next batch's logits. If the method is still busy, its model predicts them as it stands."""
        if self.to_miss:
            self.to_miss -= 1
            self.missed_images += len(images)
            return method.predict_frozen(images)
        forward, backward = method.forward_images, method.backward_images
        logits: Tensor = method(images, originals)
        if self.stream_speed:
            # Fractions of the decimals as they were written: in floats, 0.28 times 25 is more than 7.
            speed, backward_cost = Fraction(str(self.stream_speed)), Fraction(str(self.backward_cost))
            rows = method.forward_images - forward + backward_cost * (method.backward_images - backward)
            self.to_miss = max(0, math.ceil(speed * rows / len(images)) - 1)
        return logits
