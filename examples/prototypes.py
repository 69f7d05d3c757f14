"""Class prototypes: start from the mean source features of each class, and let them follow the stream.

In a grid with a `clean_dataset`:  methods: [{name: "prototypes.py:Prototypes", samples: 500}]
"""

import torch
from torch.nn.functional import normalize, one_hot

import deyo


class Prototypes(deyo.Method):
    class Settings(deyo.Settings):
        samples: deyo.Count = 2000
        weight: deyo.NonNegative = 10.0
        rate: deyo.Fraction = 0.05

    def setup(self):
        self.clean_samples = self.settings.samples

    @torch.no_grad()
    def study(self, batches):
        sums = 0
        for images, labels in batches:
            logits, features = self.logits_and_features(images)
            sums = sums + class_sums(normalize(features), labels, logits.shape[1])
        self.prototypes = normalize(sums)  # [C, D]. A plain attribute is saved and restored like any other.

    @torch.no_grad()
    def step(self, images):
        logits, features = self.logits_and_features(images)
        features = normalize(features)
        similarity = features @ self.prototypes.T
        logits = logits + self.settings.weight * similarity
        self.record(similarity=similarity.amax(1))
        seen = normalize(class_sums(features, logits.argmax(1), logits.shape[1]))
        self.prototypes = normalize(self.prototypes + self.settings.rate * seen)
        return logits

    def frozen_step(self, images):  # For the batches that a time limit makes it miss.
        logits, features = self.logits_and_features(images)
        return logits + self.settings.weight * (normalize(features) @ self.prototypes.T)


def class_sums(features, labels, classes):
    """Add up features [B, D] by their labels [B], to [C, D]."""
    return one_hot(labels, classes).T.to(features.dtype) @ features
