"""Waterbirds (Sagawa et al., 2020): `waterbird_complete95_forest2water2`, with its `metadata.csv`."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pipeline.data.manifest import TRAINING, Manifest
from pipeline.data.preprocessing import PreprocessingRule
from pipeline.errors import InputError, several
from pipeline.messages import say
from pipeline.packing.shards import Sample
from pipeline.packing.sources import files, locate, normalised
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
        model_outputs=2,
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
        raise InputError(
            f"{source} has {len(tables) or 'no'} metadata.csv. Name the folder waterbird_complete95_forest2water2 "
            "or its archive."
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
        key = normalised(cells["img_filename"]).replace("\\", "/").removeprefix("./")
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
    """The rows below the header, wherever that stands and whichever delimiter it has."""
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            names = ([re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in row] for row in reader)
            if header := next((row for row in names if "img_filename" in row), None):
                if wrong := [column for column in COLUMNS if header.count(column) != 1]:
                    raise InputError(f"{origin} must have one column {wrong[0]!r}. It has: {', '.join(header)}.")
                for row in reader:
                    if any(cells := [cell.strip() for cell in row]) and cells != ["```"]:
                        yield reader.line_num, dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
                return
        except csv.Error as error:
            raise InputError(f"{origin}, line {reader.line_num}: {error}. Save it as CSV again.") from error
    raise InputError(f"{origin} has no header line with the columns {', '.join(COLUMNS)}.")


def _whole_number(cell: str, column: str, where: str) -> int:
    """Also 1.0, 1,00, 1E+00 and 11,788, as a spreadsheet's number formats leave them."""
    if re.fullmatch(r"\d(\.\d+)?[eE]\+?0?\d", cell) and float(cell).is_integer():
        return int(float(cell))
    if match := re.fullmatch(r"\+?([1-9]\d{0,2}(?:[,.' \u00a0\u202f]\d{3})+|\d{1,15})(?:[.,]0+)?", cell):
        return int(re.sub(r"\D", "", match[1]))
    raise InputError(f"{where}: {column} is {cell!r}, not a whole number. Correct it, or remove the line.")
