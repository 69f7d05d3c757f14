"""Test-time normalisation (Nado et al., 2020; Schneider et al., NeurIPS 2020)."""

from torch import Tensor

import deyo


@deyo.workload(passes=1)
class BN(deyo.Method):
    """BatchNorm uses each batch's own statistics, and nothing learns."""

    class Settings(deyo.Settings):
        pass

    def setup(self) -> None:
        if not deyo.batch_norms(self.model):
            raise ValueError(
                f"{type(self.model).__name__} has no BatchNorm layer, so bn has nothing to adapt and would equal "
                "source. Use source for this model. A BatchNorm that is written by hand needs the buffers "
                "`running_mean` and `running_var`, of shape [channels]."
            )

    def step(self, images: Tensor) -> Tensor:
        logits: Tensor = self.model(images)
        return logits
