"""Waterbirds (Sagawa et al., 2020): `waterbird_complete95_forest2water2`, with its `metadata.csv`."""

from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pipeline.data.manifest import Manifest
from pipeline.data.names import TRAINING
from pipeline.data.preprocessing import PreprocessingRule
from pipeline.errors import InputError, several
from pipeline.messages import say
from pipeline.packing.readers.sheets import NAMES_AN_IMAGE, find_sheet, image_path
from pipeline.packing.rows import whole_number
from pipeline.packing.shards import Sample
from pipeline.packing.sources import WrongLayout, files, locate
from pipeline.packing.staging import Contents
from pipeline.packing.text_files import decode_text

SPLITS = {TRAINING: 4_795, "validation": 1_199, "test": 5_794}
CHOICES = {"y": 2, "split": 3, "place": 2}
COLUMNS = ("img_filename", *CHOICES)


class Row(NamedTuple):
    key: str
    rank: int
    y: int
    split: int
    place: int


def read(sources: Sequence[str]) -> Contents:
    source, *others = locate(sources)
    if others:
        raise InputError("`waterbirds` takes one source: the folder or archive that holds metadata.csv.")
    rows = _rows_by_path(source)
    samples = (
        Sample(list(SPLITS)[row.split], row.key, row.y, file.read(), file.origin, None, 2 * row.y + row.place, row.rank)
        for file in files(source)
        if (row := rows.get(file.path))
    )
    return Contents(manifest(), samples, len(rows), SPLITS.get)


def manifest() -> Manifest:
    imagenet = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
    return Manifest(
        kind="waterbirds",
        name="waterbirds",
        classes=["landbird", "waterbird"],
        class_order="the column y of metadata.csv",
        groups=["landbird on land", "landbird on water", "waterbird on land", "waterbird on water"],
        held_out=["validation"],
        preprocessing=PreprocessingRule(
            {"input_size": 224, "crop_pct": 1.0, "resize": "both", "interpolation": "bicubic", **imagenet}
        ),
    )


def _rows_by_path(source: Path) -> dict[PurePosixPath, Row]:
    """A first pass, since an archive may hold the table after the images."""
    tables, present = [], set()
    for file in files(source):
        if file.path.name.lower() == "metadata.csv":
            tables.append((file, decode_text(file.read(), file.origin)))
        elif file.is_image:
            present.add(file.path)
    if len(tables) != 1:
        raise WrongLayout(
            f"{source} has {len(tables) or 'no'} metadata.csv.",
            "Name the folder waterbird_complete95_forest2water2 or its archive.",
        )
    table, text = tables[0]
    rows = {table.path.parent / row.key: row for row in _parse(text, table.origin)}
    if not rows:
        raise InputError(f"{table.origin} has no rows below its header.")
    if absent := [row.key for path, row in rows.items() if path not in present]:
        raise InputError(
            f"{len(absent):,} of the {len(rows):,} images that {table.origin} lists are missing, "
            f"such as {several(absent)}. Download or unpack the dataset again."
        )
    if unlisted := sorted(present - set(rows)):
        say(f"{source}: left out {len(unlisted):,} images that metadata.csv does not list, such as {unlisted[0]}")
    return rows


def _parse(text: str, origin: str) -> Iterator[Row]:
    """Images are ordered by `img_id`, as in the published file, even if a spreadsheet has sorted the rows."""
    seen: dict[str | int, int] = {}
    for line, cells in _records(text, origin):
        where = f"{origin}, line {line}"
        key = image_path(cells["img_filename"])
        values = {column: _whole_number(cells[column], column, where) for column in CHOICES}
        for column, value in values.items():
            if value >= CHOICES[column]:
                raise InputError(f"{where}: {column} is {value}, but it goes from 0 to {CHOICES[column] - 1}.")
        if not key:
            raise InputError(f"{where}: img_filename is empty. Fill it in, or remove the line.")
        rank = _whole_number(cells["img_id"], "img_id", where) if "img_id" in cells else line
        for column, unique in (("img_filename", key), ("img_id", rank)):
            if seen.setdefault(unique, line) != line:
                raise InputError(f"{where}: the {column} {unique} is on line {seen[unique]} too. Each must be unique.")
        yield Row(key, rank, **values)


def _records(text: str, origin: str) -> Iterator[tuple[int, dict[str, str]]]:
    if not (sheet := find_sheet(text, origin, lambda names: "img_filename" in names)):
        raise WrongLayout(f"{origin} has no header line with the columns {', '.join(COLUMNS)}.", "Download it again.")
    if wrong := [column for column in COLUMNS if sheet.header.count(column) != 1]:
        raise InputError(f"{origin} must have one column {wrong[0]!r}. It has: {', '.join(sheet.header)}.")
    rows = sheet.rows(lambda cells: any(map(NAMES_AN_IMAGE.search, cells)))
    return ((line, dict(zip(sheet.header, cells, strict=False))) for line, cells in rows)


def _whole_number(cell: str, column: str, where: str) -> int:
    if (number := whole_number(cell)) is None:
        raise InputError(f"{where}: {column} is {cell!r}, not a whole number. Correct it, or remove the line.")
    return number
