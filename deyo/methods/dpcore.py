"""Zhang et al., "DPCore: Dynamic Prompt Coreset for Continual Test-Time Adaptation", ICML 2025."""

import math
from collections.abc import Hashable
from typing import Annotated

import numpy as np
import torch
from torch import Tensor, nn

import deyo


@deyo.workload(passes=5, trial={"new_steps": 2})
@deyo.shared_settings(optimizer="adamw", refuse={"steps": "it takes one step, or `new_steps` for a new prompt"})
class DPCore(deyo.Method):
    """Keep a prompt for each domain met so far. Reuse a blend of them where that helps, or else learn another."""

    class Settings(deyo.Settings):
        lr: deyo.NonNegative = 0.1
        prompts: deyo.Count = 8
        new_steps: deyo.Count = 50
        temperature: deyo.Positive = 3.0
        reuse_below: deyo.NonNegative = 0.8
        core_rate: deyo.Fraction = 0.999
        source_samples: Annotated[int, deyo.Range(2)] = 400
        source_entropy: deyo.Fraction = 0.355

    settings: Settings
    _deyo_hint = ", or lower `source_samples`"  # Shown if a grid has too few clean images.

    def setup(self) -> None:
        self.refuse_single_images(
            "DPCore takes each batch's standard deviation, so it needs a batch size of at least 2."
        )
        deyo.use_source_statistics(self.model)  # A ViT may have BatchNorm in a convolutional stem.
        self.vit, self.clean_samples = deyo.PromptedViT(self.model), self.settings.source_samples
        bound = math.sqrt(6 / (3 * math.prod(self.vit.patch_size) + self.vit.width))
        first = np.random.RandomState(self.seed % 2**32).uniform(-bound, bound, (self.settings.prompts, self.vit.width))
        self.prompt = nn.Parameter(torch.from_numpy(first).to(self.device, self.dtype))
        self.core_prompts = self.prompt.new_empty(0, *first.shape)
        self.core_statistics = self.prompt.new_empty(0, 2, self.vit.width)

    @torch.no_grad()
    def study(self, batches: deyo.Batches) -> None:
        features, confident = [], []
        for images, _ in batches:
            logits = self.vit(images, self.prompt)[0]
            confident.append(deyo.entropy(logits) < self.settings.source_entropy * math.log(logits.shape[1]))
            features.append(self.vit(images)[1][:, -1])
        seen = torch.cat(features)
        kept = seen[torch.cat(confident)]
        if len(kept) < 2 and len(seen) == self.clean_samples:
            raise ValueError(
                f"DPCore needs two clean images on which the model is confident, and found {len(kept)} among "
                f"{len(seen)}. Raise `source_entropy`, which is {self.settings.source_entropy}, or `source_samples`."
            )
        # A step that is only tried or timed follows fewer images, and perhaps has random weights.
        self.clean = _statistics(kept if len(kept) >= 2 else seen)

    def preparation_key(self) -> Hashable | None:
        settings = self.settings.prompts, self.settings.source_samples, self.settings.source_entropy
        return (DPCore, *settings) if type(self) is DPCore else None

    def step(self, images: Tensor) -> Tensor:
        self.record(new=False)
        logits, features = self.vit(images)
        if len(images) == 1 or not features.isfinite().all():  # An entry of NaN would spoil every later blend.
            return logits
        plain = _statistics(features[:, -1])
        if len(self.core_prompts):
            weights = (-_distance(self.core_statistics, plain) / self.settings.temperature).softmax(0)[:, None, None]
            blend = (weights * self.core_prompts).sum(0)
            logits, prompted = self.look(images, blend)
            if _distance(prompted, self.clean) < self.settings.reuse_below * _distance(plain, self.clean):
                self.tune(images, blend, steps=1)
                moves = prompted - self.core_statistics
                moves[:, 1].clamp_(min=0)  # A standard deviation only grows.
                self.core_statistics += self.settings.core_rate * weights * moves
                self.core_prompts += self.settings.core_rate * weights * (self.prompt.detach() - self.core_prompts)
                return logits
        logits = self.tune(images, self.source_values[0], self.settings.new_steps)
        self.core_statistics = torch.cat([self.core_statistics, plain[None]])
        self.core_prompts = torch.cat([self.core_prompts, self.prompt.detach()[None]])
        self.record(new=True)
        return logits

    def frozen_step(self, images: Tensor) -> Tensor:
        """With the latest batch's prompt, since choosing among the core's would take a second pass."""
        return self.vit(images, self.prompt if len(self.core_prompts) else None)[0]

    def tune(self, images: Tensor, start: Tensor, steps: int) -> Tensor:
        """Learn `self.prompt` from `start`, with a new optimizer. Return the logits from before the last update."""
        self.prompt.detach().copy_(start)
        self.optimizer.state.clear()
        for _ in range(steps):
            logits, statistics = self.look(images, self.prompt)
            self.update(_distance(statistics, self.clean))
        return logits

    def look(self, images: Tensor, prompt: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """One pass: the logits [B, C], and the statistics [2, D] of the classifier's input."""
        logits, features = self.vit(images, prompt)
        return logits, _statistics(features[:, -1])


def _statistics(features: Tensor) -> Tensor:
    return torch.stack([features.mean(0), features.std(0)])


def _distance(statistics: Tensor, others: Tensor) -> Tensor:
    """From [..., 2, D] twice to [...]."""
    distance: Tensor = (statistics - others).norm(dim=-1).sum(-1)
    return distance
