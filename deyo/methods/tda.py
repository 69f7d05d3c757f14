"""Karmanov et al., "Efficient Test-Time Adaptation of Vision-Language Models", CVPR 2024."""

import math

import torch
from torch import Tensor

import deyo

VARIANTS = deyo.defaults.IMAGENET_VARIANTS
WEIGHTS = {"imagenet-v2": 1, "imagenet-r": 1, "imagenet-sketch": 2.363, "caltech101": 5, "eurosat": 4}
WEIGHTS |= {"food101": 1, "flowers": 1, "cars": 1, "ucf101": 3}
SHARPNESSES = {"imagenet-v2": 8, "imagenet-r": 8, "imagenet-sketch": 7.45, "dtd": 3, "sun397": 3, "eurosat": 8}
SHARPNESSES |= {"aircraft": 2, "food101": 1, "pets": 7, "cars": 7, "ucf101": 8}


@deyo.workload(passes=1)
class TDA(deyo.MultiView):
    """Correct the logits by two caches of earlier features: confident ones vote for a class, unsure ones against."""

    class Settings(deyo.MultiView.Settings):
        views: deyo.Count = deyo.defaults.by_dataset(1, dict.fromkeys(VARIANTS, 64))
        augmix: bool = deyo.defaults.by_dataset(False, dict.fromkeys(VARIANTS, True))
        positive_shots: deyo.Count = 3
        positive_weight: deyo.NonNegative = deyo.defaults.by_dataset(2.0, WEIGHTS)
        positive_sharpness: deyo.NonNegative = deyo.defaults.by_dataset(5.0, SHARPNESSES)
        negative_shots: deyo.Count = 2
        negative_weight: deyo.NonNegative = 0.117
        negative_sharpness: deyo.NonNegative = 1.0
        entropy_low: deyo.Fraction = 0.2
        entropy_high: deyo.Fraction = 0.5
        mask_low: deyo.Fraction = 0.03
        mask_high: deyo.Fraction = 1.0

    settings: Settings

    def setup(self) -> None:
        super().setup()
        if 1 < self.settings.views < 10:
            raise ValueError(f"views must be 1 or at least 10, since a tenth are kept, not {self.settings.views}.")
        self.positive = Cache(self.model.head.texts, self.settings.positive_shots)
        self.negative = Cache(self.model.head.texts, self.settings.negative_shots)

    def step(self, images: Tensor) -> Tensor:
        if self.settings.views > 1:
            return super().step(images)
        return torch.stack([self.correct(row) for row in self.logits_and_features(images)[1].split(1)])

    def frozen_step(self, images: Tensor) -> Tensor:
        keys = self.logits_and_features(images)[1]
        return torch.stack([self.with_votes(z, key) for z, key in zip(self.zero_shot(keys), keys, strict=True)])

    def predict(self, views: Tensor) -> Tensor:
        return self.correct(self.logits_and_features(views)[1])

    def correct(self, features: Tensor) -> Tensor:
        """Offer an image to the caches, by its views' features [V, D], and return its corrected logits [C]."""
        settings = self.settings
        logits = self.zero_shot(features)
        kept = self.by_confidence(logits)[: max(1, int(0.1 * len(features)))]
        key, z, q = features[kept].mean(0), logits[kept].mean(0), logits[kept].softmax(1).mean(0)
        label, entropy = z.argmax(0, keepdim=True), -q.xlogy(q).sum()
        self.positive.offer(label, entropy, key, torch.arange(len(z), device=z.device) == label)
        share = entropy / math.log2(len(z))  # Nats over bits, as in the authors' code.
        unsure = (settings.entropy_low < share) & (share < settings.entropy_high)
        mask = (settings.mask_low < q) & (q < settings.mask_high)
        self.negative.offer(label, entropy.masked_fill(~unsure, torch.inf), key, mask)
        return self.with_votes(z, key)

    def zero_shot(self, features: Tensor) -> Tensor:
        return self.model.logits(features) * (100 / self.model.scale)  # The authors' scale is fixed.

    def with_votes(self, z: Tensor, key: Tensor) -> Tensor:
        """One image's logits [C], corrected by the caches' entries that lie near its feature [D]."""
        settings = self.settings
        support = settings.positive_weight * self.positive.votes(key, settings.positive_sharpness)
        return z + support - settings.negative_weight * self.negative.votes(key, settings.negative_sharpness)


class Cache:
    """For each label, the entries of lowest entropy. It has a fixed size, so that no offer waits for the device."""

    def __init__(self, texts: Tensor, shots: int) -> None:
        classes, width = texts.shape
        self.entropies = texts.new_full((classes, shots), torch.inf)  # Of an empty place.
        self.keys, self.values = texts.new_zeros(classes, shots, width), texts.new_zeros(classes, shots, classes)

    def offer(self, label: Tensor, entropy: Tensor, key: Tensor, classes: Tensor) -> None:
        """Oust the worst entry of `label` [1], if this one is better. It will vote on the `classes`, a mask [C]."""
        place = label, self.entropies[label].argmax(1)
        better = entropy < self.entropies[place]
        for table, value in ((self.entropies, entropy), (self.keys, key), (self.values, classes)):
            table[place] = torch.where(better, value, table[place])

    def votes(self, key: Tensor, sharpness: float) -> Tensor:
        return (-sharpness * (1 - self.keys @ key)).exp().flatten() @ self.values.flatten(0, 1)
