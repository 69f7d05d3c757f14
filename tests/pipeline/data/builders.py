"""Tiny real datasets, as source trees and packed. Everything is seeded: the same call gives the same bytes."""

import io
import json
import random
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from pipeline.packing.kinds import pack

WNIDS = ("n01440764", "n02168699", "n15075141")  # ImageNet's first class, one in between, and its last.


def picture(seed, label=0, size=32):
    """Noise over a colour that tells the label, so that a model can learn it. `size` is a side or (width, height)."""
    width, height = (size, size) if isinstance(size, int) else size
    colour = np.random.RandomState(label).randint(0, 160, 3)
    return Image.fromarray((colour + np.random.RandomState(seed).randint(0, 96, (height, width, 3))).astype(np.uint8))


def encoded(image, format="JPEG"):
    buffer = io.BytesIO()
    image.save(buffer, format)
    return buffer.getvalue()


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def class_folders(root, classes=("cat", "dog", "fox"), per_class=4, size=32, seed=0, name="{:03d}.jpg"):
    """<root>/<class>/<number>.jpg. Another `seed` gives other images under the same names."""
    for label, folder in enumerate(classes):
        for i in range(per_class):
            image = picture([seed, label, i], label, size)
            write(Path(root) / folder / name.format(i), encoded(image))
    return Path(root)


def imagenet_c_tree(root, corruptions=("gaussian_noise", "fog"), severities=(5,), classes=WNIDS, per_class=4, size=32):
    """<root>/<corruption>/<severity>/<wnid>/<number>.JPEG"""
    for corruption in corruptions:
        for severity in severities:
            seed = 10 * sum(corruption.encode()) + severity
            class_folders(Path(root) / corruption / str(severity), classes, per_class, size, seed, "{:03d}.JPEG")
    return Path(root)


def waterbirds_tree(root, per_group=(4, 1, 3), size=(48, 36)):
    """A stand-in for Waterbirds, with `per_group` images of each group in the training, validation and test split."""
    rows = [
        (y, split, place) for split in range(3) for y in (0, 1) for place in (0, 1) for _ in range(per_group[split])
    ]
    random.Random(0).shuffle(rows)
    lines = ["img_id,img_filename,y,split,place,place_filename"]
    for i, (y, split, place) in enumerate(rows, start=1):
        name = f"{i % 3:03d}.Some_Bird/Some_Bird_{i}.jpg"
        write(Path(root) / name, encoded(picture(i, y, size)))
        lines.append(f"{i},{name},{y},{split},{place},/o/ocean/{i:08d}.jpg")
    write(Path(root) / "metadata.csv", "\n".join([*lines, ""]).encode())
    return Path(root)


def archive(folder, path, top="", compression=""):
    """The folder's files in a tar, in no particular order. `compression` is "", "gz", "bz2" or "xz"."""
    members = sorted(file for file in Path(folder).rglob("*") if file.is_file())
    random.Random(0).shuffle(members)
    with tarfile.open(path, f"w:{compression}") as tar:
        for file in members:
            tar.add(file, Path(top) / file.relative_to(folder))
    return Path(path)


def _source(out):
    return Path(out).with_name(f"{Path(out).name}-source")


def image_folder(out, domains=None, seed=0, shard_megabytes=256, **options):
    """Pack class folders into `out`: one part "clean", or these `domains`, of which "train" is the training split."""
    if domains is None:
        sources = [class_folders(_source(out), seed=seed, **options)]
    else:
        sources = [class_folders(_source(out) / name, seed=100 * seed + i, **options) for i, name in enumerate(domains)]
    return pack("image-folder", sources, out, name="toy", shard_megabytes=shard_megabytes)


def imagenet_c(out, shard_megabytes=256, **options):
    return pack("imagenet-c", [imagenet_c_tree(_source(out), **options)], out, shard_megabytes=shard_megabytes)


def waterbirds(out, **options):
    return pack("waterbirds", [waterbirds_tree(_source(out), **options)], out)


def parquet(path, images, labels, names=None, row_group_size=100, **columns):
    """A file as Hugging Face writes it. `images` are (file name, bytes). A column in `names` is a ClassLabel."""
    table = pa.table({"image": [{"bytes": data, "path": name} for name, data in images], "label": labels, **columns})
    features = {column: {"names": listed, "_type": "ClassLabel"} for column, listed in (names or {}).items()}
    metadata = {"huggingface": json.dumps({"info": {"features": {"image": {"_type": "Image"}, **features}}})}
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table.replace_schema_metadata(metadata), path, row_group_size=row_group_size)
    return path
