"""Image datasets as Hugging Face stores them: Parquet files whose rows hold the bytes of an image, and its label."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.data.names import TEST, TRAINING, exact_split, split_of, splits_of
from pipeline.errors import InputError, several
from pipeline.messages import say
from pipeline.packing.archives import is_junk
from pipeline.packing.labels import Choices, Labelling
from pipeline.packing.readers.columns import USUAL_NAMES, Chosen, candidates, find_column, refuse_unnamed_splits
from pipeline.packing.readers.sheets import image_path
from pipeline.packing.rows import Row, check_count
from pipeline.packing.sources import WrongLayout, normalised
from pipeline.packing.splits import common_name, located, place, refuse_doubt
from pipeline.packing.staging import Contents
from pipeline.packing.table import Image, Table

BATCH_IMAGES = 16
_OF_A_TABLE = re.compile(r"part[-.]\d+(?!\d|-of-).*|[0-9a-f]{32}-\d+")  # As Spark, Dask and pyarrow name its pieces.
# Such as test-00001-of-00003, or 0001 in a folder that is named after the set.
_NUMBERED = re.compile(r"(?:(?P<name>.*)-(?=\d+-of-))?(?P<number>\d+)(?:-of-(?P<count>\d+)(?:-[0-9a-f]+)?)?")


def read(sources: Sequence[str], choices: Choices, columns: Chosen | None = None) -> Contents:
    places = _places(sources)
    tables = [_File(file, columns or {}) for file in places]
    check_count(sum(table.size for table in tables), " and ".join(sources))
    if other := next((table for table in tables if table.classes != tables[0].classes), None):
        raise InputError(f"{tables[0].file} and {other.file} list different classes. Pack each dataset on its own.")
    if not (rows := [row for table in tables for row in table.rows(*places[table.file])]):
        raise InputError(f"{' and '.join(sources)} has no rows.")

    def images(labelling: Labelling) -> Iterator[Image]:
        stored = (image for table in tables for image in table.images())
        return zip(rows, _keys(rows, labelling), stored, (row.where for row in rows), strict=True)

    name = common_name([file.parents[1 if file.parent.name == "data" else 0] for file in places])
    return Table("parquet", name, rows, images, [_set_of(tables[0].file).name], tables[0].classes).contents(choices)


class _File:
    """One file. Its images are read last, a few at a time."""

    def __init__(self, file: Path, chosen: Chosen) -> None:
        self.file = file
        with self._open() as parquet:
            schema, self.size = parquet.schema_arrow, parquet.metadata.num_rows
        self._names = _class_names(schema, file)
        guesses = {
            "image": [field.name for field in schema if _holds_bytes(field.type)],
            "label": [column for column in self._names if column not in ("domain", "split", "group")],
        }
        if not guesses["image"]:
            raise InputError(
                f"no column of {file} holds the bytes of images. It has: {', '.join(schema.names)}. "
                "If one holds their paths, save the table as CSV and use `deyo pack list`."
            )
        self._columns: dict[str, str] = {}
        for role in USUAL_NAMES:
            header = guesses["image"] if role == "image" else schema.names
            guessed = [name for name in guesses.get(role, []) if name not in chosen.values()]
            usual = [header[position] for position in candidates(role, header, chosen)]
            if role not in chosen and len(best := [name for name in guessed if name in usual or not usual]) == 1:
                self._columns[role] = best[0]
            elif (position := find_column(role, header, chosen, str(file))) is not None:
                self._columns[role] = header[position]
        if "split" not in self._columns:
            texts = [field.name for field in schema if field.type in (pa.string(), pa.large_string())]
            spare = {name: self._cells(name) for name in texts if name not in self._columns.values()}
            refuse_unnamed_splits(spare, chosen, str(file))
        image_type = schema.field(self._columns["image"]).type
        self._has_paths = pa.types.is_struct(image_type) and "path" in [field.name for field in image_type]
        self.classes = self._names.get(self._columns["label"], [])

    def rows(self, domain: str, split: str) -> list[Row]:
        image, origin = self._columns["image"], f"{self.file}, row"
        paths = [cell and cell["path"] for cell in self._cells(f"{image}.path")] if self._has_paths else None
        rows = [Row(origin, row, image_path((paths and paths[row]) or ""), "") for row in range(self.size)]
        for role, column in self._columns.items():
            if role != "image":
                names = dict(enumerate(self._names.get(column, []))) if role != "label" else {}
                for row, cell in zip(rows, self._cells(column), strict=True):
                    if isinstance(cell, list | dict):
                        raise InputError(f"{row.where} has several values in {column!r}. An image has one {role}.")
                    setattr(row, role, "" if cell is None else normalised(str(names.get(cell, cell)).strip()))
        place(rows, domain, split)
        return rows

    def images(self) -> Iterator[bytes]:
        for row, cell in enumerate(self._cells(self._columns["image"], BATCH_IMAGES)):
            if not (image := cell["bytes"] if isinstance(cell, dict) else cell):
                raise InputError(
                    f"{self.file}, row {row} has no bytes of an image. If the file only points to its images, save "
                    "their paths and labels as CSV and use `deyo pack list`."
                )
            yield image

    def _cells(self, column: str, batch_size: int = 4096) -> Iterator[Any]:
        with self._open() as parquet:
            for batch in parquet.iter_batches(batch_size, columns=[column], use_threads=False):
                yield from batch.column(0).to_pylist()

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        """With a buffer, Arrow reads a page at a time. Otherwise it reads a row group, which may be the whole file."""
        try:
            with pq.ParquetFile(self.file, buffer_size=1 << 20, pre_buffer=False) as parquet:
                yield parquet
        except (pa.ArrowException, OSError) as error:
            raise WrongLayout(
                f"{self.file} is not a whole Parquet file ({str(error).rstrip('.')}).",
                "Download it again. A clone made without Git LFS holds only pointers.",
            ) from error


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return any(field.name == "bytes" and _holds_bytes(field.type) for field in kind)
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _class_names(schema: pa.Schema, file: Path) -> dict[str, list[str]]:
    """What the numbers stand for, in each column that Hugging Face calls a ClassLabel."""
    try:
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features") or {}
        return {
            column: [normalised(str(name)) for name in feature["names"]]
            for column, feature in features.items()
            if column in schema.names and isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    except (ValueError, AttributeError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"cannot read the class names in the metadata of {file}. Download it again.") from error


def _places(sources: Sequence[str]) -> dict[Path, tuple[str, str]]:
    """The domain and the split that each file's name gives it. A folder stands for all its Parquet files."""
    named = {file: name for name, source in located(sources) for file in _files(source)}
    sets: dict[Path, list[Path]] = defaultdict(list)
    for file in named:
        sets[_set_of(file)].append(file)
    places: dict[Path, tuple[str, str]] = {}
    folders, has_folders = splits_of({stem.parent.name for stem in sets}), len({stem.parent for stem in sets}) > 1
    for stem, files in sets.items():
        _check_whole(stem, files)
        domain, split = normalised(stem.name), exact_split(stem.name.replace("partial-train", TRAINING))
        if split:  # Each configuration of a dataset has a folder, with a file for each split.
            domain = normalised(stem.parent.name) if has_folders else ""
        elif len(sets) == 1 and not domain.startswith("partial-"):  # The Hub's word for a split that it has cut short.
            domain = ""
        elif not named[files[0]] and (twin := next((one for one in sets if _is_twin(one, stem)), None)):
            raise InputError(f"{twin} and {stem} would both be the domain {domain!r}. Name them: NAME=PATH.")
        if has_folders and not split_of(stem.name, surely=True):  # As in train/photo.parquet.
            refuse_doubt(stem.parent.name, folders[stem.parent.name] or named[files[0]])
            split = folders[stem.parent.name].removesuffix(TEST)
        places |= {file: (named[file] or domain, split) for file in files}
    if all(split == TRAINING and split_of(named[file]) != TRAINING for file, (_, split) in places.items()):
        say("Hugging Face calls an only split train, so these images are streamed. To train on them, give train=PATH.")
        return {file: (domain, "") for file, (domain, _) in places.items()}
    return places


def _is_twin(one: Path, other: Path) -> bool:
    return one != other and (one.name, split_of(one.parent.name)) == (other.name, split_of(other.parent.name))


def _set_of(file: Path) -> Path:
    if _OF_A_TABLE.fullmatch(file.stem):
        return file.parent
    if (counted := re.fullmatch(r"(.+)[-_]\d+", file.stem)) and exact_split(counted[1]):
        return file.with_name(counted[1])
    match = _NUMBERED.fullmatch(file.stem)
    return file.parent if match and not match["name"] else file.with_name(match["name"] if match else file.stem)


def _check_whole(stem: Path, files: list[Path]) -> None:
    """Files of an earlier download would double the images, and a missing one would pass unseen in a table."""
    if not (matches := [match for file in files if (match := _NUMBERED.fullmatch(file.stem))]):
        return
    counts, numbers = {int(match["count"] or len(files)) for match in matches}, [int(m["number"]) for m in matches]
    if counts != {len(files)} or sorted(numbers) not in (list(range(n, n + len(files))) for n in (0, 1)):
        raise InputError(
            f"the files of {stem} are not one whole set: {several((file.name for file in files), 6)}. Add those that "
            "are missing, or remove those of another download. To pack some files alone, give them other names."
        )


def _files(source: Path) -> list[Path]:
    if not source.is_dir():
        return [source]
    found = [file for file in source.rglob("*.parquet") if not any(map(is_junk, file.relative_to(source).parts))]
    if not found:
        raise WrongLayout(f"{source} holds no Parquet files (*.parquet).", "Name the files, or their folder.")
    return sorted(found)


def _keys(rows: list[Row], labelling: Labelling) -> list[str]:
    """<class>/<file name>, as in class folders. A part whose names are missing or repeat counts its rows instead."""
    keys = [f"{labelling.class_of(row)}/{row.file_name}" for row in rows]
    positions: dict[str, list[int]] = defaultdict(list)
    for position, row in enumerate(rows):
        positions[row.part].append(position)
    for part in positions.values():
        if len({keys[position] for position in part if rows[position].path}) < len(part):
            for number, position in enumerate(part):
                keys[position] = f"{number:07d}"
    return keys
