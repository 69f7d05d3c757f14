"""Image operations on a batch in which each image has arguments of its own.

Each gives the bits that torchvision gives for one image. torchvision takes one argument for the whole batch, and
some of its operations make the host wait for the device. None here does.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import conv2d, grid_sample, pad
from torchvision.transforms.functional import _get_inverse_affine_matrix


class Affine(NamedTuple):
    """A shear is a slope about the top left corner. The rest turns about the centre."""

    angle: float = 0.0
    shift: tuple[float, float] = (0, 0)
    scale: float = 1.0
    shear: tuple[float, float] = (0, 0)

    def inverse(self, height: int, width: int) -> list[float]:
        """The six entries of the matrix that takes a pixel of the result to its place in the image."""
        centre = [-width / 2, -height / 2] if any(self.shear) else [0.0, 0.0]
        degrees = [math.degrees(math.atan(slope)) for slope in self.shear]
        entries: list[float] = _get_inverse_affine_matrix(centre, self.angle, list(self.shift), self.scale, degrees)
        return entries


def sent(values: object, dtype: torch.dtype, device: torch.device) -> Tensor:
    """`torch.tensor(values, device=device)` would wait until the device has finished its work."""
    return torch.tensor(values, dtype=dtype, device="cpu").to(device, non_blocking=True)


def warp(images: Tensor, maps: Sequence[Affine]) -> Tensor:
    """Bilinear, with black fill. Images [N, 3, H, W] take a map each, or share a single one."""
    height, width = images.shape[-2:]
    x = images.reshape(-1, *images.shape[-3:])
    x = x if x.is_floating_point() else x.float()
    down, across = (torch.linspace((1 - n) / 2, (n - 1) / 2, n, device=x.device) for n in (height, width))
    points = x.new_ones(1, height, width, 3)
    points[..., 0], points[..., 1] = across, down[:, None]
    matrices = sent([affine.inverse(height, width) for affine in maps], x.dtype, x.device).view(-1, 2, 3)
    matrices /= sent([[width / 2], [height / 2]], x.dtype, x.device)
    # A product for each map, since a batched one may round differently.
    grids = torch.cat([points.view(1, -1, 3).bmm(matrix.mT) for matrix in matrices.split(1)])
    x = grid_sample(x, grids.view(-1, height, width, 2).expand(len(x), -1, -1, -1), align_corners=False)
    return (x if images.is_floating_point() else x.round_().to(images.dtype)).reshape(images.shape)


def translate(images: Tensor, rights: Sequence[int], downs: Sequence[int]) -> list[Tensor]:
    """By whole pixels, which needs no interpolation, with black fill."""
    height, width = images.shape[-2:]
    margin = max(map(abs, [*rights, *downs]))
    return [
        image.narrow(-2, margin - down, height).narrow(-1, margin - right, width)
        for image, right, down in zip(pad(images, [margin] * 4), rights, downs, strict=True)
    ]


def solarize(images: Tensor, thresholds: Sequence[int]) -> Tensor:
    return torch.where(images >= sent(thresholds, torch.uint8, images.device).view(-1, 1, 1, 1), ~images, images)


def cut_out(images: Tensor, tops: Sequence[int], lefts: Sequence[int], side: int) -> Tensor:
    images = images.clone()
    for image, top, left in zip(images, tops, lefts, strict=True):
        image[..., top : top + side, left : left + side].fill_(128)
    return images


def autocontrast(images: Tensor) -> Tensor:
    """Stretch each channel of uint8 images to the full range. A flat channel stays as it is."""
    x = images.float()
    low, high = x.amin((-2, -1), keepdim=True), x.amax((-2, -1), keepdim=True)
    flat = low == high
    step = ((high - low) * (1 / 255)).masked_fill_(flat, 1)
    return x.sub_(low.masked_fill_(flat, 0)).div_(step).clamp_(0, 255).to(torch.uint8)


def soften(images: Tensor, sharpness: float) -> Tensor:
    """Blend uint8 images with their 3x3 smoothing, which has the weight 1 − `sharpness`. The border stays."""
    if min(images.shape[-2:]) < 3:
        return images
    x = images.float().reshape(-1, *images.shape[-3:])
    kernel = sent([[1, 1, 1], [1, 5, 1], [1, 1, 1]], x.dtype, x.device) / 13
    smooth = conv2d(x, kernel.expand(x.shape[1], 1, 3, 3), groups=x.shape[1]).round_()
    inner = x[..., 1:-1, 1:-1]
    inner.add_(smooth.sub_(inner), alpha=1 - sharpness)
    return x.clamp_(0, 255).to(torch.uint8).reshape(images.shape)
