"""Maharana et al., "BATCLIP: Bimodal Online Test-Time Adaptation for CLIP", ICCV 2025."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import normalize

import deyo


@deyo.workload(passes=3)
class BATCLIP(deyo.Method):
    """Adapt both towers: lower the entropy, pull each class's images to its text, and push the classes apart."""

    class Settings(deyo.Settings):
        lr: deyo.NonNegative = deyo.defaults.by_dataset(5e-4, {"cifar10-c": 1e-3})
        layers: deyo.Layers = "all"
        optimizer: Literal["adam", "adamw"] = deyo.defaults.by_dataset("adamw", {"cifar100-c": "adam"})
        weight_decay: deyo.NonNegative = 0.01

    settings: Settings
    model: deyo.ZeroShot
    uses_texts = True

    def setup(self) -> None:
        self.texts = deyo.ClassTexts(self.model)
        if (count := len(self.model.templates)) > 1:
            raise ValueError(f"BATCLIP is defined for one template, and the model has {count}. Give it one.")

    def make_optimizer(self) -> torch.optim.Optimizer:
        adam = torch.optim.Adam if self.settings.optimizer == "adam" else torch.optim.AdamW
        return adam(self.learning, lr=self.settings.lr, weight_decay=self.settings.weight_decay, foreach=True)

    def step(self, images: Tensor) -> Tensor:
        features, texts = self.model.forward_features(images), self.texts()
        logits = self.model.logits(normalize(features), texts)
        members = logits.argmax(1) == torch.arange(len(texts), device=self.device)[:, None]  # [C, B]
        # A class without images gets a mean of zero, which adds nothing below.
        means = members.to(features.dtype) @ features / members.sum(1, keepdim=True).clamp(min=1)
        labels = members.any(1).sum()
        alignment = (means * texts).sum() / labels
        separation = labels**2 - normalize(means).sum(0).square().sum()  # The sum of 1 - cosine over ordered pairs.
        self.update(deyo.entropy(logits).mean() - alignment - separation)
        return logits

    def frozen_step(self, images: Tensor) -> Tensor:
        return self.model.logits(normalize(self.model.forward_features(images)), self.texts())
