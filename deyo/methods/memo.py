"""Zhang, Levine and Finn, "MEMO: Test Time Robustness via Adaptation and Augmentation", NeurIPS 2022."""

import math
from typing import Literal

import torch
from torch import Tensor

import deyo

ONE_STEP = "each image gets one step of a fresh optimizer, which is then undone"


@deyo.workload(passes=200, rows=lambda memo: memo.settings.views, trial={"views": 2})
@deyo.shared_settings(refuse=dict.fromkeys(["momentum", "weight_decay", "steps", "episodic"], ONE_STEP))
class MEMO(deyo.Method):
    """For each image alone, take one step towards agreement among its views, predict, and forget the step."""

    class Settings(deyo.Settings):
        optimizer: Literal["sgd", "adam", "adamw"] = deyo.defaults.memo_optimizer
        lr: deyo.NonNegative = deyo.defaults.memo_learning_rate
        views: deyo.Count = 64
        bn_prior: deyo.Positive = 16.0

    settings: Settings
    uses_order = False

    def setup(self) -> None:
        self.model.requires_grad_(True)
        deyo.use_batch_statistics(self.model, prior=self.settings.bn_prior)

    def make_optimizer(self) -> torch.optim.Optimizer:
        if self.settings.optimizer == "adamw":
            return torch.optim.AdamW(self.learning, lr=self.settings.lr, weight_decay=0.01)
        if self.settings.optimizer == "adam":
            return torch.optim.Adam(self.learning, lr=self.settings.lr)
        return torch.optim.SGD(self.learning, lr=self.settings.lr, foreach=True)

    def step(self, images: Tensor) -> Tensor:
        singles = images.split(1)
        # `predict` needs each image's bytes on the host. Reading them all here makes the host wait only once.
        for image, pixels in zip(singles, self.to_pixels(images).cpu().numpy(), strict=True):
            vars(image)["pixel_bytes"] = pixels.tobytes()
        return torch.cat([self.predict(image) for image in singles])

    def predict(self, image: Tensor) -> Tensor:
        """[1, 3, H, W] to logits [1, C]."""
        pixels = self.to_pixels(image[0]).contiguous()
        # Seeded by the pixels and not by the position, so that the order of the stream cannot matter.
        key = vars(image).get("pixel_bytes") or pixels.cpu().numpy().tobytes()
        with deyo.seeded(self.seed, key, device=self.device):
            views = self.normalise(self.views(pixels))
        log_mean = self.model(views).log_softmax(1).logsumexp(0) - math.log(len(views))
        self.update(-(log_mean.exp() * log_mean).sum())
        with torch.no_grad():
            logits: Tensor = self.model(image)
        self.restore_source()
        self.optimizer.state.clear()
        return logits

    def views(self, pixels: Tensor) -> Tensor:
        """One uint8 image [3, H, W] to its views [views, 3, H, W], before normalisation."""
        return deyo.views.augmix_batch(pixels, self.settings.views)
