"""ColoredMNIST (Arjovsky et al., 2019) as the DeYO paper uses it: is the digit 5 or more, when its colour misleads?"""

import gzip
import hashlib
import re
import struct
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pipeline.data.decoding import encode
from pipeline.data.manifest import Manifest
from pipeline.data.names import TRAINING
from pipeline.data.preprocessing import PreprocessingRule
from pipeline.errors import InputError
from pipeline.messages import say
from pipeline.packing.shards import Sample
from pipeline.packing.sources import WrongLayout, files, locate
from pipeline.packing.staging import Contents

IMAGES, SIDE, TRAINING_IMAGES = 60_000, 28, 40_000
SPLITS = {TRAINING: TRAINING_IMAGES, "test": IMAGES - TRAINING_IMAGES}
HEADERS = {"images": struct.pack(">4I", 0x803, IMAGES, SIDE, SIDE), "labels": struct.pack(">2I", 0x801, IMAGES)}
MNIST_SHA256 = {
    "images": "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    "labels": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
}


def read(sources: Sequence[str]) -> Contents:
    idx = _find(locate(sources)) if sources else _download()
    official = all(hashlib.sha256(data).hexdigest() == MNIST_SHA256[role] for role, data in idx.items())
    if not official:  # Fashion-MNIST and KMNIST have the same file names and shapes.
        say("These are not MNIST's own files, so the dataset is not called colored-mnist in tables.")
    manifest = manifest_for(official)
    pixels, digits = (np.frombuffer(idx[role], np.uint8, offset=len(header)) for role, header in HEADERS.items())
    samples = _samples(pixels.reshape(IMAGES, SIDE, SIDE), digits)
    return Contents(manifest, samples, IMAGES, SPLITS.get)


def manifest_for(official: bool) -> Manifest:
    return Manifest(
        kind="colored-mnist",
        name="colored-mnist" if official else "colored-idx",
        classes=["0-4", "5-9"],
        class_order="the benchmark's definition",
        groups=["0-4 in green", "0-4 in red", "5-9 in green", "5-9 in red"],
        preprocessing=PreprocessingRule(
            {"input_size": SIDE, "crop_pct": 1.0, "mean": [0.1307, 0.1307, 0.0], "std": [0.3081] * 3}, image_size=SIDE
        ),
    )


def _samples(pixels: NDArray[np.uint8], digits: NDArray[np.uint8]) -> Iterator[Sample]:
    draws = np.random.RandomState(2024).uniform(size=(IMAGES, 2))  # The flips belong to the dataset, not to a run.
    clean = digits >= 5
    noisy = clean ^ (draws[:, 0] < 0.25)
    red = ~noisy ^ (draws[:, 1] < np.repeat([0.2, 0.1, 0.9], IMAGES // 3))
    for i in range(IMAGES):
        part, label = (TRAINING, int(noisy[i])) if i < TRAINING_IMAGES else ("test", int(clean[i]))
        image = np.zeros((SIDE, SIDE, 3), np.uint8)
        image[..., 0 if red[i] else 1] = pixels[i]
        yield Sample(part, f"{i:05d}", label, encode(image), f"image {i}", group=2 * label + int(red[i]), rank=i)


def _find(sources: list[Path]) -> dict[str, bytes]:
    """The two training files, gzipped or not, under the names that their various mirrors give them."""
    found = {}
    for source in sources:
        for file in files(source, single=True):
            match = re.match(r"train[-_.](images|labels)", file.path.name.lower())
            if match and (role := match[1]) not in found:
                size = len(HEADERS[role]) + IMAGES * (SIDE * SIDE if role == "images" else 1)
                with file.open() as stream:
                    is_gzipped, _ = stream.read(2) == b"\x1f\x8b", stream.seek(0)
                    found[role] = (gzip.GzipFile(fileobj=stream) if is_gzipped else stream).read(size + 1)
                if not found[role].startswith(HEADERS[role]) or len(found[role]) != size:
                    raise InputError(
                        f"{file.origin} is cut short, or is not the idx file of {IMAGES:,} {role}. Download it again."
                    )
    for role, name in (("images", "train-images-idx3-ubyte"), ("labels", "train-labels-idx1-ubyte")):
        if role not in found:
            raise WrongLayout(
                f"found no {name}(.gz) in {', '.join(map(str, sources))}.",
                "Name the folder with MNIST's files, or name no source to download them.",
            )
    return found


def _download() -> dict[str, bytes]:
    from torchvision.datasets import MNIST

    say(f"Downloading MNIST from {MNIST.mirrors[0]}")
    with tempfile.TemporaryDirectory() as folder:
        try:
            MNIST(folder, download=True)
        except (RuntimeError, OSError) as error:
            raise InputError(
                f"could not download MNIST ({' '.join(str(error).split())}). Fetch train-images-idx3-ubyte.gz and "
                "train-labels-idx1-ubyte.gz by other means, and give their folder as the source."
            ) from error
        return _find([Path(folder)])
