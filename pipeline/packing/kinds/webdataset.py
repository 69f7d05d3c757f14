"""WebDataset shards that a lab already has: for each key an image, and a label in `.cls` or in `.json`.

They are read as plain archives. The webdataset library would run a `pipe:` URL and unpickle a `.pkl` field.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from braceexpand import braceexpand

from pipeline.data.names import split_of, splits_of
from pipeline.errors import InputError, expanded, several
from pipeline.packing.archives import is_junk
from pipeline.packing.labels import Choices
from pipeline.packing.rows import Row
from pipeline.packing.sources import File, WrongLayout, files, locate, stem
from pipeline.packing.splits import common_name, domains, name_and_path, refuse_doubt
from pipeline.packing.staging import Contents
from pipeline.packing.table import Image, Table

SHARD_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


def read(sources: Sequence[str], choices: Choices) -> Contents:
    shards = []
    for domain, paths in _domains(sources).items():
        names = [stem(path) for path in paths]  # They count only where they differ, as train-0.tar and val-0.tar do.
        splits = splits_of(names) if len(set(map(split_of, names))) > 1 else {}
        for name, split in splits.items():
            refuse_doubt(name, split)
        shards += [(path, _rows(path, domain, splits.get(stem(path), ""))) for path in paths]

    def images() -> Iterator[Image]:
        for shard, rows in shards:
            yield from ((row, row.path, f.read(), f.origin) for f in files(shard) if (row := rows.get(f.path)))

    name, rows = common_name([path for path, _ in shards]), [row for _, own in shards for row in own.values()]
    called = f"{Path(sources[0]).name} {shards[0][0].name}"
    return Table("webdataset", name, rows, lambda _: images(), [called]).contents(choices)


def _domains(sources: Sequence[str]) -> dict[str, list[Path]]:
    """Each folder or NAME=PATH is a domain. Shards that are given one by one form a single one together."""
    shards: dict[str, list[Path]] = {}
    if all(expanded(name_and_path(source)[1]).is_dir() for source in sources):
        return {name: _shards(folder) for name, folder in domains(sources).items()}
    for name, pattern in map(name_and_path, sources):
        for path in _expand(pattern):
            shards.setdefault(name, []).extend(_shards(path) if path.is_dir() else [path])
    return shards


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


def _rows(shard: Path, domain: str, split: str) -> dict[PurePosixPath, Row]:
    """By the image's path. A first pass, since the classes must be known before a shard is written."""
    pictures: dict[PurePosixPath, PurePosixPath] = {}
    stated: dict[PurePosixPath, int] = {}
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
    return {
        path: Row(f"{path} in {shard}", None, str(path), str(stated[key]), domain=domain, split=split)
        for key, path in pictures.items()
    }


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
    if value < 0:
        raise InputError(f"{file.origin} has the label {value}. Labels count from 0.")
    yield value
