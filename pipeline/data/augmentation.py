"""The random crop and mirror of `train: {augment: true}`.

torchvision's transforms draw from torch's global generator, which the threads that decode would share.
"""

import math

import numpy as np
from PIL import Image, ImageOps

from pipeline.data.preprocessing import INTERPOLATIONS, Preprocessing

SMALL = 64  # Up to this many pixels, models are trained as on CIFAR. Larger ones are trained as on ImageNet.


def augmented(image: Image.Image, fed: Preprocessing, random: np.random.RandomState) -> Image.Image:
    if max(fed.shape) <= SMALL:
        image = _shifted(fed.apply(image), random)
    else:
        image = image.crop(_box(*image.size, random)).resize(fed.shape[::-1], INTERPOLATIONS[fed.interpolation])
    return ImageOps.mirror(image) if random.rand() < 0.5 else image


def _shifted(image: Image.Image, random: np.random.RandomState) -> Image.Image:
    """A crop of the same size, after padding each side with black by an eighth: 4 px of 32."""
    left, top = (random.randint(-(side // 8), side // 8 + 1) for side in image.size)
    return image.crop((left, top, left + image.width, top + image.height))


def _box(width: int, height: int, random: np.random.RandomState) -> tuple[int, int, int, int]:
    """8% to 100% of the area, in a shape from 3:4 to 4:3. If ten draws do not fit, the whole image."""
    for _ in range(10):
        area = width * height * random.uniform(0.08, 1)
        ratio = math.exp(random.uniform(-1, 1) * math.log(4 / 3))
        wide, high = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < wide <= width and 0 < high <= height:
            left, top = random.randint(width - wide + 1), random.randint(height - high + 1)
            return left, top, left + wide, top + high
    return 0, 0, width, height
