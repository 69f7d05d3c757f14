"""Tables in text, as programs write them and as spreadsheets save them again."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from pipeline.data.decoding import SUFFIXES
from pipeline.errors import InputError
from pipeline.packing.sources import normalised

DELIMITERS = ",;\t|"
MAX_TITLE_ROWS = 100
COMMENT = re.compile(r"(?m)^(# |// |```|sep=).*")
NAMES_AN_IMAGE = re.compile(rf"(?i:{'|'.join(map(re.escape, sorted(SUFFIXES)))})(?![a-zA-Z0-9])")

Line = tuple[int, list[str]]  # Its number and its cells.


class Sheet(NamedTuple):
    header: list[str]  # In lower case, with underscores between words.
    above: list[Line]
    below: Iterator[Line]

    def rows(self, is_data: Callable[[list[str]], bool]) -> Iterator[Line]:
        """Those below the header, and then those above it that are no title. Sorting a sheet can put them there."""
        for lines in (self.below, self.above):
            for line, cells in lines:
                cells += [""] * (len(self.header) - len(cells))
                if lines is self.below or is_data(cells):
                    yield line, cells


def find_sheet(text: str, origin: str, is_header: Callable[[list[str]], bool]) -> Sheet | None:
    """The table around the first row that passes for a header, whichever delimiter it has."""
    for delimiter in DELIMITERS:
        rows, above = _rows(text, delimiter, origin), list[Line]()
        for line, cells in islice(rows, MAX_TITLE_ROWS):
            if is_header(header := [column_name(cell) for cell in cells]):
                return Sheet(header, above, rows)
            above.append((line, cells))
    return None


def _rows(text: str, delimiter: str, origin: str) -> Iterator[Line]:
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
