"""Gao, Zhang and Liu, "Unified Entropy Optimization for Open-Set Test-Time Adaptation", CVPR 2024."""

import copy
import math
from collections.abc import Hashable
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

import deyo


@deyo.workload(passes=3)
class UniEnt(deyo.EATA):
    """Lower the entropy of the images that look like a known class, and raise that of the others."""

    class Settings(deyo.EATA.Settings):
        lr: deyo.NonNegative = 1e-3
        base: Literal["eata", "tent"] = "eata"
        split: Literal["soft", "hard"] = "soft"
        outlier_weight: deyo.NonNegative = 0.2
        diversity_weight: deyo.NonNegative = 1.0

    settings: Settings

    def setup(self) -> None:
        self.refuse_single_images(
            "UniEnt splits each batch into known images and outliers, so it needs a batch size of at least 2."
        )
        super().setup()
        if self.settings.base == "tent":
            self.clean_samples = 0
        self.head, self.source = deyo.Head(self), copy.deepcopy(self.model).requires_grad_(False)

    def preparation_key(self) -> Hashable | None:
        shareable = self.clean_samples and type(self) is UniEnt
        return (UniEnt, self.settings.layers, self.settings.fisher_samples) if shareable else None

    def step(self, images: Tensor) -> Tensor:
        settings, posteriors = self.settings, lower_posteriors(self.outlier_scores(images))
        known = posteriors.to(self.device, self.dtype, non_blocking=True)
        self.record(known=known)

        logits: Tensor = self.model(images)
        entropy = deyo.entropy(logits)
        if settings.split == "soft":
            offered = known * entropy
            lowered, raised = offered.mean(), ((1 - known) * entropy).mean()
        else:
            offered = torch.where(known > 0.5, entropy, math.inf)  # EATA's filter lets no infinite entropy pass.
            lowered, raised = _mean(entropy, known > 0.5), _mean(entropy, known <= 0.5)
        if settings.base == "eata":
            losses = self.weighted_entropies(logits, offered)
            lowered = losses.sum() / max(len(losses), 1) + self.penalty()
        diversity = deyo.entropy(logits.log_softmax(1).logsumexp(0, keepdim=True))[0]  # Of the mean prediction.
        if not posteriors.isnan().any():
            loss = lowered - settings.outlier_weight * raised - settings.diversity_weight * diversity
            self.update(loss, even_if_empty=True)
        return logits

    @torch.no_grad()
    def outlier_scores(self, images: Tensor) -> Tensor:
        """From 0 to 1 within the batch, [B], in float64 on the CPU. They are NaN if all images score alike."""
        features = self.logits_and_features(images, self.source)[1]
        cosines = (normalize(features) @ normalize(self.head.weight).T).amax(1).cpu().double()
        return 1 - (cosines - cosines.min()) / (cosines.max() - cosines.min())


def lower_posteriors(scores: Tensor) -> Tensor:
    """Fit two Gaussians to scores [B] by EM, and return each score's posterior for the one with the lower mean."""
    if scores.isnan().any():
        return scores
    # Start from the cut with the most variance between its sides, and so the least within. The authors draw theirs.
    ordered, below = scores.sort().values, torch.arange(1, len(scores))
    sums = (ordered - ordered.mean()).cumsum(0)[:-1]
    cut = (sums.square() / (below * (len(scores) - below))).argmax()
    means, joint = _gaussians(scores, one_hot((scores > ordered[cut]).long(), 2).double())
    likelihood = -math.inf
    for _ in range(100):
        before, likelihood = likelihood, joint.logsumexp(1).mean().item()
        means, joint = _gaussians(scores, joint.softmax(1))
        if abs(likelihood - before) < 1e-3:
            break
    return joint.softmax(1)[:, means.argmin()]


def _gaussians(scores: Tensor, posteriors: Tensor) -> tuple[Tensor, Tensor]:
    """An M-step from posteriors [B, 2]: the two means, and the log of each score's joint density with each, [B, 2]."""
    sizes = posteriors.sum(0)
    means = scores @ posteriors / sizes
    squares = (scores[:, None] - means).square()
    variances = (posteriors * squares).sum(0) / sizes + 1e-6
    return means, (sizes / len(scores)).log() - (squares / variances + (2 * math.pi * variances).log()) / 2


def _mean(values: Tensor, rows: Tensor) -> Tensor:
    """0 where there are no rows."""
    return torch.where(rows, values, 0).sum() / rows.sum().clamp(min=1)
