"""Murphy et al., "NEO: No-Optimization Test-Time Adaptation through Latent Re-Centering", arXiv 2510.05635, 2025."""

from typing import Annotated

import torch
from torch import Tensor

import deyo


@deyo.workload(passes=1)
class NEO(deyo.Method):
    """Move the stream's mean feature to the origin. Nothing learns."""

    class Settings(deyo.Settings):
        rate: Annotated[float, deyo.Range(0, 1, exclude_low=True)] | None = None  # None is the mean of all so far.

    settings: Settings

    def setup(self) -> None:
        deyo.use_source_statistics(self.model)
        self.head = deyo.Head(self)
        self.centre = torch.zeros((), dtype=self.dtype, device=self.device)

    def step(self, images: Tensor) -> Tensor:
        _, features = self.logits_and_features(images)
        rate = self.settings.rate or len(images) / (self.position + len(images))
        self.centre = (1 - rate) * self.centre + rate * features.mean(0)
        return self.head(features - self.centre)

    def frozen_step(self, images: Tensor) -> Tensor:
        return self.head(self.logits_and_features(images)[1] - self.centre)
