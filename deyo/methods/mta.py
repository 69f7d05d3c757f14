"""Zanella and Ben Ayed, "On the Test-Time Zero-Shot Generalization of Vision-Language Models: Do We Really Need
Prompt Learning?", CVPR 2024."""

from collections.abc import Callable
from typing import Annotated

import torch
from torch import Tensor

import deyo


@deyo.workload(passes=64, trial={"views": 5})
class MTA(deyo.MultiView):
    """Seek the mode of the views' features, weighing the views on the way, and classify it. Nothing learns."""

    class Settings(deyo.MultiView.Settings):
        views: Annotated[int, deyo.Range(5)] = 64
        entropy_weight: deyo.Positive = 0.2
        affinity_weight: deyo.NonNegative = 4.0

    settings: Settings
    uses_order = False

    def predict(self, views: Tensor) -> Tensor:
        logits, features = self.logits_and_features(views)
        affinity = self.settings.affinity_weight * logits.softmax(1) @ logits.softmax(1).T
        distances = (features[:, None] - features).square().sum(2)
        widths = distances.sort(1).values[:, 1 : 1 + int(0.3 * (len(views) - 1))].mean(1)

        def density(at: Tensor) -> Tensor:
            return (-(features - at).square().sum(1) / widths).exp()

        def reweigh(old: Tensor) -> Tensor:
            return ((density(mode) + affinity @ old) / self.settings.entropy_weight).softmax(0)

        def shift(old: Tensor) -> Tensor:
            mean = (weights * density(old)) @ features
            return mean / mean.square().sum().sqrt()

        weights, mode = torch.full_like(widths, 1 / len(views)), features[0]
        for _ in range(5):
            weights = _settle(reweigh, weights)
            mode = _settle(shift, mode)
        # Identical views have no width, and so no mode.
        return self.model.logits(torch.where(mode.isfinite().all(), mode, features[0]))


def _settle(update: Callable[[Tensor], Tensor], value: Tensor) -> Tensor:
    """Up to five updates, ending with the first that is below 1e-6. A `break` would wait for the device each time."""
    settled = torch.zeros((), dtype=torch.bool, device=value.device)
    for _ in range(5):
        old, value = value, torch.where(settled, value, update(value))
        settled = (value - old).norm() < 1e-6
    return value
