"""The forms of a file that lists images: a table with a header, `path label` lines, JSON, and ImageNet's own.

A line is skipped only if it cannot be data: it names no image, and it has none of the other rows' labels.
"""

import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.errors import InputError
from pipeline.packing import imagenet
from pipeline.packing.readers.columns import (
    USUAL_NAMES,
    Chosen,
    candidates,
    find_column,
    refuse_unnamed_splits,
    which_column,
)
from pipeline.packing.readers.sheets import COMMENT, DELIMITERS, NAMES_AN_IMAGE, Sheet, find_sheet, image_path
from pipeline.packing.rows import Row, whole_number
from pipeline.packing.sources import normalised

MAX_LINE = 5_000
_BOX = r"(?<=n\d{8})(?:\t\d+){4}"  # After the wnid, Tiny-ImageNet gives the box around the object.
# After a space, a label is one word. Otherwise a third column would pass for part of it.
_LABEL = rf'"?(?: *[{DELIMITERS}] *(?P<cell>"[^"]+"|[^{DELIMITERS}]+)(?:{_BOX})?|\s+(?P<word>"[^"]+"|\S+))'
_LINE, _ANY_LINE = (re.compile(rf'"?(?P<path>.+?{ending}){_LABEL}') for ending in (NAMES_AN_IMAGE.pattern, ""))
# CelebA's: the number of rows, the attributes' names, and then a file name and numbers on each line.
_ATTRIBUTES = re.compile(r"\s*(\d+\s*\n)?(?P<names>\w+(?: +\w+)+) *\n+(?=\S+\.\w+(?P<values>(?: +-?\d+){2,}) *\n)")

Exists = Callable[[str], object]  # Whether a cell is the path of a file.


def read_rows(text: str, file: Path, chosen: Chosen, exists: Exists) -> Iterator[Row]:
    if file.suffix.lower() == ".json" or re.match(r'\s*(\{\s*"|\[\s*\[)', text):
        yield from _json(text, file)
        return
    if (top := _ATTRIBUTES.match(text)) and len(top["names"].split()) == len(top["values"].split()):
        blank = "\n" * text.count("\n", 0, top.start("names"))
        text = blank + "file," + re.sub(" +", ",", text[top.start("names") :])
    if labels := imagenet.labels_alone(text, file):
        yield from (Row(f"{file}, line", n, f"ILSVRC2012_val_{n:08d}.JPEG", label) for n, label in enumerate(labels, 1))
    elif sheet := find_sheet(text, str(file), lambda names: {"imageid", "predictionstring"} <= set(names)):
        for row in _table(sheet, file, {"label": "PredictionString", **chosen}, exists):
            row.label = row.label.partition(" ")[0]  # Kaggle's file has the wnid, and then the objects' boxes.
            yield row
    else:
        wanted = (["image", "label"], ["image"], ["label"])  # With only one of them, the message asks for the other.
        sheets = (find_sheet(text, str(file), partial(_is_header, roles, chosen)) for roles in wanted)
        if not (sheet := next(filter(None, sheets), None)) and chosen:
            raise InputError(f"{file} has no header with the columns of --column: {', '.join(chosen.values())}.")
        yield from _table(sheet, file, chosen, exists) if sheet else _lines(text, file, exists)


def _is_header(roles: list[str], chosen: Chosen, names: list[str]) -> bool:
    named = all(candidates(role, names, chosen) for role in roles)
    return named and sum(map(bool, names)) > 1 and not any(map(NAMES_AN_IMAGE.search, names))


def _table(sheet: Sheet, file: Path, chosen: Chosen, exists: Exists) -> Iterator[Row]:
    header, origin = sheet.header, f"{file}, line"
    pair = candidates("label", header, chosen)  # Two may be a number or a wnid, and its name.
    roles = [role for role in USUAL_NAMES if role != "label" or len(pair) != 2]
    columns = {role: find_column(role, header, chosen, str(file)) for role in roles}
    image, width = columns.pop("image") or 0, max(position for position, name in enumerate(header) if name) + 1
    labels: set[str] = set()
    by_name: dict[str, object] = {}
    unused = set(range(width)) - {image, *pair, *columns.values()} if columns["split"] is None else set()
    spare: dict[int, set[str]] = {column: set() for column in unused}

    def is_data(cells: list[str]) -> bool:
        labelled = cells[image] and any(cells[column] in labels for column in pair)
        return bool(labelled or any(map(NAMES_AN_IMAGE.search, cells)) or exists(image_path(cells[image])))

    def undecided(line: int, cells: list[str]) -> InputError:
        where = f"{file} (see line {line}, with {cells[pair[0]]!r} and {cells[pair[1]]!r})"
        return which_column("label", [header[column] for column in pair], chosen, where)

    for line, cells in sheet.rows(is_data):
        if COMMENT.match(cells[0]) and not is_data(cells):
            continue
        if any(cells[width:]):
            raise InputError(
                f"{origin} {line} has more cells than the header has names. "
                "Put quotes around a value that holds the delimiter, or give the column a name."
            )
        if any(NAMES_AN_IMAGE.search(cell.partition("\n")[2]) for cell in cells if "\n" in cell):
            raise InputError(f"{origin} {line} ends a cell that holds other rows. Close the quote that is open above.")
        if "label" not in columns:  # The first row shows which of the two is the name.
            ranks = [(whole_number(cells[column]) is None, not imagenet.WNID.match(cells[column])) for column in pair]
            if ranks[0] == ranks[1]:
                raise undecided(line, cells)
            columns["label"], columns["name"] = pair if ranks[0] < ranks[1] else pair[::-1]
        values = {role: normalised(cells[column]) for role, column in columns.items() if column is not None}
        row = Row(origin, line, image_path(cells[image]), **values)
        number = row.label if whole_number(row.label) is None else whole_number(row.label)
        if len(pair) == 2 and by_name.setdefault(row.name, number) != number:
            raise undecided(line, cells)
        labels.add(row.label)
        for column, seen in spare.items():
            if len(seen) < 20:  # So many different cells are no splits.
                seen.add(cells[column])
        yield row
    refuse_unnamed_splits({header[column]: seen for column, seen in spare.items()}, chosen, str(file))


def _lines(text: str, file: Path, exists: Exists) -> Iterator[Row]:
    origin, labels, skipped = f"{file}, line", set(), []
    for number, raw in enumerate(text.split("\n"), start=1):
        line = raw.strip().rstrip(f"{DELIMITERS} ")
        match = (_LINE.fullmatch(line) or _ANY_LINE.fullmatch(line)) if len(line) < MAX_LINE else None
        path, label = (image_path(match["path"]), (match["cell"] or match["word"]).strip('"')) if match else ("", "")
        if not line or (COMMENT.match(line) and not exists(path)):
            continue
        if match and (match.re is _LINE or exists(path)):
            labels.add(label)
            yield Row(origin, number, path, normalised(label))
        elif labels or NAMES_AN_IMAGE.search(line) or exists(line):
            raise InputError(
                f"{origin} {number} is not an image's path and then its label: {line[:100]!r}. "
                "For more columns, or another order, write a CSV with a header such as path,label."
            )
        elif re.search(r"\.[a-zA-Z]\w*$", path) or whole_number(label) is not None or not (match and match["cell"]):
            skipped.append(Row(origin, number, path, label))
        else:  # No title, but a header in other words.
            raise which_column("image", re.split(f" *[{DELIMITERS}]+ *", line), {}, str(file))
    for row in skipped:  # These have no file, and are refused as missing.
        if row.label in labels or re.fullmatch(r"\S+\.[a-zA-Z]\w*", row.path) or (not labels and row.label.isdecimal()):
            yield row


def _json(text: str, file: Path) -> Iterator[Row]:
    """CoOp's splits: a list of [path, label, name] for each."""
    try:
        stored: Any = json.loads(text, object_pairs_hook=tuple)  # A dict would keep only the last of two equal keys.
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not valid JSON: {error}.") from error
    for split, entries in stored if isinstance(stored, tuple) else [("", stored)]:
        origin = f"{file}, {split} entry" if split else f"{file}, entry"
        if not isinstance(entries, list | tuple) and split and not NAMES_AN_IMAGE.search(f"{split} {entries}"):
            continue  # A note.
        for number, entry in enumerate(entries if isinstance(entries, list) else [entries], start=1):
            is_flat = isinstance(entry, list) and all(isinstance(cell, str | int | float) for cell in entry)
            if not is_flat or len(entry) not in (2, 3):
                raise InputError(
                    f"{origin} {number} is not [path, label] or [path, label, name]: {json.dumps(entry)[:100]}. "
                    'The file should look like {"test": [["cat/1.jpg", 0, "cat"]]}.'
                )
            path, label, *name = (normalised(str(cell)).strip() for cell in entry)
            yield Row(origin, number, image_path(path), label, "".join(name), split=split.strip())
