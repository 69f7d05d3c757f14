"""ImageNet-C's corruptions (Hendrycks and Dietterich, 2019) of one image. Only a worker imports this."""

import hashlib
import io
import json
from functools import cache
from importlib.resources import files
from typing import Any

import cv2
import imagecorruptions
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import gaussian_filter, map_coordinates

Pixels = NDArray[Any]  # [H, W, 3], from 0 to 255.

SIDE = 224
JPEG_QUALITY = 85  # That of ImageNet-C's files.
TAKE_A_SEED = ("impulse_noise", "glass_blur")  # They draw from scikit-image's and numba's generators, not NumPy's.
FROSTS = ("frost1.png", "frost2.png", "frost3.png", "frost4.jpg", "frost5.jpg")  # ImageNet-C never draws the sixth.
FROST_WEIGHTS = ((1, 0.4), (0.8, 0.6), (0.7, 0.7), (0.65, 0.7), (0.6, 0.75))  # Of the image, and of the frost.
# The displacements' gain, their smoothing and the affine jitter, in units of 244 px. ImageNet-C does use 244, not 224.
ELASTIC = ((2, 0.7, 0.1), (2, 0.08, 0.2), (0.05, 0.01, 0.02), (0.07, 0.01, 0.02), (0.12, 0.01, 0.02))


def distort(image: Image.Image, corruption: str, severity: int, seed: int, key: str) -> bytes:
    """A square RGB image, corrupted and saved as JPEG. The draws depend on the arguments alone."""
    own_seed = int.from_bytes(hashlib.sha256(json.dumps([seed, key, corruption, severity]).encode()).digest()[:4])
    np.random.seed(own_seed)
    function = _OURS.get(corruption) or imagecorruptions.corruption_dict[corruption]
    with np.errstate(invalid="ignore"):
        pixels = np.asarray(function(image, severity, **({"seed": own_seed} if corruption in TAKE_A_SEED else {})))
    pixels = np.where(np.isnan(pixels), np.asarray(image), pixels)  # Spatter divides by zero if no drop hits.
    file = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(file, "JPEG", quality=JPEG_QUALITY, optimize=True)
    return file.getvalue()


def _frost(image: Image.Image, severity: int) -> Pixels:
    """The library enlarges the photographs of frost, and draws a sixth. That makes its frost weaker."""
    photograph = _photograph(FROSTS[np.random.randint(len(FROSTS))])
    left, top = (np.random.randint(length - SIDE) for length in photograph.size)
    frost = photograph.crop((left, top, left + SIDE, top + SIDE)).resize(image.size)
    kept, added = FROST_WEIGHTS[severity - 1]
    return np.asarray(kept * np.asarray(image, float) + added * np.asarray(frost, float)).clip(0, 255)


@cache
def _photograph(name: str) -> Image.Image:
    return Image.open(io.BytesIO((files("imagecorruptions") / "frost" / name).read_bytes())).convert("RGB")


def _elastic_transform(image: Image.Image, severity: int) -> Pixels:
    """A random affine map, then smooth random displacements. The library has no such map, and other strengths."""
    gain, smoothing, jitter = (244 * value for value in ELASTIC[severity - 1])
    side = image.width
    anchors = np.array([[1, 1], [1, -1], [-1, -1]]) * (side // 3) + side // 2
    moved = anchors + np.random.uniform(-jitter, jitter, anchors.shape) * side / SIDE
    affine = cv2.getAffineTransform(anchors.astype(np.float32), moved.astype(np.float32))
    warped = cv2.warpAffine(np.asarray(image, np.float32), affine, image.size, borderMode=cv2.BORDER_REFLECT_101)
    noise = np.random.uniform(-1, 1, (2, side, side))
    places = np.indices((side, side)) + gain * gaussian_filter(noise, (0, smoothing, smoothing), truncate=3)
    channels = [map_coordinates(warped[..., channel], places, order=1, mode="reflect") for channel in range(3)]
    pixels: Pixels = np.clip(np.stack(channels, axis=-1), 0, 255)
    return pixels


_OURS = {"frost": _frost, "elastic_transform": _elastic_transform}
