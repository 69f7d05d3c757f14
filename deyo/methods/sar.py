"""Niu et al., "Towards Stable Test-Time Adaptation in Dynamic Wild World", ICLR 2023."""

import math
from typing import Literal

import torch
from torch import Tensor

import deyo

RADIUS = 0.05


@deyo.workload(passes=4)
class SAR(deyo.Method):
    """Minimise the entropy of confident predictions at the worst nearby weights, and recover from a collapse."""

    class Settings(deyo.Method.Settings):
        lr: deyo.NonNegative = deyo.defaults.learning_rate_doubled_at_batch_1
        entropy_threshold: deyo.Fraction = 0.4
        variant: Literal["deyo", "original"] = "deyo"
        reset_below: deyo.NonNegative = deyo.defaults.sar_reset_below

    settings: Settings

    def setup(self) -> None:
        self.running_loss: float | None = None

    def step(self, images: Tensor) -> Tensor:
        logits: Tensor = self.model(images)
        entropy, threshold = deyo.entropy(logits), self.settings.entropy_threshold * math.log(logits.shape[1])
        confident = entropy < threshold
        self.record(confident=confident, selected=False)

        rows = confident.nonzero()[:, 0]
        if self.can_update and (len(rows) or self.settings.variant == "original"):
            if len(rows):
                self.sharpness_aware_gradient(images, rows, entropy[rows].mean(), threshold)
            self.update(entropy[:0], even_if_empty=True)  # On that gradient, or else on momentum alone.

        reset = self.running_loss is not None and self.running_loss < self.settings.reset_below
        if reset:
            self.restore_source()
        self.record(reset=reset)
        return logits

    def sharpness_aware_gradient(self, images: Tensor, rows: Tensor, first_loss: Tensor, threshold: float) -> None:
        """Climb the first loss, and leave in `.grad` the gradient of the `rows` that are still confident there."""
        gradients = torch.autograd.grad(first_loss, self.learning, materialize_grads=True)
        scale = RADIUS / (torch.cat([gradient.flatten() for gradient in gradients]).norm() + 1e-12)
        start = [parameter.data for parameter in self.learning]
        for parameter, gradient in zip(self.learning, gradients, strict=True):
            parameter.data = parameter.data + scale * gradient

        logits = self.model(images)[rows] if self.settings.variant == "original" else self.model(images[rows])
        entropy = deyo.entropy(logits)
        kept = (entropy < threshold).nonzero()[:, 0]
        if len(kept) and self.can_update:
            loss = entropy[kept].mean()
            loss.backward()
            before = self.running_loss
            self.running_loss = loss.item() if before is None else 0.9 * before + 0.1 * loss.item()
            self.record(selected=self.records["selected"].index_fill(0, rows[kept], True))

        for parameter, value in zip(self.learning, start, strict=True):
            parameter.data = value
