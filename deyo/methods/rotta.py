"""Yuan, Xie and Li, "Robust Test-Time Adaptation in Dynamic Scenarios", CVPR 2023."""

import copy
import math
from collections import Counter
from typing import Any

import torch
from torch import Tensor, nn

import deyo


@deyo.workload(passes=4, rows=lambda rotta: rotta.settings.memory_size)
@deyo.shared_settings(optimizer="adam", refuse=dict.fromkeys(["steps", "episodic"], "it learns from past batches"))
class RoTTA(deyo.Method):
    """A teacher predicts. A student learns from it, on a memory of past images that is balanced over the classes."""

    class Settings(deyo.Settings):
        lr: deyo.NonNegative = 1e-3
        layers: deyo.Layers = "all"
        memory_size: deyo.Count = 64
        update_every: deyo.Count = 64
        teacher_momentum: deyo.Fraction = 0.999
        statistics_momentum: deyo.Fraction = 0.95
        age_weight: deyo.NonNegative = 1.0
        uncertainty_weight: deyo.NonNegative = 1.0

    settings: Settings

    def setup(self) -> None:
        deyo.use_moving_statistics(self.model, momentum=1)  # Held, so that a pass outside an update changes nothing.
        self.teacher = copy.deepcopy(self.model)
        self.followers = [parameter for parameter in self.teacher.parameters() if parameter.requires_grad]
        self.teacher.requires_grad_(False)
        self.memory: list[dict[str, Any]] = []

    def step(self, images: Tensor) -> Tensor:
        logits: Tensor = self.teacher(images)
        probabilities, classes = logits.softmax(1), logits.shape[1]
        uncertainties = -(probabilities * (probabilities + 1e-6).log()).sum(1) / math.log(classes)

        stored, updated = [], []
        for image, label, uncertainty in zip(images, logits.argmax(1).tolist(), uncertainties.tolist(), strict=True):
            stored.append(self.offer({"image": image.clone(), "label": label, "uncertainty": uncertainty}, classes))
            for entry in self.memory:
                entry["age"] += 1
            updated.append((self.position + len(stored)) % self.settings.update_every == 0)
            if updated[-1]:
                self.learn()
        flags = torch.tensor([stored, updated]).to(self.device, non_blocking=True)
        self.record(stored=flags[0], updated=flags[1])
        return logits

    def frozen_step(self, images: Tensor) -> Tensor:
        logits: Tensor = self.teacher(images)
        return logits

    def offer(self, newcomer: dict[str, Any], classes: int) -> bool:
        """Store an entry if there is room for it, or if it can oust a costlier one. Say whether it was stored."""
        size, newcomer["age"] = self.settings.memory_size, 0
        counts = Counter(entry["label"] for entry in self.memory)
        class_is_full = counts[newcomer["label"]] >= size / classes
        if class_is_full or len(self.memory) >= size:
            most = max(counts.values())
            crowded = {newcomer["label"]} if class_is_full else {label for label in counts if counts[label] == most}
            rivals = (entry for entry in self.memory if entry["label"] in crowded)
            rival = max(rivals, key=lambda entry: (self.cost(entry), entry["label"], -entry["age"]))
            if not self.cost(rival) > self.cost(newcomer):
                return False
            self.memory = [entry for entry in self.memory if entry is not rival]
        self.memory.append(newcomer)
        return True

    def cost(self, entry: dict[str, Any]) -> float:
        staleness = 1 / (1 + math.exp(-entry["age"] / self.settings.memory_size))
        return float(self.settings.age_weight * staleness + self.settings.uncertainty_weight * entry["uncertainty"])

    def learn(self) -> None:
        images = torch.stack([entry["image"] for entry in self.memory])
        ages = torch.tensor([entry["age"] for entry in self.memory]).to(self.device, self.dtype, non_blocking=True)
        target, found = self.learning_pass(self.teacher, images), self.learning_pass(self.model, self.view(images))
        losses = -(target.softmax(1) * found.log_softmax(1)).sum(1)
        self.update((-ages / self.settings.memory_size).sigmoid() * losses)
        deyo.pull(self.followers, self.learning, self.settings.teacher_momentum)

    def learning_pass(self, model: nn.Module, images: Tensor) -> Tensor:
        """The logits of a pass that moves the model's BatchNorm statistics."""
        deyo.use_moving_statistics(model, self.settings.statistics_momentum)
        logits: Tensor = model(images)
        deyo.use_moving_statistics(model, momentum=1)
        return logits

    def view(self, images: Tensor) -> Tensor:
        """One view of a normalised batch [B, 3, H, W]."""
        return self.normalise(deyo.views.jitter(self.denormalise(images), padding="edge", blur_and_noise=True))
