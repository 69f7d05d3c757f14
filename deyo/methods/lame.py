"""Boudiaf et al., "Parameter-free Online Test-time Adaptation", CVPR 2022."""

import math
from collections.abc import Iterator
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import normalize

import deyo


@deyo.workload(passes=1)
class LAME(deyo.Method):
    """Leave the model as it is, and pull together the predictions of images with similar features."""

    class Settings(deyo.Settings):
        affinity: Literal["rbf", "knn", "linear"] = "rbf"
        neighbours: deyo.Count = 5
        symmetric: bool = False

    settings: Settings

    def setup(self) -> None:
        deyo.use_source_statistics(self.model)
        self.classifier.eval()  # Asking for it refuses a model without one now, and not at the first batch.

    def step(self, images: Tensor) -> Tensor:
        logits, features = self.logits_and_features(images)
        affinity = self.affinity(normalize(features))
        if affinity is None:
            return logits.softmax(1).clamp(min=1e-20).log()
        if self.settings.symmetric:
            affinity = (affinity + affinity.T) / 2

        rounds, energy = _rounds(affinity, unary=-(logits.softmax(1) + 1e-10).log()), math.inf
        for done in range(1, 101):
            before, (assignment, energy) = energy, next(rounds)
            if done >= 3 and abs(energy - before) <= 1e-8 * abs(before):
                break
        return assignment.clamp(min=1e-20).log()

    def affinity(self, features: Tensor) -> Tensor | None:
        """Unit features [n, D] to weights [n, n], or None where the kernel has no width and its authors' gives NaN."""
        count, neighbours = len(features), self.settings.neighbours
        if self.settings.affinity == "linear":
            return features @ features.T
        # The shortcut by matrix product would not give an image a distance of exactly zero from itself.
        exact = features.to(torch.promote_types(features.dtype, torch.float32))  # `cdist` takes no half precision.
        distances = torch.cdist(exact, exact, compute_mode="donot_use_mm_for_euclid_dist").to(features.dtype)
        if self.settings.affinity == "knn":
            nearest = distances.fill_diagonal_(math.inf).topk(min(neighbours, count - 1), largest=False).indices
            return torch.zeros_like(distances).scatter_(1, nearest, 1.0)
        width = distances.topk(min(neighbours, count), largest=False).values[:, -1].mean()
        return None if width == 0 else (-distances.square() / (2 * width.square())).exp()


def _rounds(affinity: Tensor, unary: Tensor) -> Iterator[tuple[Tensor, float]]:
    """Each round's assignment [n, C] and energy. They are made 20 at a time, since reading waits for the device."""
    assignment = (-unary).softmax(1)
    while True:
        assignments, energies = [], []
        for _ in range(20):
            pull = affinity @ assignment
            assignment = (pull - unary).softmax(1)
            assignments.append(assignment)
            energies.append((assignment * (unary - pull + assignment.clamp(min=1e-20).log())).sum())
        yield from zip(assignments, torch.stack(energies).tolist(), strict=True)
