"""Image files: which are accepted, and how they become RGB pixels."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from pipeline.errors import InputError

SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".ppm", ".pgm", ".bmp", ".gif", ".webp", ".tif", ".tiff"}
)
FORMATS = ("JPEG", "PPM", "PNG", "BMP", "GIF", "WEBP", "TIFF")  # Not all of Pillow's: for EPS it runs Ghostscript.
MAX_PIXELS = 80_000_000
MAX_ASPECT_RATIO = 1_000  # Resizing the shorter side multiplies the longer one too.


def decode(data: bytes) -> Image.Image:
    """As torchvision's ImageFolder does: alpha is dropped, and EXIF orientation and colour profiles are ignored."""
    image = _open(data)
    return image if image.mode == "RGB" else image.convert("RGB")


def check(data: bytes, name: str) -> tuple[str, tuple[int, int]]:
    """Check that the whole file decodes. Return the extension that suits its content, and its width and height."""
    try:
        image = _open(data)
        size = image.size
        image.draft(None, (1, 1))  # Decodes a JPEG at an eighth of its size, which is faster and reads every byte.
        image.load()
    except UnidentifiedImageError:
        raise InputError(f"{name} is not an image, whatever its name says.") from None
    except Exception as error:  # Each of Pillow's decoders fails in its own way.
        raise InputError(f"{name}: {error}.") from error
    return "jpg" if image.format in ("JPEG", "MPO") else str(image.format).lower(), size


def encode(pixels: NDArray[np.uint8]) -> bytes:
    """[H, W] or [H, W, 3] as PPM. It is uncompressed, so every version of Pillow gives the same digest."""
    height, width = pixels.shape[:2]
    return f"P{6 if pixels.ndim == 3 else 5}\n{width} {height}\n255\n".encode() + pixels.tobytes()


def _open(data: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(data), formats=FORMATS)
    width, height = image.size
    if width * height > MAX_PIXELS:
        raise ValueError(f"it has {width}x{height} pixels, and the limit is {MAX_PIXELS:,}")
    if max(width, height) > MAX_ASPECT_RATIO * min(width, height):
        raise ValueError(
            f"it has {width}x{height} pixels, and one side may be at most {MAX_ASPECT_RATIO} times the other"
        )
    if image.mode[0] in "IF":
        raise ValueError("it has more than 8 bits a pixel, which RGB would clip to white. Scale it to 8 bits first")
    return image
