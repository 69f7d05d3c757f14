"""No adaptation: the baseline of every table."""

from torch import Tensor

import deyo


@deyo.workload(passes=1)
class Source(deyo.Method):
    """The source model in evaluation mode."""

    class Settings(deyo.Settings):
        pass

    uses_order = False
    uses_seed = False

    def setup(self) -> None:
        deyo.use_source_statistics(self.model)

    def step(self, images: Tensor) -> Tensor:
        logits: Tensor = self.model(images)
        return logits
