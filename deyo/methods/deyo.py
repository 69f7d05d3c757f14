"""Lee et al., "Entropy is not Enough for Test-Time Adaptation", ICLR 2024."""

import math
from typing import Annotated

import torch
from torch import Tensor

import deyo


class DeYO(deyo.Method):
    """Learn from confident predictions that rest on the object's shape, and most from those that do so most."""

    class Settings(deyo.Method.Settings):
        lr: deyo.NonNegative = deyo.defaults.learning_rate_doubled_at_batch_1
        entropy_threshold: deyo.Fraction = deyo.defaults.deyo_entropy_threshold
        entropy_pivot: deyo.Fraction = deyo.defaults.deyo_entropy_pivot
        plpd_threshold: Annotated[float, deyo.Range(-1, 1)] = deyo.defaults.deyo_plpd_threshold
        destroy: deyo.Destroy = "patch"
        patch_grid: Annotated[int, deyo.Range(2)] = 4
        entropy_filter: bool = True
        plpd_filter: bool = True
        entropy_weight: bool = True
        plpd_weight: bool = True

    settings: Settings

    def step(self, images: Tensor) -> Tensor:
        settings = self.settings
        logits: Tensor = self.model(images)
        entropy, max_entropy = deyo.entropy(logits), math.log(logits.shape[1])

        confident = entropy < (settings.entropy_threshold * max_entropy if settings.entropy_filter else math.inf)
        plpd = self.plpd(images, logits, confident)
        selected = confident & (plpd > settings.plpd_threshold) if settings.plpd_filter else confident
        self.record(confident=confident, plpd=plpd, selected=selected)

        rows = selected.nonzero()[:, 0]
        weights = []
        if settings.entropy_weight:
            weights.append((settings.entropy_pivot * max_entropy - entropy[rows].detach()).exp())
        if settings.plpd_weight:
            weights.append(plpd[rows].exp())
        self.update((sum(weights) if weights else 1) * entropy[rows])
        return logits

    @torch.no_grad()
    def plpd(self, images: Tensor, logits: Tensor, confident: Tensor) -> Tensor:
        """The drop in the predicted class's probability once the shape is gone: [B], NaN where it is not measured."""
        settings = self.settings
        plpd = logits.new_full([len(logits)], math.nan)
        if self.can_update and (settings.plpd_filter or settings.plpd_weight):
            rows = confident.nonzero()[:, 0]
            if len(rows):
                destroyed = self.model(deyo.destroy_shape(images, settings.destroy, settings.patch_grid, rows))
                if self.can_update:
                    plpd[rows] = deyo.probability_drop(logits[rows], destroyed).to(plpd.dtype)
        return plpd
