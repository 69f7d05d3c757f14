"""A few of a grid's images, to measure and to try methods on."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from PIL import Image

from pipeline.data.dataset import Dataset
from pipeline.data.decoding import decode
from pipeline.data.manifest import Part
from pipeline.plan.images import index_of


def sample_images(dataset: Dataset, parts: Sequence[Part], count: int) -> list[Image.Image]:
    """At most `count` images, spread evenly over the parts and over the classes within each."""
    images, chosen = [], parts[:: -(-len(parts) // count)]
    for part in chosen:
        index = index_of(dataset.location, part)
        for row in np.linspace(0, part.size - 1, min(count // len(chosen), part.size), dtype=int).tolist():
            with suppress(OSError, ValueError):  # The stream that needs a damaged shard reports it.
                images.append(decode(dataset.read_image(part, index, row)))
    return images
