"""Tent and DeYO as a research script would run them: eager float32, with PyTorch's default memory format and allocator.

They share no code with the product, and pass the same conformance traces.
"""

import math
import re

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

NORMS = (nn.BatchNorm2d, nn.GroupNorm, nn.LayerNorm)
TOP = re.compile(r"layer4\.|blocks\.(9|10|11)\.|norm$")


def configure(model: nn.Module, lr: float) -> torch.optim.Optimizer:
    """Use batch statistics, and let the lower normalisation layers learn."""
    model.eval().requires_grad_(False)
    learning = []
    for name, module in model.named_modules():
        if isinstance(module, nn.BatchNorm2d):
            module.track_running_stats, module.running_mean, module.running_var = False, None, None
        if isinstance(module, NORMS) and not TOP.match(name):
            learning += module.requires_grad_(True).parameters()
    return torch.optim.SGD(learning, lr, momentum=0.9)


class PlainTent:
    def __init__(self, model: nn.Module, lr: float) -> None:
        self.model, self.optimizer = model, configure(model, lr)

    def step(self, images: Tensor) -> Tensor:
        logits = self.model(images)
        (-(logits.softmax(1) * logits.log_softmax(1)).sum(1)).mean().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return logits.detach()


class PlainDeYO:
    def __init__(
        self,
        model: nn.Module,
        lr: float,
        entropy_threshold: float,
        entropy_pivot: float,
        plpd_threshold: float,
        destroy: str = "patch",
        patch_grid: int = 4,
        entropy_filter: bool = True,
        plpd_filter: bool = True,
        entropy_weight: bool = True,
        plpd_weight: bool = True,
    ) -> None:
        self.model, self.optimizer = model, configure(model, lr)
        self.entropy_threshold = entropy_threshold if entropy_filter else math.inf
        self.plpd_threshold = plpd_threshold if plpd_filter else -math.inf
        self.entropy_pivot, self.destroy, self.grid = entropy_pivot, destroy, patch_grid
        self.entropy_weight, self.plpd_weight = entropy_weight, plpd_weight

    def step(self, images: Tensor, orders: Tensor) -> tuple[Tensor, int, int]:
        """The logits, and how many images were confident and selected.

        `orders` holds the random draws: each image's tile order [B, tiles], or the batch's pixel order [pixels].
        """
        logits = self.model(images)
        ln_classes = math.log(logits.shape[1])
        entropy = -(logits.softmax(1) * logits.log_softmax(1)).sum(1)
        confident = torch.where(entropy < self.entropy_threshold * ln_classes)[0]
        if len(confident) == 0:
            return logits.detach(), 0, 0
        with torch.no_grad():
            destroyed = self.destroyed(images[confident], orders if self.destroy == "pixel" else orders[confident])
            before, after = logits[confident].softmax(1), self.model(destroyed).softmax(1)
            plpd = (before - after).gather(1, before.argmax(1, keepdim=True))[:, 0]
        selected = torch.where(plpd > self.plpd_threshold)[0]
        if len(selected) > 0:
            entropy, weight = entropy[confident][selected], 1
            if self.entropy_weight or self.plpd_weight:
                weight = self.entropy_weight * torch.exp(self.entropy_pivot * ln_classes - entropy.detach())
                weight = weight + self.plpd_weight * torch.exp(plpd[selected])
            (weight * entropy).mean().backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
        return logits.detach(), len(confident), len(selected)

    def destroyed(self, images: Tensor, orders: Tensor) -> Tensor:
        count, side, grid = len(images), images.shape[-1], self.grid
        if self.destroy == "pixel":
            return images.flatten(2)[:, :, orders].view_as(images)
        if self.destroy == "occlusion":
            square, occluded = slice(side // 4, side // 4 + side // 2), images.clone()
            occluded[:, :, square, square] = images.mean((2, 3), keepdim=True)
            return occluded
        tile = side // grid
        if side % grid:
            images = interpolate(images, (tile * grid,) * 2, mode="bilinear")
        tiles = images.view(count, 3, grid, tile, grid, tile).permute(0, 2, 4, 1, 3, 5).flatten(1, 2)
        tiles = tiles[torch.arange(count)[:, None], orders].unflatten(1, (grid, grid))
        images = tiles.permute(0, 3, 1, 4, 2, 5).reshape(count, 3, tile * grid, tile * grid)
        return interpolate(images, (side, side), mode="bilinear") if side % grid else images
