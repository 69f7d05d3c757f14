"""Chen et al., "ZeroSiam: An Efficient Asymmetry for Test-Time Entropy Optimization Without Collapse", ICLR 2026."""

from typing import Any

import torch
from torch import Tensor, nn

import deyo


def _rate(convolutional: float, transformer: float) -> Any:
    """A multiple of DeYO's learning rate on ImageNet-C."""

    def decide(at: deyo.defaults.Situation) -> float:
        size = 2 if at.batch_size == 1 else at.batch_size
        times = transformer if at.transformer else convolutional
        return times * 1e-3 * size / 64 if at.transformer and not at.clip else times * 2.5e-4 * min(size / 32, 1)

    return deyo.defaults.rule(decide)


@deyo.workload(passes=2)
class ZeroSiam(deyo.Method):
    """Minimise the entropy behind a learnt predictor, and tie that branch to the plain prediction."""

    class Settings(deyo.Settings):
        lr: deyo.NonNegative = _rate(convolutional=10, transformer=5)
        layers: deyo.Layers = "all"
        predictor_lr: deyo.NonNegative = _rate(convolutional=100, transformer=5)
        alignment_weight: deyo.NonNegative = 1.0

    settings: Settings

    def setup(self) -> None:
        self.head = deyo.Head(self)
        self.predictor = nn.Parameter(torch.eye(self.head.width))

    def make_optimizer(self) -> torch.optim.Optimizer:
        norms = [parameter for parameter in self.learning if parameter is not self.predictor]
        predictor = {"params": self.predictor, "lr": self.settings.predictor_lr}
        return deyo.optimizer_for(self, [{"params": norms}, predictor])

    def step(self, images: Tensor) -> Tensor:
        logits, features = self.logits_and_features(images)
        plain, behind = logits.detach().log_softmax(1), self.head(features @ self.predictor.T).log_softmax(1)
        divergences = ((plain.exp() - behind.exp()) * (plain - behind)).sum(1)  # KL both ways, added up.
        self.update(deyo.entropy(behind) + self.settings.alignment_weight * divergences)
        return logits
