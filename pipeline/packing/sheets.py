"""Tables in text, as programs write them and as spreadsheets save them again."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from pipeline.errors import InputError
from pipeline.packing.sources import normalised

DELIMITERS = ",;\t|"
MAX_TITLE_ROWS = 100


class Sheet(NamedTuple):
    header: list[str]  # In lower case, with underscores between words.
    rows: Iterator[tuple[int, list[str]]]  # Each with its line number, and at least as many cells as the header.


def find_sheet(text: str, origin: str, is_header: Callable[[list[str]], bool]) -> Sheet | None:
    """The table under the first row that passes for a header, whichever delimiter it has."""
    for delimiter in DELIMITERS:
        rows = _rows(text, delimiter, origin)
        names = ([column_name(cell) for cell in cells] for _, cells in islice(rows, MAX_TITLE_ROWS))
        if header := next(filter(is_header, names), None):
            return Sheet(header, ((line, cells + [""] * (len(header) - len(cells))) for line, cells in rows))
    return None


def _rows(text: str, delimiter: str, origin: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]) and cells != ["```"]:
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{origin}, line {reader.line_num}: {error}. Save it as CSV again.") from error


def column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().lower())


def image_path(cell: str) -> str:
    return normalised(cell).replace("\\", "/").removeprefix("./")


def whole_number(cell: str) -> int | None:
    """Also 1.0, 1,00, 1E+00 and 11,788, as a spreadsheet's number formats leave them."""
    if re.fullmatch(r"\d(\.\d+)?[eE]\+?0?\d", cell) and float(cell).is_integer():
        return int(float(cell))
    if match := re.fullmatch(r"\+?([1-9]\d{0,2}(?:[,.' \u00a0\u202f]\d{3})+|\d{1,15})(?:[.,]0+)?", cell):
        return int(re.sub(r"\D", "", match[1]))
    return None
