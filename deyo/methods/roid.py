"""Marsden, Döbler and Yang, "Universal Test-time Adaptation through Weight Ensembling, Diversity Weighting, and Prior
Correction", WACV 2024."""

from typing import Annotated

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

import deyo


@deyo.workload(rows=lambda roid: roid.settings.window_length if roid.batch_size == 1 else roid.batch_size)
class ROID(deyo.Windowed):
    """Learn from certain and diverse predictions, stay near the source weights, and correct for the class prior."""

    class Settings(deyo.Settings):
        lr: deyo.NonNegative = 2.5e-4
        layers: deyo.Layers = "all"
        temperature: deyo.Positive = 1 / 3
        probability_momentum: deyo.Fraction = 0.9
        source_momentum: deyo.Fraction = 0.99
        weighting: bool = True
        consistency: bool = True
        prior_correction: bool = True
        window_length: Annotated[int, deyo.Range(2)] = 64

    settings: Settings

    def setup(self) -> None:
        super().setup()
        self.calibrated = not self.settings.prior_correction
        self.rows_interact = bool(deyo.batch_norms(self.model))
        self.recent: Tensor | None = None

    def make_optimizer(self) -> torch.optim.Optimizer:
        return deyo.optimizer_for(self, nesterov=True)

    def step(self, images: Tensor) -> Tensor:
        if (batch := self.full_window(images)) is not None:
            logits, selected = self.adapt(batch)
            self.record(selected=selected[-len(images) :])
        else:
            with torch.no_grad():
                logits = self.model(torch.cat(self.window) if self.rows_interact else images)
            self.record(selected=False)
        return logits[-len(images) :]

    def adapt(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """One step on images [n, 3, H, W]. Return their logits [n, C] and which of them were selected [n]."""
        settings = self.settings
        logits = self.model(images)
        count, classes = logits.shape
        probabilities = logits.softmax(1)
        mean = probabilities.detach().mean(0)

        weights, selected = torch.ones_like(logits[:, 0]), torch.ones_like(logits[:, 0], dtype=torch.bool)
        if settings.weighting:
            recent = torch.full_like(mean, 1 / classes) if self.recent is None else self.recent
            diversity = _unit(1 - cosine_similarity(probabilities.detach(), recent[None]))
            weights = (diversity * _unit(-deyo.entropy(logits.detach())) / settings.temperature).exp()
            if weights.isnan().any():  # All rows alike, or only one: the authors' weights would turn NaN.
                return logits, ~selected
            selected = diversity >= diversity.mean()
            self.recent = settings.probability_momentum * recent + (1 - settings.probability_momentum) * mean

        rows = selected.nonzero()[:, 0]
        clipped = probabilities[rows].clamp(max=0.99)
        losses = -(clipped * (clipped / (1 - clipped) + 1e-5).log()).sum(1)
        if settings.consistency:
            losses = losses + deyo.symmetric_cross_entropy(self.model(self.view(images[rows])), logits[rows])
        if self.update((weights[rows] * losses).sum() / self.batch_size):
            self.pull_weights()

        if settings.prior_correction:
            smoothing = max(1 / count, 1 / classes) / mean.max()
            logits = logits * (mean + smoothing) / (1 + smoothing * classes)
        return logits, selected

    def pull_weights(self) -> None:
        deyo.pull(self.learning, self.source_values, self.settings.source_momentum)

    def view(self, images: Tensor) -> Tensor:
        """One view of a normalised batch [B, 3, H, W]."""
        return self.normalise(deyo.views.jitter(self.denormalise(images), padding="reflect", blur_and_noise=False))


def _unit(values: Tensor) -> Tensor:
    return (values - values.min()) / (values.max() - values.min())
