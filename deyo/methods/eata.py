"""Niu et al., "Efficient Test-Time Model Adaptation without Forgetting", ICML 2022."""

import math
from collections.abc import Hashable

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, cross_entropy

import deyo


class ETA(deyo.Method):
    """Learn from confident predictions that differ from the recent ones. EATA and RDumb each add to this."""

    class Settings(deyo.Method.Settings):
        layers: deyo.Layers = "all"
        entropy_threshold: deyo.Fraction = 0.4
        similarity_threshold: deyo.NonNegative = 0.05

    settings: Settings

    def setup(self) -> None:
        self.recent: Tensor | None = None

    def step(self, images: Tensor) -> Tensor:
        logits: Tensor = self.model(images)
        if len(losses := self.weighted_entropies(logits, deyo.entropy(logits))) and self.can_update:
            self.update(losses + self.penalty())
        return logits

    def weighted_entropies(self, logits: Tensor, entropy: Tensor) -> Tensor:
        """Select rows by their logits [B, C] and entropy [B], remember their predictions, and return their losses."""
        probabilities = logits.detach().softmax(1)
        threshold = self.settings.entropy_threshold * math.log(logits.shape[1])

        selected = confident = entropy < threshold
        if self.recent is not None:
            similarity = cosine_similarity(probabilities, self.recent[None]).abs()
            selected = confident & (similarity < self.settings.similarity_threshold)
        self.record(confident=confident, selected=selected)

        rows = selected.nonzero()[:, 0]
        if len(rows) and self.can_update:
            mean = probabilities[rows].mean(0)
            self.recent = mean if self.recent is None else 0.9 * self.recent + 0.1 * mean
        return (threshold - entropy[rows].detach()).exp() * entropy[rows]

    def penalty(self) -> Tensor | float:
        return 0.0


class EATA(ETA):
    """ETA, with the weights that matter on clean images held near their source values."""

    class Settings(ETA.Settings):
        fisher_weight: deyo.NonNegative = 2000.0
        fisher_samples: deyo.Count = 2000

    settings: Settings
    _deyo_hint = ", lower `fisher_samples`, or set `fisher_weight: 0`"  # Shown if a grid has too few clean images.

    def setup(self) -> None:
        super().setup()
        self.clean_samples = self.settings.fisher_samples if self.settings.fisher_weight else 0

    def study(self, batches: deyo.Batches) -> None:
        total, count = torch.zeros_like(_flat(self.source_values)), 0
        for images, _ in batches:
            logits = self.model(images)
            loss = cross_entropy(logits, logits.argmax(1))
            total += _flat(list(torch.autograd.grad(loss, self.learning, materialize_grads=True))) ** 2
            count += 1
        self.fisher = total / count

    def preparation_key(self) -> Hashable | None:
        # A subclass may study by other settings too, so it has to say for itself what can be shared.
        shareable = self.clean_samples and type(self) is EATA
        return (EATA, self.settings.layers, self.settings.fisher_samples) if shareable else None

    def penalty(self) -> Tensor | float:
        if not self.settings.fisher_weight:
            return 0.0
        drift = _flat(list(self.learning)) - _flat(self.source_values)
        return self.settings.fisher_weight * (self.fisher * drift**2).sum()


def _flat(tensors: list[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])
