"""The random views of MEMO, SENTRY, CoTTA and ROID. Every draw is made on the CPU, from the global generators."""

import math
import random
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms import InterpolationMode, RandomResizedCrop
from torchvision.transforms.v2 import functional as tv

__all__ = ["augmix", "jitter", "rand_augment"]

Operation = Callable[[Tensor], Tensor]


def _affine(
    x: Tensor,
    angle: float = 0.0,
    shift: tuple[float, float] = (0, 0),
    scale: float = 1.0,
    shear: tuple[float, float] = (0, 0),
) -> Tensor:
    """Bilinear, with black fill. A shear is a slope about the top left corner; the rest turns about the centre."""
    degrees = [math.degrees(math.atan(slope)) for slope in shear]
    centre = [0, 0] if any(shear) else None
    moved: Tensor = tv.affine(x, angle, list(shift), scale, degrees, InterpolationMode.BILINEAR, center=centre)
    return moved


def _rotate(x: Tensor, degrees: int) -> Tensor:
    return _affine(x, angle=degrees) if degrees else x


def _translate(x: Tensor, right: int, down: int) -> Tensor:
    """By whole pixels, which needs no interpolation: a crop beyond the edge is filled with black."""
    moved: Tensor = tv.crop(x, -down, -right, *x.shape[-2:])
    return moved


def _cut_out(x: Tensor, side: int = 3) -> Tensor:
    top, left = (random.randint(0, max(length - side, 0)) for length in x.shape[-2:])
    x = x.clone()
    x[..., top : top + side, left : left + side] = 128
    return x


def _sign() -> int:
    return random.choice((-1, 1))


def _level() -> float:
    return random.uniform(0.1, 1)


AUGMIX_OPERATIONS: dict[str, Operation] = {
    "autocontrast": tv.autocontrast,
    "equalize": tv.equalize,
    "rotate": lambda x: _rotate(x, _sign() * int(3 * _level())),
    "solarize": lambda x: tv.solarize(x, 256 - int(25.6 * _level())),
    "posterize": lambda x: tv.posterize(x, 4),
    "shear_x": lambda x: _affine(x, shear=(_sign() * 0.03 * _level(), 0)),
    "shear_y": lambda x: _affine(x, shear=(0, _sign() * 0.03 * _level())),
    "translate_x": lambda x: _translate(x, _sign() * int(_level() * x.shape[-1] / 30), 0),
    "translate_y": lambda x: _translate(x, 0, _sign() * int(_level() * x.shape[-2] / 30)),
}

SENTRY_OPERATIONS: dict[str, Operation] = {
    "autocontrast": tv.autocontrast,
    "equalize": tv.equalize,
    "invert": tv.invert,
    "posterize": lambda x: tv.posterize(x, 1),
    "solarize": lambda x: tv.solarize(x, 17),
    "solarize_add": lambda x: tv.solarize(x.clamp(max=255 - 7) + 7, 128),
    "colour": lambda x: tv.adjust_saturation(x, 0.22),
    "contrast": lambda x: tv.adjust_contrast(x, 0.22),
    "brightness": lambda x: tv.adjust_brightness(x, 0.22),
    "sharpness": lambda x: tv.adjust_sharpness(x, 0.22),
    "rotate": lambda x: _rotate(x, _sign() * 2),
    "shear_x": lambda x: _affine(x, shear=(_sign() * 0.02, 0)),
    "shear_y": lambda x: _affine(x, shear=(0, _sign() * 0.02)),
    "translate_x": lambda x: _affine(x, shift=(_sign() * 0.03 * x.shape[-1], 0)),
    "translate_y": lambda x: _affine(x, shift=(0, _sign() * 0.03 * x.shape[-2])),
    "cutout": _cut_out,
}

COLOUR_OPERATIONS: dict[str, Operation] = {
    "brightness": lambda x: tv.adjust_brightness(x, random.uniform(0.6, 1.4)),
    "contrast": lambda x: tv.adjust_contrast(x, random.uniform(0.7, 1.3)),
    "saturation": lambda x: tv.adjust_saturation(x, random.uniform(0.5, 1.5)),
    "hue": lambda x: tv.adjust_hue(x, random.uniform(-0.06, 0.06)),
    "gamma": lambda x: tv.adjust_gamma(x.clamp(1e-8, 1), random.uniform(0.7, 1.3)),
}


def _chain(x: Tensor, operations: dict[str, Operation], length: int) -> Tensor:
    for operation in random.choices(list(operations.values()), k=length):
        x = operation(x)
    return x


def _maybe_mirror(x: Tensor) -> Tensor:
    return x.flip(-1) if random.random() < 0.5 else x


def augmix(pixels: Tensor) -> Tensor:
    """MEMO's view of one image, AugMix at severity 1 on a random crop: uint8 [3, H, W] to floats in [0, 1]."""
    box = RandomResizedCrop.get_params(pixels, scale=[0.08, 1.0], ratio=[3 / 4, 4 / 3])
    start = _maybe_mirror(tv.resized_crop(pixels, *box, size=list(pixels.shape[-2:]), antialias=True))
    kept = random.random()
    view = start * (kept / 255)
    for weight in np.random.dirichlet([1, 1, 1]):
        view.add_(_chain(start, AUGMIX_OPERATIONS, random.randint(1, 3)), alpha=(1 - kept) * weight / 255)
    return view


def rand_augment(pixels: Tensor) -> Tensor:
    """SENTRY's view of one image, three of its sixteen operations: uint8 [3, H, W] to the same."""
    return _chain(pixels, SENTRY_OPERATIONS, 3)


def jitter(images: Tensor, *, padding: str, blur_and_noise: bool) -> Tensor:
    """CoTTA's and ROID's view of floats in [0, 1], [B, 3, H, W], with one draw for the whole batch."""
    x = images.clamp(0, 1)
    for operation in random.sample(list(COLOUR_OPERATIONS.values()), len(COLOUR_OPERATIONS)):
        x = operation(x)
    height, width = x.shape[-2:]
    x = tv.pad(x, [width // 2, height // 2], padding_mode=padding)
    down, right = (round(random.uniform(-side / 16, side / 16)) for side in x.shape[-2:])
    x = _affine(x, angle=random.uniform(-15, 15), shift=(right, down), scale=random.uniform(0.9, 1.1))
    if blur_and_noise:
        # Only the centre is kept, and a 5x5 blur reaches two pixels beyond it.
        x = tv.gaussian_blur(tv.center_crop(x, [height + 4, width + 4]), [5, 5], [random.uniform(0.001, 0.5)])
    x = _maybe_mirror(tv.center_crop(x, [height, width]))
    if blur_and_noise:
        x = x + 0.005 * torch.randn(x.shape, device="cpu").to(x)
    return x.clamp(0, 1)
