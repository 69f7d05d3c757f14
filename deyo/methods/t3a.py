"""Iwasawa and Matsuo, "Test-Time Classifier Adjustment Module for Model-Agnostic Domain Generalization",
NeurIPS 2021."""

from collections import defaultdict

import torch
from torch import Tensor
from torch.nn.functional import normalize

import deyo


@deyo.workload(passes=1)
class T3A(deyo.Method):
    """Classify by templates, each made of the most certain features seen for its class. Nothing learns."""

    class Settings(deyo.Settings):
        supports: deyo.Count = 20

    settings: Settings
    calibrated = False

    def setup(self) -> None:
        deyo.use_source_statistics(self.model)
        self.head = deyo.Head(self)
        self.bank: dict[int, tuple[Tensor, Tensor]] = {}  # For each class, unit vectors [k, D] and their entropies [k].

    def step(self, images: Tensor) -> Tensor:
        _, features = self.logits_and_features(images)
        if not self.bank:
            self.templates = torch.zeros_like(self.head.weight)
            self.enter(self.head.weight)
        self.enter(features)
        return features @ self.templates.T

    def frozen_step(self, images: Tensor) -> Tensor:
        logits, features = self.logits_and_features(images)
        return features @ self.templates.T if self.bank else logits

    def enter(self, vectors: Tensor) -> None:
        """Offer vectors [n, D] to the classes that the source head gives them, and renew those classes' templates."""
        logits = self.head(vectors)
        units, entropies = normalize(vectors).split(1), deyo.entropy(logits).split(1)
        offers = defaultdict(list)
        for label, unit, entropy in zip(logits.argmax(1).tolist(), units, entropies, strict=True):
            offers[label].append((unit, entropy))
        for label, new in offers.items():
            entries = [self.bank[label], *new] if label in self.bank else new
            supports, uncertainty = map(torch.cat, zip(*entries, strict=True))
            kept = uncertainty.argsort(stable=True)[: self.settings.supports]
            self.bank[label] = supports[kept], uncertainty[kept]
            self.templates[label] = normalize(self.bank[label][0].sum(0), dim=0)
