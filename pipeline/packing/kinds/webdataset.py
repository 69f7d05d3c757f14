"""WebDataset shards that a lab already has: for each key an image, and a label in `.cls` or in `.json`.

They are read as plain archives. The webdataset library would run a `pipe:` URL and unpickle a `.pkl` field.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from braceexpand import braceexpand

from pipeline.data.manifest import Manifest
from pipeline.errors import InputError, expanded, several
from pipeline.messages import say
from pipeline.packing.domains import common_name, domains, split_name
from pipeline.packing.labelling import MAX_CLASSES
from pipeline.packing.shards import Sample
from pipeline.packing.sources import File, WrongLayout, files, is_junk, locate
from pipeline.packing.staging import Contents

SHARD_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")

Labels = dict[PurePosixPath, int]  # By the path of the image in its shard.


def read(sources: Sequence[str], classes: list[str] | None = None) -> Contents:
    parts = _parts(sources)
    labels = {shard: _labels(shard) for shards in parts.values() for shard in shards}
    highest, shard = max((max(found.values()), shard) for shard, found in labels.items())
    if classes and highest >= len(classes):
        raise InputError(f"{shard} has the label {highest}, but --classes lists only {len(classes)} classes.")
    if min(min(found.values()) for found in labels.values()) == 1:
        say("No image has the label 0. A model's first output is label 0, so labels that count from 1 are off by one.")
    classes = classes or [str(label) for label in range(highest + 1)]
    name = common_name(list(labels))
    samples = (
        Sample(part, str(file.path), labels[shard][file.path], file.read(), file.origin)
        for part, shards in parts.items()
        for shard in shards
        for file in files(shard)
        if file.is_image
    )
    manifest = Manifest(kind="webdataset", name=name, classes=classes, class_order="the numbers in the shards")
    return Contents(manifest, samples, sum(map(len, labels.values())))


def _parts(sources: Sequence[str]) -> dict[str, list[Path]]:
    """Each folder or NAME=PATH is a part. Shards that are given one by one form a single part together."""
    parts: dict[str, list[Path]] = {}
    if all(expanded(split_name(source)[1]).is_dir() for source in sources):
        return {name: _shards(folder) for name, folder in domains(sources).items()}
    for name, pattern in map(split_name, sources):
        for path in _expand(pattern):
            parts.setdefault(name or "clean", []).extend(_shards(path) if path.is_dir() else [path])
    return parts


def _expand(pattern: str) -> list[Path]:
    """The files of `shard-{000..009}.tar`."""
    try:
        names = [pattern] if Path(pattern).exists() else braceexpand(pattern)
    except ValueError:  # Its braces do not pair up.
        names = [pattern]
    return [path for name in names for path in locate([name])]


def _shards(folder: Path) -> list[Path]:
    paths = sorted(path for path in folder.iterdir() if not is_junk(path.name))
    if shards := [path for path in paths if path.name.lower().endswith(SHARD_SUFFIXES)]:
        return shards
    raise WrongLayout(f"{folder} holds no shards (*.tar).", "Name the folder that does, or the shards themselves.")


def _labels(shard: Path) -> Labels:
    """A first pass: the number of classes must be known before a shard is written."""
    pictures: dict[PurePosixPath, PurePosixPath] = {}
    stated: Labels = {}
    for file in files(shard):
        key = file.path.with_suffix("")
        if file.is_image and pictures.setdefault(key, file.path) != file.path:
            raise InputError(f"the sample {key} in {shard} has two images. Keep one.")
        for label in _label(file):
            if stated.setdefault(key, label) != label:
                raise InputError(f"the sample {key} in {shard} has two labels, {stated[key]} and {label}. Keep one.")
    if not pictures:
        raise WrongLayout(f"{shard} holds no images.", "A sample is <key>.jpg (or .png, ...) with <key>.cls.")
    if unpaired := sorted(pictures.keys() ^ stated.keys()):
        odd, *others = unpaired
        lacks = "label" if odd in pictures else "image"
        more = f" These lack an image or a label too: {several(others)}." if others else ""
        raise WrongLayout(
            f"the sample {odd} in {shard} has no {lacks}.{more}",
            'Beside each image put <key>.cls, or <key>.json with a "label".',
        )
    return {path: stated[key] for key, path in pictures.items()}


def _label(file: File) -> Iterator[int]:
    """Yield the label in this file, if it has one."""
    suffix = file.path.suffix.lower()
    if suffix not in (".cls", ".json"):
        return
    try:
        value = json.loads(file.read()) if suffix == ".json" else int(file.read())
    except (ValueError, RecursionError) as error:
        raise InputError(f"cannot read a label from {file.origin}: {error}. A label is a class's number.") from error
    if suffix == ".json":
        value = value.get("label", value.get("cls")) if isinstance(value, dict) else None
        if not isinstance(value, int):  # Other notes on the image, or the class's name.
            return
    if not 0 <= value < MAX_CLASSES:
        raise InputError(f"{file.origin} has the label {value}. Labels go from 0 to {MAX_CLASSES - 1:,}.")
    yield value
