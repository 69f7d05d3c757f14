"""Wang et al., "Continual Test-Time Domain Adaptation", CVPR 2022."""

import copy

import numpy as np
import torch
from torch import Tensor

import deyo


@deyo.workload(passes=8, trial={"views": 2})
class CoTTA(deyo.Method):
    """A student follows a slowly moving teacher, and a few of its weights go back to the source after every step."""

    class Settings(deyo.Settings):
        lr: deyo.NonNegative = 0.01
        confidence_threshold: deyo.Fraction = 0.1
        views: deyo.Count = 32
        teacher_momentum: deyo.Fraction = 0.999
        restore_probability: deyo.Fraction = 0.001
        one_sided_loss: bool = False

    settings: Settings

    def setup(self) -> None:
        self.teacher, self.anchor = copy.deepcopy(self.model), copy.deepcopy(self.model)
        self.followers = []
        for (name, parameter), follower in zip(self.model.named_parameters(), self.teacher.parameters(), strict=True):
            if name.endswith(("weight", "bias")):  # Not a ViT's class token or position embedding.
                parameter.requires_grad_(True)
                self.followers.append(follower)

    def make_optimizer(self) -> torch.optim.Optimizer:
        return deyo.optimizer_for(self, nesterov=True)

    def step(self, images: Tensor) -> Tensor:
        settings = self.settings
        augmented = bool(self.anchor(images).softmax(1).amax(1).mean() < settings.confidence_threshold)
        self.record(augmented=augmented)
        if augmented:
            logits = torch.stack([self.teacher(self.view(images)) for _ in range(settings.views)]).mean(0)
        else:
            logits = self.teacher(images)

        if self.can_update and self.update(self.losses(self.model(images), logits)):
            deyo.pull(self.followers, self.learning, settings.teacher_momentum)
            with torch.no_grad():
                for parameter, source in zip(self.learning, self.source_values, strict=True):
                    elements = np.unravel_index(self.draw_restored(parameter.numel()), parameter.shape or (1,))
                    index = torch.from_numpy(np.stack(elements)).to(self.device, non_blocking=True).unbind()
                    torch.atleast_1d(parameter)[index] = torch.atleast_1d(source)[index]
        return logits

    def frozen_step(self, images: Tensor) -> Tensor:
        logits: Tensor = self.teacher(images)
        return logits

    def losses(self, student: Tensor, teacher: Tensor) -> Tensor:
        """From two sets of logits [B, C] to [B]. The authors' code is symmetric on ImageNet and one-sided on CIFAR."""
        if self.settings.one_sided_loss:
            return -(teacher.softmax(1) * student.log_softmax(1)).sum(1)
        return deyo.symmetric_cross_entropy(student, teacher)

    def view(self, images: Tensor) -> Tensor:
        """One view of a normalised batch [B, 3, H, W]."""
        return self.normalise(deyo.views.jitter(self.denormalise(images), padding="edge", blur_and_noise=True))

    def draw_restored(self, size: int) -> np.ndarray:
        """Each index below `size` with the restore probability, without paying for a draw for every weight."""
        generator = np.random.default_rng(np.random.randint(2**31))
        return generator.choice(size, generator.binomial(size, self.settings.restore_probability), replace=False)
