import csv
import hashlib
import io
import json

import imagecorruptions
import numpy as np
import pytest
from PIL import Image

from pipeline.corrupt.corruptions import corrupt_image
from pipeline.corrupt.strengths import SMALL
from pipeline.data.corruptions import CORRUPTIONS, EXTRA, SEVERITIES
from tests.pipeline.data import builders
from tests.shared import shared

ALL = (*CORRUPTIONS, *EXTRA)
FIXED = (
    "defocus_blur",
    "zoom_blur",
    "brightness",
    "contrast",
    "pixelate",
    "jpeg_compression",
    "gaussian_blur",
    "saturate",
)
DRAWN = [name for name in ALL if name not in FIXED]


def each_of(names):
    """Numba takes seconds to compile glass_blur."""
    return pytest.mark.parametrize(
        "name", [pytest.param(n, marks=[pytest.mark.slow] * (n == "glass_blur")) for n in names]
    )


@each_of(ALL)
@pytest.mark.parametrize("side", [32, 40, 64])
def test_the_draws_depend_on_the_seed_and_the_key_alone(name, side):
    def made(severity=5, seed=0, key="a"):
        return corrupt_image(builders.picture(0, size=side), name, severity, seed, key).tobytes()

    assert made() == made()
    assert len({made(), made(seed=1), made(key="b")}) == (1 if name in FIXED else 3)
    assert len({made(severity) for severity in (1, 2, 4, 5)}) == 4


def test_spatter_that_misses_a_small_image_does_not_blacken_it():
    image = Image.new("RGB", (33, 33), "grey")
    assert min(np.mean(corrupt_image(image, "spatter", 1, seed, "a")) for seed in range(200)) == 128


@each_of(name for name in ALL if name not in ("frost", "elastic_transform"))
def test_at_224_px_the_pixels_are_the_librarys(name):
    """Stored datasets were made by its functions, and `corrupt` must be able to add to them and repair them."""
    image = builders.picture(0, size=14).resize((224, 224))
    for severity in SEVERITIES:
        seed = int.from_bytes(hashlib.sha256(json.dumps([0, "a", name, severity]).encode()).digest()[:4])
        np.random.seed(seed)
        seeded = {"seed": seed} if name in ("impulse_noise", "glass_blur") else {}
        theirs = np.asarray(imagecorruptions.corruption_dict[name](image, severity, **seeded)).astype(np.uint8)
        assert np.array_equal(corrupt_image(image, name, severity, 0, "a"), theirs), severity


@pytest.mark.parametrize("side", SMALL)
def test_small_corruptions_that_draw_nothing_give_the_official_pixels(side):
    with np.load(shared("small-corruptions/exact.npz")) as official:
        images = [Image.fromarray(pixels) for pixels in official[f"clean_{side}"]]
        for name in FIXED:
            ours = [[corrupt_image(image, name, severity, 0, "") for image in images] for severity in SEVERITIES]
            assert abs(np.array(ours, int) - official[f"{name}_{side}"]).max() <= 1, name


def photographs(side):
    paths = sorted(shared("data/photos/val").glob("*/*"))
    return [Image.open(path).convert("RGB").resize((side, side), Image.Resampling.BICUBIC) for path in paths]


def official_statistics(side):
    """Change and roughness, as means over 3 seeds, of the images as they are saved."""
    rows = csv.DictReader(shared("small-corruptions/statistics.csv").read_text().splitlines())
    saved = (row for row in rows if (row["size"], row["final_jpeg"]) == (str(side), {32: "none", 64: "85"}[side]))
    return {(row["corruption"], int(row["severity"])): [float(row["change"]), float(row["roughness"])] for row in saved}


def statistics(images, name, severity, seed):
    """[images, 2]: the mean distance from the clean image, and that between neighbouring pixels."""
    made = [corrupt_image(image, name, severity, seed, str(key)) for key, image in enumerate(images)]
    if quality := SMALL[images[0].width].jpeg_quality:
        for index, image in enumerate(made):
            image.save(file := io.BytesIO(), "JPEG", quality=quality)
            made[index] = Image.open(file)
    pixels = np.array(made, np.int16)
    change, down, across = (
        abs(steps).mean((1, 2, 3)) for steps in (pixels - images, np.diff(pixels, axis=1), np.diff(pixels, axis=2))
    )
    return np.stack([change, (down + across) / 2], axis=1)


@pytest.mark.slow
@pytest.mark.parametrize("side", SMALL)
def test_small_corruptions_that_draw_meet_the_official_statistics(side):
    images, official = photographs(side), official_statistics(side)
    for name in DRAWN:
        for severity in SEVERITIES:
            ours = np.array([statistics(images, name, severity, seed) for seed in range(2)])
            variance_of_a_seed = ours.var(axis=0, ddof=1).mean(axis=0) / len(images)
            error = np.sqrt(variance_of_a_seed * (1 / 2 + 1 / 3))
            assert np.all(abs(ours.mean((0, 1)) - official[name, severity]) < 4 * error), (name, severity)
