"""The corruptions of Hendrycks and Dietterich (2019), for one image. Only a worker imports this.

Results are truncated to whole grey levels, so even another order of the arithmetic changes some pixels. After any
such change, raise `REVISION` in request.py.
"""

import hashlib
import io
import json
from functools import cache
from importlib.resources import files
from typing import Any

import cv2
import numpy as np
from imagecorruptions.corruptions import (
    _motion_blur,
    _shuffle_pixels_njit_glass_blur,
    clipped_zoom,
    disk,
    plasma_fractal,
)
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import gaussian_filter, map_coordinates
from skimage.color import hsv2rgb, rgb2hsv
from skimage.util import random_noise

from pipeline.corrupt.strengths import IMAGENET_C, strengths_for

Array = NDArray[Any]

FROSTS = ("frost1.png", "frost2.png", "frost3.png", "frost4.jpg", "frost5.jpg")  # The benchmarks never draw the sixth.
WATER, MUD = np.array([175, 238, 238]) / 255, np.array([63, 42, 20]) / 255
RELIEF = np.array([[-2, -1, 0], [-1, 1, 1], [0, 1, 2]])  # Lights a drop of water from one side.


def corrupt_image(image: Image.Image, corruption: str, severity: int, seed: int, key: str) -> Image.Image:
    """Corrupt a square RGB image with the strengths for its size. The draws depend on the arguments alone."""
    own_seed = int.from_bytes(hashlib.sha256(json.dumps([seed, key, corruption, severity]).encode()).digest()[:4])
    np.random.seed(own_seed)
    corruptions = _Corruptions(image, own_seed)
    pixels = getattr(corruptions, corruption)(*corruptions.strengths.arguments(corruption, severity))
    return Image.fromarray(np.clip(pixels, 0, 255).astype(np.uint8))


class _Corruptions:
    """A method for each corruption. It returns [H, W, 3] in grey levels, which may lie beyond 0 to 255."""

    def __init__(self, image: Image.Image, seed: int) -> None:
        self.image, self.side, self.strengths = image, image.width, strengths_for(image.width)
        self.seed = seed  # For scikit-image and Numba, which do not draw from NumPy's generator.
        self.pixels: Array = np.asarray(image)
        self.x: Array = self.pixels / 255

    def gaussian_noise(self, sigma: float) -> Array:
        return 255 * (self.x + np.random.normal(0, sigma, self.x.shape))

    def shot_noise(self, photons: float) -> Array:
        return 255 * (np.random.poisson(self.x * photons) / photons)

    def impulse_noise(self, share: float) -> Array:
        return np.asarray(255 * random_noise(self.x, "s&p", self.seed, amount=share))

    def speckle_noise(self, sigma: float) -> Array:
        return 255 * (self.x + self.x * np.random.normal(0, sigma, self.x.shape))

    def gaussian_blur(self, sigma: float) -> Array:
        return 255 * _blurred(self.x, sigma)

    def defocus_blur(self, radius: float, softness: float) -> Array:
        kernel = disk(radius, softness)
        return 255 * np.dstack([cv2.filter2D(self.x[..., channel], -1, kernel) for channel in range(3)])

    def glass_blur(self, sigma: float, reach: int, passes: int) -> Array:
        pixels = self.gaussian_blur(sigma).astype(np.uint8)
        moved = _shuffle_pixels_njit_glass_blur(self.side, self.side, pixels, (0, reach, passes), self.seed)
        return 255 * _blurred(moved / 255, sigma)

    def motion_blur(self, radius: int, sigma: float) -> Array:
        return np.asarray(_motion_blur(self.pixels, radius, sigma, np.random.uniform(-45, 45)))

    def zoom_blur(self, count: int, step: float) -> Array:
        x = self.x.astype(np.float32)
        # The benchmarks take these from `arange`, whose step is a rounding error off. That changes some zooms' sides.
        factors = 1 + np.arange(count) * ((1 + step) - 1)
        return 255 * ((x + sum(self._centre(clipped_zoom(x, factor)) for factor in factors)) / (count + 1))

    def snow(
        self, mean: float, std: float, zoom: float, threshold: float, radius: int, sigma: float, kept: float
    ) -> Array:
        field = clipped_zoom(np.random.normal(mean, std, (self.side, self.side, 1)), zoom)
        flakes, angle = np.where(field < threshold, 0, field).clip(0, 1), np.random.uniform(-135, -45)
        if self.strengths is IMAGENET_C:  # As `imagecorruptions` does it, which rounds where the benchmark truncates.
            fall = np.round(255 * _motion_blur(flakes, radius, sigma, angle))[: self.side, : self.side] / 255
        else:
            fall = np.floor(_motion_blur(np.floor(255 * self._centre(flakes)), radius, sigma, angle)) / 255
        x = self.x.astype(np.float32)
        whitened = np.maximum(x, 1.5 * cv2.cvtColor(x, cv2.COLOR_RGB2GRAY)[..., None] + 0.5)
        return np.asarray(255 * (kept * x + (1 - kept) * whitened + fall + np.rot90(fall, 2)))

    def frost(self, kept: float, added: float) -> Array:
        photograph = _frost(FROSTS[np.random.randint(len(FROSTS))], self.strengths.frost_scale)
        side = self.strengths.side
        left, top = (np.random.randint(length - side) for length in photograph.size)
        frost = photograph.crop((left, top, left + side, top + side)).resize(self.image.size)
        return np.asarray(kept * self.pixels.astype(float) + added * np.asarray(frost, float))

    def fog(self, thickness: float, decay: float) -> Array:
        cloud = plasma_fractal(1 << (self.side - 1).bit_length(), decay)[: self.side, : self.side, None]
        brightest = self.x.max()
        return np.asarray(255 * ((self.x + thickness * cloud) * brightest / (brightest + thickness)))

    def spatter(self, mean: float, std: float, sigma: float, threshold: float, liquid: str, amount: float) -> Array:
        """`amount` is the brightness of water, or the deviation by which mud is smoothed."""
        x, depth = self.x.astype(np.float32), _blurred(np.random.normal(mean, std, (self.side, self.side)), sigma)
        depth[depth < threshold] = 0
        if liquid == "mud":
            cover = _blurred((depth > threshold).astype(np.float32), amount)[..., None]
            cover[cover < 0.8] = 0
            return np.asarray(255 * (x * (1 - cover) + MUD * cover))
        if not (shine := _shine((255 * depth).astype(np.uint8))).any():  # No drop has hit the image.
            return self.pixels
        return np.asarray(255 * (x + (shine / shine.max() * amount)[..., None] * WATER.astype(np.float32)))

    def brightness(self, added: float) -> Array:
        return self._in_hsv(2, 1, added)

    def saturate(self, factor: float, added: float) -> Array:
        return self._in_hsv(1, factor, added)

    def contrast(self, factor: float) -> Array:
        means = self.x.mean(axis=(0, 1))
        return np.asarray(255 * ((self.x - means) * factor + means))

    def elastic_transform(self, *in_units: float) -> Array:
        """A random affine map, then random displacements. The arguments are their gain, smoothing, and its jitter."""
        side, (gain, smoothing, jitter) = self.side, (self.strengths.elastic_unit * value for value in in_units)
        anchors = np.array([[1, 1], [1, -1], [-1, -1]]) * (side // 3) + side // 2
        moved = anchors + np.random.uniform(-jitter, jitter, anchors.shape) * side / self.strengths.side
        affine = cv2.getAffineTransform(anchors.astype(np.float32), moved.astype(np.float32))
        warped = cv2.warpAffine(self.pixels.astype(np.float32), affine, (side, side), borderMode=cv2.BORDER_REFLECT_101)
        noise = np.random.uniform(-1, 1, (2, side, side))
        places = np.indices((side, side)) + gain * gaussian_filter(noise, (0, smoothing, smoothing), truncate=3)
        channels = [map_coordinates(warped[..., channel], places, order=1, mode="reflect") for channel in range(3)]
        return np.dstack(channels)

    def pixelate(self, scale: float) -> Array:
        coarse = self.image.resize((int(self.side * scale),) * 2, Image.Resampling.BOX)
        return np.asarray(coarse.resize(self.image.size, Image.Resampling.NEAREST))

    def jpeg_compression(self, quality: int) -> Array:
        self.image.save(file := io.BytesIO(), "JPEG", quality=quality)
        return np.asarray(Image.open(file))

    def _in_hsv(self, channel: int, factor: float, added: float) -> Array:
        hsv = rgb2hsv(self.x)
        hsv[..., channel] = np.minimum(hsv[..., channel] * factor + added, 1)
        return np.asarray(255 * hsv2rgb(hsv))

    def _centre(self, zoomed: Array) -> Array:
        start = (len(zoomed) - self.side) // 2
        return zoomed[start : start + self.side, start : start + self.side]


def _blurred(x: Array, sigma: float) -> Array:
    return np.asarray(gaussian_filter(x, sigma, mode="nearest", axes=(0, 1)))


@cache
def _frost(name: str, scale: float) -> Image.Image:
    photograph = Image.open(io.BytesIO((files("imagecorruptions") / "frost" / name).read_bytes())).convert("RGB")
    return Image.fromarray(cv2.resize(np.asarray(photograph), None, fx=scale, fy=scale))


def _shine(depth: Array) -> Array:
    """How much light each pixel's water reflects, from its depth as uint8 [H, W]."""
    from_edge = np.minimum(cv2.distanceTransform(255 - cv2.Canny(depth, 50, 150), cv2.DIST_L2, 5), 20)
    height = cv2.equalizeHist(cv2.blur(from_edge, (3, 3)).astype(np.uint8))
    return np.asarray(depth * cv2.blur(cv2.filter2D(height, cv2.CV_8U, RELIEF), (3, 3)).astype(np.float32))
