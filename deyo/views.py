"""The random views of the built-in methods. Every draw is made on the CPU, from the global generators.

MEMO and SENTRY draw all their operations first. Images that drew the same operation then go through it as one batch.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms import RandomResizedCrop
from torchvision.transforms.v2 import functional as tv

from deyo.augment import operations
from deyo.augment.operations import Affine

__all__ = ["augmix", "augmix_batch", "crop_batch", "jitter", "rand_augment", "rand_augment_batch"]

Apply = Callable[..., Iterable[Tensor]]
Chain = list[tuple[Apply, list[Any]]]


class Operation(NamedTuple):
    apply: Apply
    """Takes uint8 images [N, 3, H, W] and, for each of its arguments, N values."""
    draw: Callable[[int, int], list[Any]] = lambda height, width: []
    """The arguments for one image of that size."""


def _sign() -> int:
    return random.choice((-1, 1))


def _level() -> float:
    return random.uniform(0.1, 1)


AUGMIX_OPERATIONS = {
    "autocontrast": Operation(operations.autocontrast),
    "equalize": Operation(tv.equalize),
    "rotate": Operation(operations.warp, lambda h, w: [Affine(angle=_sign() * int(3 * _level()))]),
    "solarize": Operation(operations.solarize, lambda h, w: [256 - int(25.6 * _level())]),
    "posterize": Operation(lambda x: tv.posterize(x, 4)),
    "shear_x": Operation(operations.warp, lambda h, w: [Affine(shear=(_sign() * 0.03 * _level(), 0))]),
    "shear_y": Operation(operations.warp, lambda h, w: [Affine(shear=(0, _sign() * 0.03 * _level()))]),
    "translate_x": Operation(operations.translate, lambda h, w: [_sign() * int(_level() * w / 30), 0]),
    "translate_y": Operation(operations.translate, lambda h, w: [0, _sign() * int(_level() * h / 30)]),
}

SENTRY_OPERATIONS = {
    "autocontrast": Operation(operations.autocontrast),
    "equalize": Operation(tv.equalize),
    "invert": Operation(tv.invert),
    "posterize": Operation(lambda x: tv.posterize(x, 1)),
    "solarize": Operation(lambda x: tv.solarize(x, 17)),
    "solarize_add": Operation(lambda x: tv.solarize(x.clamp(max=255 - 7) + 7, 128)),
    # These two go image by image, since their sums may round differently in a batch.
    "colour": Operation(lambda x: [tv.adjust_saturation(image, 0.22) for image in x]),
    "contrast": Operation(lambda x: [tv.adjust_contrast(image, 0.22) for image in x]),
    "brightness": Operation(lambda x: tv.adjust_brightness(x, 0.22)),
    "sharpness": Operation(lambda x: operations.soften(x, 0.22)),
    "rotate": Operation(operations.warp, lambda h, w: [Affine(angle=_sign() * 2)]),
    "shear_x": Operation(operations.warp, lambda h, w: [Affine(shear=(_sign() * 0.02, 0))]),
    "shear_y": Operation(operations.warp, lambda h, w: [Affine(shear=(0, _sign() * 0.02))]),
    "translate_x": Operation(operations.warp, lambda h, w: [Affine(shift=(_sign() * 0.03 * w, 0))]),
    "translate_y": Operation(operations.warp, lambda h, w: [Affine(shift=(0, _sign() * 0.03 * h))]),
    "cutout": Operation(
        lambda x, tops, lefts: operations.cut_out(x, tops, lefts, side=3),
        lambda h, w: [random.randint(0, max(length - 3, 0)) for length in (h, w)],
    ),
}

COLOUR_OPERATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "brightness": lambda x: tv.adjust_brightness(x, random.uniform(0.6, 1.4)),
    "contrast": lambda x: tv.adjust_contrast(x, random.uniform(0.7, 1.3)),
    "saturation": lambda x: tv.adjust_saturation(x, random.uniform(0.5, 1.5)),
    "hue": lambda x: tv.adjust_hue(x, random.uniform(-0.06, 0.06)),
    "gamma": lambda x: tv.adjust_gamma(x.clamp(1e-8, 1), random.uniform(0.7, 1.3)),
}


def _draw_chain(choices: dict[str, Operation], length: int, size: Sequence[int]) -> Chain:
    return [(apply, draw(*size)) for apply, draw in random.choices(list(choices.values()), k=length)]


def _run_chains(images: Iterable[Tensor], chains: Sequence[Chain]) -> list[Tensor]:
    """Send each image through its own chain."""
    results = list(images)
    for depth in range(max(map(len, chains))):
        groups: dict[Apply, dict[int, list[Any]]] = defaultdict(dict)
        for row, chain in enumerate(chains):
            if depth < len(chain):
                apply, arguments = chain[depth]
                groups[apply][row] = arguments
        for apply, rows in groups.items():
            changed = apply(torch.stack([results[row] for row in rows]), *zip(*rows.values(), strict=True))
            for row, image in zip(rows, changed, strict=True):
                results[row] = image
    return results


def _maybe_mirror(x: Tensor) -> Tensor:
    return x.flip(-1) if random.random() < 0.5 else x


def _crop(pixels: Tensor, size: Sequence[int]) -> Tensor:
    box = RandomResizedCrop.get_params(pixels, scale=[0.08, 1.0], ratio=[3 / 4, 4 / 3])
    return _maybe_mirror(tv.resized_crop(pixels, *box, size=list(size), antialias=True))


def _resizable(pixels: Tensor) -> Tensor:
    """Off the CPU torchvision resizes floats. Converting all crops at once saves three operators a view."""
    return pixels if pixels.is_cpu else pixels.float()


def crop_batch(pixels: Tensor, count: int, size: Sequence[int]) -> Tensor:
    """TPT's views of uint8 [3, h, w]: random crops, half of them mirrored, as uint8 [count, 3, *size]."""
    source = _resizable(pixels)
    return torch.stack([_crop(source, size) for _ in range(count)]).round().to(torch.uint8)


def augmix(pixels: Tensor) -> Tensor:
    """MEMO's view of one image, AugMix at severity 1 on a random crop: uint8 [3, H, W] to floats in [0, 1]."""
    return augmix_batch(pixels, 1)[0]


def augmix_batch(pixels: Tensor, count: int, size: Sequence[int] | None = None) -> Tensor:
    """The views [count, 3, H, W] that `count` calls of `augmix` would give, or such views in another `size`."""
    size, source = size or pixels.shape[-2:], _resizable(pixels)
    crops, shares, weights, chains = [], [], [], []
    for _ in range(count):
        crops.append(_crop(source, size))
        kept = random.random()
        shares.append(kept / 255)
        for weight in np.random.dirichlet([1, 1, 1]):
            weights.append((1 - kept) * weight / 255)
            chains.append(_draw_chain(AUGMIX_OPERATIONS, random.randint(1, 3), size))
    starts = torch.stack(crops).round().to(torch.uint8)
    ends = _run_chains([start for start in starts for _ in range(3)], chains)
    views = starts * operations.sent(shares, torch.get_default_dtype(), starts.device).view(-1, 1, 1, 1)
    for row, (end, weight) in enumerate(zip(ends, weights, strict=True)):
        views[row // 3].add_(end, alpha=weight)
    return views


def rand_augment(pixels: Tensor) -> Tensor:
    """SENTRY's view of one image, three of its sixteen operations: uint8 [3, H, W] to the same."""
    return rand_augment_batch(pixels[None])[0]


def rand_augment_batch(pixels: Tensor) -> Tensor:
    """What `rand_augment` would give for each image of uint8 [B, 3, H, W] in turn."""
    chains = [_draw_chain(SENTRY_OPERATIONS, 3, pixels.shape[-2:]) for _ in range(len(pixels))]
    return torch.stack(_run_chains(pixels, chains))


def jitter(images: Tensor, *, padding: str, blur_and_noise: bool) -> Tensor:
    """CoTTA's and ROID's view of floats in [0, 1], [B, 3, H, W], with one draw for the whole batch."""
    x = images.clamp(0, 1)
    for operation in random.sample(list(COLOUR_OPERATIONS.values()), len(COLOUR_OPERATIONS)):
        x = operation(x)
    height, width = x.shape[-2:]
    x = tv.pad(x, [width // 2, height // 2], padding_mode=padding)
    down, right = (round(random.uniform(-side / 16, side / 16)) for side in x.shape[-2:])
    x = operations.warp(x, [Affine(angle=random.uniform(-15, 15), shift=(right, down), scale=random.uniform(0.9, 1.1))])
    if blur_and_noise:
        # Only the centre is kept, and a 5x5 blur reaches two pixels beyond it.
        x = tv.gaussian_blur(tv.center_crop(x, [height + 4, width + 4]), [5, 5], [random.uniform(0.001, 0.5)])
    x = _maybe_mirror(tv.center_crop(x, [height, width]))
    if blur_and_noise:
        # A GPU's generator would give other noise than the CPU's. From pinned memory, the copy makes nobody wait.
        noise = torch.randn(x.shape, device="cpu", pin_memory=x.is_cuda)
        x = x + 0.005 * noise.to(x.device, non_blocking=True).to(x.dtype)
    return x.clamp(0, 1)
