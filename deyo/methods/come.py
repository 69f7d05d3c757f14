"""Zhang et al., "COME: Test-time Adaption by Conservatively Minimizing Entropy", ICLR 2025."""

import math

from torch import Tensor
from torch.nn.functional import pad

import deyo


@deyo.workload(passes=2)
class COME(deyo.Method):
    """Tent, on the entropy of an opinion that keeps a share for "I do not know"."""

    class Settings(deyo.Method.Settings):
        layers: deyo.Layers = "all"
        prior_mass: deyo.Positive | None = None  # None is the number of classes.

    settings: Settings

    def step(self, images: Tensor) -> Tensor:
        logits: Tensor = self.model(images)
        norm = logits.norm(dim=1, keepdim=True).clamp(min=1e-12)
        evidence = logits / norm * norm.detach()  # The same values, but a step cannot gain by scaling them up.
        prior = math.log(self.settings.prior_mass or logits.shape[1])
        opinion = pad(evidence, (0, 1), value=prior).softmax(1) + 1e-7
        self.update(-(opinion * opinion.log()).sum(1))
        return logits
