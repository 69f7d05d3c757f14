"""Wang et al., "Tent: Fully Test-Time Adaptation by Entropy Minimization", ICLR 2021."""

from torch import Tensor

import deyo


@deyo.workload(passes=2)
class Tent(deyo.Method):
    """Minimise the mean entropy of the predictions."""

    def step(self, images: Tensor) -> Tensor:
        logits: Tensor = self.model(images)
        self.update(deyo.entropy(logits))
        return logits
