"""A few of a grid's images, to measure and to try methods on."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from PIL import Image

from pipeline.data.dataset import Dataset
from pipeline.data.decoding import decode
from pipeline.data.manifest import Part
from pipeline.data.preprocessing import Size
from pipeline.plan.order import index_of

MEASURED_IMAGES = 64


def image_sizes(dataset: Dataset, parts: Sequence[Part]) -> list[Size]:
    """The sizes that `pack` recorded. Where it did not, those of a sample."""
    recorded = dataset.manifest.image_sizes
    sizes = {(width, height) for part in parts for width, height in recorded.get(part.folder, ())}
    if unknown := [part for part in parts if part.folder not in recorded]:
        sizes.update(image.size for image in sample_images(dataset, unknown, MEASURED_IMAGES))
    return sorted(sizes)


def described(sizes: Sequence[Size]) -> str:
    """The smallest and the largest, each as a grid writes it: the height first."""
    sizes = sorted(sizes, key=lambda size: size[0] * size[1])
    ends = dict.fromkeys([*sizes[:1], *sizes[-1:]])
    words = " to ".join(f"{height}" if width == height else f"{height}x{width}" for width, height in ends)
    return f"{words} px" if sizes else "an unknown size"


def sample_images(dataset: Dataset, parts: Sequence[Part], count: int) -> list[Image.Image]:
    """At most `count` images, spread evenly over the parts and over the classes within each."""
    images, chosen = [], parts[:: -(-len(parts) // count)]
    for part in chosen:
        index = index_of(dataset.location, part)
        for row in np.linspace(0, part.size - 1, min(count // len(chosen), part.size), dtype=int).tolist():
            with suppress(OSError, ValueError):  # The stream that needs a damaged shard reports it.
                images.append(decode(dataset.read_image(part, index, row)))
    return images
