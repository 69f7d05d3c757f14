"""The forms of a file that lists images: a table with a header, `path label` lines, and ImageNet's own."""

import re
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pipeline.data.decoding import SUFFIXES
from pipeline.errors import InputError
from pipeline.packing.columns import Chosen, candidates, find_column, which_column
from pipeline.packing.imagenet import WNID
from pipeline.packing.labelling import paired
from pipeline.packing.rows import Row
from pipeline.packing.sheets import DELIMITERS, Sheet, find_sheet, image_path, whole_number
from pipeline.packing.sources import normalised

MAX_LINE = 5_000
_SUFFIX = rf"(?i:{'|'.join(map(re.escape, sorted(SUFFIXES)))})"
_NAMES_AN_IMAGE = re.compile(rf"{_SUFFIX}(?![a-zA-Z0-9])")
# After a space, a label is one word. Otherwise a third column would pass for part of it.
_LINE = re.compile(
    rf'"?(?P<path>.+?{_SUFFIX})"?(?: *[{DELIMITERS}] *(?P<cell>"[^"]+"|[^{DELIMITERS}]+)|\s+(?P<word>"[^"]+"|\S+))'
)
_COMMENT = re.compile(r"# |// |```|sep=")


class Listed(NamedTuple):
    rows: list[Row]
    names: list[str]  # Each row's class name, where a column gives it beside the number.


def parse_list(text: str, file: Path, chosen: Chosen) -> Listed:
    if rows := _imagenet_labels(text, file):
        return Listed(rows, [])
    if sheet := find_sheet(text, str(file), lambda names: {"imageid", "predictionstring"} <= set(names)):
        rows = _table(sheet, file, {"label": "PredictionString", **chosen}).rows
        for row in rows:  # Kaggle's LOC_val_solution.csv has the wnid, and then the boxes around the objects.
            row.label = row.label.partition(" ")[0]
        return Listed(rows, [])
    for roles in (["image", "label"], ["image"], ["label"]):  # With only one of them, the message asks for the other.
        if sheet := find_sheet(text, str(file), partial(_is_header, roles, chosen)):
            return _table(sheet, file, chosen)
    if chosen:
        raise InputError(f"{file} has no header with the columns that --column names: {', '.join(chosen.values())}.")
    return Listed(_lines(text, file), [])


def _is_header(roles: list[str], chosen: Chosen, names: list[str]) -> bool:
    named = all(candidates(role, names, chosen) for role in roles)
    return named and sum(map(bool, names)) > 1 and not any(map(_NAMES_AN_IMAGE.search, names))


def _table(sheet: Sheet, file: Path, chosen: Chosen) -> Listed:
    header, origin = sheet.header, f"{file}, line"
    image = find_column("image", header, chosen, str(file))
    if len(labels := candidates("label", header, chosen)) != 2:  # Two may be a number and its name.
        find_column("label", header, chosen, str(file))
    optional = {role: find_column(role, header, chosen, str(file)) for role in ("domain", "split", "group")}
    width = max(position for position, name in enumerate(header) if name) + 1
    rows, others = [], []
    for line, cells in sheet.rows:
        if _COMMENT.match(cells[0]) and not _NAMES_AN_IMAGE.search(cells[0]):
            continue
        if any(cells[width:]):
            raise InputError(
                f"{origin} {line} has more cells than the header has names. "
                "Put quotes around a value that holds the delimiter, or give the column a name."
            )
        if any(_NAMES_AN_IMAGE.search(cell.partition("\n")[2]) for cell in cells if "\n" in cell):
            raise InputError(f"{origin} {line} ends a cell that holds other rows. Close the quote that is open above.")
        values = {role: normalised(cells[column]) for role, column in optional.items() if column is not None}
        rows.append(Row(origin, line, image_path(cells[image or 0]), normalised(cells[labels[0]]), **values))
        others.append(normalised(cells[labels[-1]]))
    if len(labels) == 1 or not rows:
        return Listed(rows, [])
    if whole_number(rows[0].label) is None:
        for position, row in enumerate(rows):
            row.label, others[position] = others[position], row.label
    if not paired(rows, others):
        raise which_column("label", [header[position] for position in labels], chosen, str(file))
    return Listed(rows, others)


def _lines(text: str, file: Path) -> list[Row]:
    rows: list[Row] = []
    origin = f"{file}, line"
    for number, raw in enumerate(text.split("\n"), start=1):
        if not (line := raw.strip().rstrip(f"{DELIMITERS} ")) or _COMMENT.match(line):
            continue
        if len(line) < MAX_LINE and (match := _LINE.fullmatch(line)):
            label = (match["cell"] or match["word"]).strip('"')
            rows.append(Row(origin, number, image_path(match["path"]), normalised(label)))
        elif rows or _NAMES_AN_IMAGE.search(line):
            raise InputError(
                f"{origin} {number} is not an image's path and then its label: {line[:100]!r}. "
                "For more columns, or another order, write a CSV with a header such as path,label."
            )
        elif len(names := re.split(f" *[{DELIMITERS}]+ *", line)) > 1:  # No title, but a header in other words.
            raise which_column("image", names, {}, str(file))
    return rows


def _imagenet_labels(text: str, file: Path) -> list[Row]:
    """A file of labels alone, whose nth line is about the nth validation image."""
    if re.search(r"[^n\d\s]", text) or not (labels := text.split()) or len(labels) != text.strip().count("\n") + 1:
        return []
    if all(label.isdecimal() for label in labels):
        wnids = _development_kit(file)
        labels = [wnids.get(int(label), label) for label in labels]
    elif not all(map(WNID.fullmatch, labels)):
        return []
    origin = f"{file}, line"
    return [Row(origin, line, f"ILSVRC2012_val_{line:08d}.JPEG", label) for line, label in enumerate(labels, start=1)]


def _development_kit(file: Path) -> dict[int, str]:
    """The wnid of each number in ILSVRC2012_validation_ground_truth.txt. Models number the classes otherwise."""
    from scipy.io import loadmat

    if not (meta := file.with_name("meta.mat")).exists():
        raise InputError(
            f"{file} has labels but no paths. Write `path label` on each line. If it is from ImageNet's development "
            "kit, leave it beside the kit's meta.mat, which says what its numbers mean."
        )
    try:
        synsets = loadmat(meta, squeeze_me=True)["synsets"]
        return {int(synset["ILSVRC2012_ID"]): str(synset["WNID"]) for synset in synsets}
    except Exception as error:  # SciPy's reader fails in many ways.
        raise InputError(f"cannot read ImageNet's classes from {meta} ({error}). Unpack the kit again.") from error
