"""Outliers for the quickstart's digits: letters in Pillow's own font, with the digits' parts and corruptions."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from pipeline.data.decoding import encode
from pipeline.data.manifest import NO_LABEL, Manifest
from pipeline.packing.kinds.digits import PREPROCESSING, SIDE, shifted
from pipeline.packing.shards import Sample
from pipeline.packing.staging import Contents

LETTERS = "AEFHKMNPRVWXYhkmnw"  # None that looks like a digit, as O, l, S, Z, B, G, T, b, g and q do.
COUNT = 2_500  # As many as there are digits in a part.
BOX = 20  # MNIST fits each digit into a square of this side.
FONT_SIZE, CANVAS = 64, 128  # A letter is drawn large and then shrunk, which gives it MNIST's grey edges.


def read() -> Contents:
    manifest = Manifest(
        kind="letters", name="letters", classes=[], class_order="", held_out=["clean"], preprocessing=PREPROCESSING
    )
    return Contents(manifest, _samples(), total=5 * COUNT)


def _samples() -> Iterator[Sample]:
    random = np.random.RandomState(1)
    letters = [LETTERS[row % len(LETTERS)] for row in range(COUNT)]
    pixels = np.array([_framed(_written(letter, random), random) for letter in letters])
    for part, images in shifted(pixels, random).items():
        for row, (letter, image) in enumerate(zip(letters, images, strict=True)):
            yield Sample(part, f"{row:04d}-{letter}", NO_LABEL, encode(image), f"letter {row}")


@cache
def _glyph(letter: str, stroke: int) -> Image.Image:
    image, font = Image.new("L", (CANVAS, CANVAS)), ImageFont.load_default(FONT_SIZE)
    ImageDraw.Draw(image).text((CANVAS / 2, CANVAS / 2), letter, 255, font, "mm", stroke_width=stroke)
    return image


def _written(letter: str, random: np.random.RandomState) -> Image.Image:
    """With its own stroke, width, slant and tilt, and cut to its ink."""
    glyph = _glyph(letter, random.randint(3))
    narrowing, slant, tilt = random.uniform([0.9, -0.2, -0.15], [1.4, 0.5, 0.15])
    matrix = np.array([[narrowing, slant], [tilt, 1]])
    shift = (np.eye(2) - matrix).sum(axis=1) * CANVAS / 2  # The centre stays where it is.
    image = glyph.transform(glyph.size, Image.Transform.AFFINE, np.c_[matrix, shift].ravel().tolist())
    return image.crop(image.getbbox())


def _framed(ink: Image.Image, random: np.random.RandomState) -> NDArray[np.int64]:
    """As in MNIST, the centre of mass lies in the middle."""
    scale = random.uniform(0.9, 1) * BOX / max(ink.size)
    small = ink.resize((round(ink.width * scale), round(ink.height * scale)), Image.Resampling.BOX)
    weights = np.asarray(small)
    left, top = (round(SIDE / 2 - np.average(range(len(sums)), weights=sums)) for sums in map(weights.sum, (0, 1)))
    frame = Image.new("L", (SIDE, SIDE))
    frame.paste(small, (left, top))
    return np.asarray(frame, np.int64)
