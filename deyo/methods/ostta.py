"""Lee et al., "Towards Open-Set Test-Time Adaptation Utilizing the Wisdom of Crowds in Entropy Minimization",
ICCV 2023."""

import copy

import torch
from torch import Tensor

import deyo


@deyo.workload(passes=3)
class OSTTA(deyo.Method):
    """Lower the entropy only where adapting has not made the source model's class less probable."""

    class Settings(deyo.Settings):
        lr: deyo.NonNegative = 1e-3
        layers: deyo.Layers = "all"
        diversity_weight: deyo.NonNegative = 0.5

    settings: Settings

    def setup(self) -> None:
        self.source = copy.deepcopy(self.model).requires_grad_(False)
        self.has_stepped = False

    def step(self, images: Tensor) -> Tensor:
        before, classes = self.source(images).softmax(1).max(1, keepdim=True)
        logits: Tensor = self.model(images)
        # Until the first step all rows tie, but a pass with gradient may round differently from one without.
        selected = (logits.softmax(1).gather(1, classes) >= before)[:, 0] | (not self.has_stepped)
        self.record(selected=selected)

        entropy = torch.where(selected, deyo.entropy(logits), 0).sum() / selected.sum().clamp(min=1)
        diversity = deyo.entropy(logits.log_softmax(1).logsumexp(0, keepdim=True))[0]  # Of the mean prediction.
        self.has_stepped |= self.update(entropy - self.settings.diversity_weight * diversity, even_if_empty=True)
        return logits
