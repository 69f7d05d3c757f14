"""Destroy the shape of the object in an image, and measure how much a prediction relied on it (PLPD)."""

from typing import Literal, get_args

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from deyo.architectures import logits_of
from deyo.batchnorm import batch_norms
from deyo.method import Method
from deyo.seeding import seeded

Destroy = Literal["patch", "pixel", "occlusion"]


def destroy_shape(images: Tensor, how: Destroy = "patch", patch_grid: int = 4, rows: Tensor | None = None) -> Tensor:
    """Return images [B, 3, H, W], or only those at the indices `rows`, without their shape and in the same format.

    The draws are made on the CPU and for every image, so an image's draw does not depend on which others are kept.
    """
    chosen = images if rows is None else images[rows]
    if how == "patch":
        orders = draw_orders(len(images), patch_grid**2).to(images.device, non_blocking=True)
        return _shuffle_tiles(chosen, orders if rows is None else orders[rows], patch_grid)
    height, width = images.shape[2:]
    if how == "pixel":
        order = draw_orders(1, height * width)[0].to(images.device, non_blocking=True)
        return torch.empty_like(chosen).copy_(chosen.flatten(2)[:, :, order].view(chosen.shape))
    if how == "occlusion":
        occluded = chosen.clone()
        square = occluded.narrow(2, height // 4, height // 2).narrow(3, width // 4, width // 2)
        square.copy_(chosen.mean((2, 3), keepdim=True))
        return occluded
    raise ValueError(f"destroy must be one of {', '.join(get_args(Destroy))}, not {how!r}.")


def draw_orders(count: int, length: int) -> Tensor:
    """Independent uniform permutations, [count, length]."""
    return torch.rand(count, length, dtype=torch.float64, device="cpu").argsort(1)


def _shuffle_tiles(images: Tensor, orders: Tensor, grid: int) -> Tensor:
    size = tuple(images.shape[2:])
    if not 1 <= grid <= min(size):
        raise ValueError(f"patch_grid must be from 1 to {min(size)} for images of {size} pixels, not {grid}.")
    fitted = tuple(side // grid * grid for side in size)
    if fitted != size:
        shuffled = _shuffle_tiles(interpolate(images, fitted, mode="bilinear"), orders, grid)
        resized: Tensor = interpolate(shuffled, size, mode="bilinear")
        return resized

    def tiles(x: Tensor) -> Tensor:
        """A view of [B, 3, H, W] as [B, grid, grid, 3, H / grid, W / grid]."""
        return torch.unflatten(x.unflatten(3, (grid, -1)), 2, (grid, -1)).permute(0, 2, 4, 1, 3, 5)

    shuffled, orders = torch.empty_like(images), orders.view(-1, grid, grid)
    image = torch.arange(len(images), device=images.device).view(-1, 1, 1)
    tiles(shuffled).copy_(tiles(images)[image, orders // grid, orders % grid])
    return shuffled


def probability_drop(logits: Tensor, other_logits: Tensor) -> Tensor:
    """How much less likely each row's predicted class is under `other_logits`: [B, C] twice to [B]."""
    predicted = logits.argmax(1, keepdim=True)
    return (logits.softmax(1) - other_logits.softmax(1)).gather(1, predicted)[:, 0]


@torch.no_grad()
def plpd(model: nn.Module, images: Tensor, *, destroy: Destroy = "patch", patch_grid: int = 4, seed: int = 0) -> Tensor:
    """The pseudo-label probability difference [B] of normalised images [B, 3, H, W]. High means "by its shape".

    A plain model runs in evaluation mode, and a method's model with the method's statistics. Neither changes.
    """
    model = model.model if isinstance(model, Method) else model
    modes = {module: module.training for module in model.modules()}
    untracked = {layer for layer in batch_norms(model) if not getattr(layer, "track_running_stats", True)}
    try:
        for module in modes.keys() - untracked:
            module.training = False
        with seeded(seed):
            logits = logits_of(model(images), model)
            return probability_drop(logits, logits_of(model(destroy_shape(images, destroy, patch_grid)), model))
    finally:
        for module, training in modes.items():
            module.training = training
