"""Niu et al., "Self-Bootstrapping for Versatile Test-Time Adaptation", ICML 2025."""

import math
from typing import Annotated

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

import deyo

TILE = 16
Share = Annotated[float, deyo.Range(0, 1, exclude_low=True)]


@deyo.workload(passes=5, rows=lambda spa: 2 * spa.batch_size)
class SPA(deyo.Method):
    """Learn to predict on two degraded views of an image what the model predicts on the image itself."""

    class Settings(deyo.Settings):
        lr: deyo.NonNegative = deyo.defaults.rule(lambda at: 0.01 if at.transformer else 0.0025)
        layers: deyo.Layers = "all"
        predictor_lr: deyo.NonNegative = deyo.defaults.rule(lambda at: 0.05 if at.transformer else 0.025)
        mask_ratio: deyo.Fraction = deyo.defaults.rule(lambda at: 0.2 if at.transformer else 0.1)
        noise_ratio: Share = deyo.defaults.rule(lambda at: 0.4 if at.transformer else 0.1)

    settings: Settings

    def setup(self) -> None:
        self.head = deyo.Head(self)
        self.predictor = nn.Parameter(torch.eye(self.head.width))
        # One number each, until the first step has shown how many tiles an image has.
        self.amplitudes = torch.full((), math.sqrt(self.settings.noise_ratio), dtype=self.dtype, device=self.device)
        self.velocity = torch.zeros_like(self.amplitudes)

    def make_optimizer(self) -> torch.optim.Optimizer:
        norms = [parameter for parameter in self.learning if parameter is not self.predictor]
        predictor = {"params": self.predictor, "lr": self.settings.predictor_lr}
        return deyo.optimizer_for(self, [{"params": norms}, predictor])

    def step(self, images: Tensor) -> Tensor:
        with torch.no_grad():
            logits: Tensor = self.model(images)
        tiles = [math.ceil(side / TILE) for side in images.shape[2:]]
        amplitudes = self.amplitudes.expand(tiles).clone().requires_grad_()
        masked_loss, masked = self.consistency(logits, self.masked(images))
        noisy_loss, noisy = self.consistency(logits, self.noisy(images, amplitudes))
        self.record(selected_masked=masked, selected_noisy=noisy, selected=masked | noisy)

        if self.update(masked_loss + noisy_loss, even_if_empty=True):
            assert amplitudes.grad is not None
            self.velocity = 0.9 * self.velocity + amplitudes.grad
            harder = self.amplitudes + self.velocity  # The noise climbs the loss that the model descends.
            self.amplitudes = (harder * (self.settings.noise_ratio / harder.square().mean()).sqrt()).clamp(-1, 1)
        return logits

    def consistency(self, logits: Tensor, view: Tensor) -> tuple[Tensor, Tensor]:
        """The mean KL divergence of the rows that are less confident on the view, or 0, and those rows [n]."""
        target = logits.log_softmax(1)
        found = self.head(self.logits_and_features(view)[1] @ self.predictor.T).log_softmax(1)
        selected = target.amax(1).exp() > found.amax(1).exp()
        divergence = (target.exp() * (target - found)).sum(1)
        return torch.where(selected, divergence, 0).sum() / selected.sum().clamp(min=1), selected

    def masked(self, images: Tensor) -> Tensor:
        """Each channel of images [n, 3, H, W] without some of its low frequencies."""
        height, width = images.shape[2:]
        down, across = _band(height), _band(width)
        tossed = (down[:, None] < 0) | ((down[:, None] == 0) & (across >= 0))  # The other half mirrors these.
        coins = self.draw_coins((*images.shape[:2], len(down), len(across)))
        dropped = (tossed & (coins < self.settings.mask_ratio)).to(self.device, non_blocking=True)
        dropped = pad(dropped, (0, width - len(across), 0, height - len(down)))
        dropped = dropped.roll((int(down[0]), int(across[0])), (2, 3))
        mirrored = dropped.flip(2, 3).roll((1, 1), (2, 3))
        view: Tensor = torch.fft.ifft2(torch.fft.fft2(images) * ~(dropped | mirrored)).real
        return view.contiguous()

    def noisy(self, images: Tensor, amplitudes: Tensor) -> Tensor:
        """Images [n, 3, H, W] mixed with one noise image, by the square of each tile's amplitude."""
        height, width = images.shape[2:]
        share = amplitudes.square().repeat_interleave(TILE, 0).repeat_interleave(TILE, 1)[:height, :width]
        noise = self.draw_noise(images.shape[1:]).to(self.device, self.dtype, non_blocking=True)
        return ((1 - share) * images + share * noise).clamp(-1, 1)

    def draw_coins(self, shape: tuple[int, ...]) -> Tensor:
        return torch.rand(shape)

    def draw_noise(self, shape: tuple[int, ...]) -> Tensor:
        return torch.randn(shape)


def _band(side: int) -> Tensor:
    """The signed frequencies that may be masked: the lowest fifth."""
    count = max(1, side // 5)
    return torch.arange(count) + math.ceil((side - count) / 2) - side // 2
