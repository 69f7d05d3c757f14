"""Niu et al., "Test-Time Model Adaptation with Only Forward Passes", ICML 2024."""

import math
from collections.abc import Hashable
from typing import Annotated

import torch
from torch import Tensor

import deyo


@deyo.workload(
    passes=28,
    rows=lambda foa: foa.settings.window_length if foa.batch_size == 1 and foa.settings.prompts else 1,
    trial={"population": 6},
)
class FOA(deyo.Windowed):
    """Search without gradients for input tokens that make the features look clean, and shift the last feature back."""

    class Settings(deyo.Settings):
        prompts: Annotated[int, deyo.Range(0)] = 3
        population: Annotated[int, deyo.Range(6)] = 27
        step_size: deyo.Positive = 1.0
        alignment_weight: deyo.NonNegative = 0.4
        shift_momentum: deyo.Fraction = 0.9
        source_samples: Annotated[int, deyo.Range(2)] = 2000
        window_length: Annotated[int, deyo.Range(2)] = 64

    settings: Settings
    _deyo_hint = ", or lower `source_samples`"  # Shown if a grid has too few clean images.

    def setup(self) -> None:
        super().setup()
        deyo.use_source_statistics(self.model)  # A ViT may have BatchNorm in a convolutional stem.
        self.vit, self.head = deyo.PromptedViT(self.model), deyo.Head(self)
        self.clean_samples = self.settings.source_samples
        self.recent: Tensor | None = None
        bound = math.sqrt(6 / (3 * math.prod(self.vit.patch_size) + self.vit.width))
        self.prompt = torch.empty(self.settings.prompts * self.vit.width, dtype=torch.float64).uniform_(-bound, bound)
        if self.settings.prompts:
            self.search = deyo.CMAES(len(self.prompt), self.settings.population, self.settings.step_size)

    def study(self, batches: deyo.Batches) -> None:
        count, sums = 0, torch.zeros((), device=self.device)
        for images, _ in batches:
            features = self.vit(images)[1].double()
            count, sums = count + len(images), sums + torch.stack([features, features.square()]).sum(1)
        self.clean_mean = (sums[0] / count).to(self.dtype)
        self.clean_std = ((sums[1] - sums[0].square() / count) / (count - 1)).clamp(min=0).sqrt().to(self.dtype)

    def preparation_key(self) -> Hashable | None:
        return (FOA, self.settings.source_samples) if type(self) is FOA else None

    def step(self, images: Tensor) -> Tensor:
        batch = self.full_window(images) if self.settings.prompts else None
        if batch is not None and len(batch) > 1:
            winner, tried = self.try_prompts(batch)
            last, mean = tried[winner], tried.mean((0, 1))
        else:  # One image has no standard deviation, so it is predicted with the carried prompt.
            winner, last = -1, self.vit(images, self.tokens(self.prompt))[1][:, -1]
            mean = last.mean(0)
        self.record(winner=winner)

        logits = self.classify(last)
        if winner >= 0 or not self.settings.prompts:
            self.recent = mean if self.recent is None else mean.lerp(self.recent, self.settings.shift_momentum)
        return logits[-len(images) :]

    def frozen_step(self, images: Tensor) -> Tensor:
        return self.classify(self.vit(images, self.tokens(self.prompt))[1][:, -1])

    def classify(self, last: Tensor) -> Tensor:
        """The last features [n, D], shifted back towards the clean mean, to logits [n, C]."""
        return self.head(last if self.recent is None else last + self.clean_mean[-1] - self.recent)

    def try_prompts(self, images: Tensor) -> tuple[int, Tensor]:
        """One round of the search. Return the best candidate's index, and all their last features [K, n, D]."""
        with deyo.seeded(self.seed, "search", self.search.updates):  # So that a window draws as a batch would.
            candidates = torch.cat([self.search.draw(), self.prompt[None]])
        losses, lasts, weight = [], [], self.settings.alignment_weight * len(images) / 64
        for candidate in candidates:
            logits, features = self.vit(images, self.tokens(candidate))
            distance = (features.mean(0) - self.clean_mean).square() + (features.std(0) - self.clean_std).square()
            losses.append(deyo.entropy(logits).sum() + weight * distance.sum())
            lasts.append(features[:, -1])
        winner = self.search.update(candidates, torch.stack(losses).cpu())
        self.prompt = candidates[winner].clone()
        return winner, torch.stack(lasts)

    def tokens(self, prompt: Tensor) -> Tensor:
        return prompt.view(self.settings.prompts, self.vit.width).to(self.device, self.dtype, non_blocking=True)
