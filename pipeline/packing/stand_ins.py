"""Small datasets that take a real one's place: a benchmark that is not packed yet, or the trial step's few images.

A benchmark's stand-in has its parts, classes and numbers of images. All its rows point at a few random images.
"""

import hashlib
import io
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

from pipeline.data.corruptions import CORRUPTIONS, EXTRA, SEVERITIES
from pipeline.data.decoding import encode
from pipeline.data.index import PartIndex, Shard, checksum
from pipeline.data.manifest import INDEX, MANIFEST, Manifest, Part, shard_name
from pipeline.data.names import TRAINING
from pipeline.packing import imagenet
from pipeline.packing.kinds import cifar_c, colored_mnist, imagenet_c, waterbirds

IMAGES = 32
PHOTOGRAPH = (500, 375)  # A typical size, for the benchmarks whose images vary.


@dataclass(frozen=True)
class _Benchmark:
    manifest: Manifest
    sizes: dict[tuple[str, int | None], int]  # By each part's name and severity.
    image_size: tuple[int, int]
    key: str  # Filled with an image's class and number. Keys take much of the room in a stream's predictions.


def benchmarks() -> dict[str, _Benchmark]:
    def corrupted(size: int) -> dict[tuple[str, int | None], int]:
        return dict.fromkeys(product((*CORRUPTIONS, *EXTRA), SEVERITIES), size)

    def splits(sizes: dict[str, int]) -> dict[tuple[str, int | None], int]:
        return {(name, None): size for name, size in sizes.items()}

    validation = imagenet.manifest("imagenet-val", kind="image-folder", name="imagenet-val")
    outliers = imagenet_c.manifest_for([]).model_copy(update={"kind": "corrupted", "name": "imagenet-o-c"})
    imagenet_key = "{}/ILSVRC2012_val_{:08}.JPEG"
    known = [
        _Benchmark(imagenet_c.manifest_for(imagenet.wnids()), corrupted(50_000), (224, 224), imagenet_key),
        _Benchmark(outliers, corrupted(2_000), (224, 224), "n{1:08}/{1:010}.JPEG"),
        _Benchmark(validation, splits({"clean": 50_000}), PHOTOGRAPH, imagenet_key),
        _Benchmark(colored_mnist.manifest_for(official=True), splits(colored_mnist.SPLITS), (28, 28), "{1:05}"),
        _Benchmark(waterbirds.manifest(), splits(waterbirds.SPLITS), PHOTOGRAPH, "{0}/{0}_{1:04}_{1:05}.jpg"),
        *(_Benchmark(cifar_c.manifest_for(count), corrupted(10_000), (32, 32), "{1:05}") for count in (10, 100)),
    ]
    return {benchmark.manifest.name: benchmark for benchmark in known}


def write_stand_in(name: str, out: Path) -> None:
    """`name` is what `deyo pack` would call the benchmark."""
    benchmark = benchmarks()[name]
    random = np.random.RandomState(list(name.encode()))
    digests, parts = {}, []
    for (part, severity), size in benchmark.sizes.items():
        if size not in digests:  # Parts of one size share a folder. The training split needs images of its own.
            images = [_random_image(benchmark.image_size, random) for _ in range(IMAGES)]
            numbers = random.permutation(size)
            digests[size] = _write_part(out / str(size), benchmark.manifest, benchmark.key, images, numbers)
        parts.append(Part(part, severity, part == TRAINING, size, size, digests[size]))
        (out / parts[-1].folder).symlink_to(str(size))
    sizes = {part.folder: [benchmark.image_size] for part in parts}
    manifest = benchmark.manifest.model_copy(update={"parts": parts, "image_sizes": sizes})
    (out / MANIFEST).write_text(manifest.model_dump_json())


def write_pictures(pictures: list[Image.Image], like: Manifest, out: Path) -> Part:
    """A dataset of one part with these pictures. It has the classes of `like`, and labels that mean nothing."""
    images = [encode(np.asarray(picture)) for picture in pictures]
    digest = _write_part(out / "test", like, "{1}", images, np.arange(len(images)))
    part = Part("test", None, False, len(pictures), None, digest)
    (out / MANIFEST).write_text(like.model_copy(update={"parts": [part]}).model_dump_json())
    return part


def _random_image(size: tuple[int, int], random: np.random.RandomState) -> bytes:
    """Blotches, since pure noise is slower to decode than a photograph. Small images are packed uncompressed."""
    blotches = Image.fromarray(random.randint(256, size=(size[1] // 4, size[0] // 4, 3), dtype=np.uint8))
    blotches.resize(size).save(file := io.BytesIO(), "JPEG" if min(size) > 32 else "PPM", quality=85)
    return file.getvalue()


def _write_part(folder: Path, manifest: Manifest, key: str, images: list[bytes], numbers: np.ndarray) -> str:
    """A row for each number, which shows the images in turn. Returns the part's digest."""
    classes, groups, rows = manifest.classes or [""], manifest.groups, np.arange(len(numbers))
    labels, shown = manifest.labels.start + rows * len(classes) // len(rows), rows % len(images)
    lengths = np.array([len(image) for image in images])
    index = PartIndex(
        keys=np.array([key.format(classes[i], n) for i, n in zip(labels, numbers.tolist(), strict=True)]),
        labels=labels,
        groups=rows * len(groups) // len(rows) if groups else None,
        checksums=np.array([checksum(image) for image in images], np.uint64)[shown],
        shard_numbers=np.zeros_like(rows),
        offsets=(lengths.cumsum() - lengths)[shown],
        lengths=lengths[shown],
        shards=[Shard(int(lengths.sum()), hashlib.sha256(b"".join(images)).hexdigest())],
    )
    folder.mkdir(parents=True)
    (folder / INDEX).write_bytes(index.to_bytes())
    (folder / shard_name(0)).write_bytes(b"".join(images))
    return index.digest()
