"""What every source of a user's own images yields: a row for each image, with its class, domain, split and group."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from pipeline.data.names import TRAINING, VALIDATION, spelled_twice
from pipeline.errors import InputError
from pipeline.messages import counted, say

MAX_ROWS = 2_000_000
MAX_PARTS = 500  # Each keeps a shard open.
MAX_GROUPS = 1_000  # Each is a column of the results.
ONLY_PART = "clean"
_NO_NAME = re.compile(r"(?i)^(#?n/a|<na>|nan|null|inf|[?-]|#[a-z/0]+[!?])$|[\0-\x1f]|</\w+>|&nbsp;")

Seen = dict[str, str]  # Each value of a column, with the place of the first row that has it.


@dataclass(slots=True)
class Row:
    """The cells are text, and empty where the source has no value."""

    origin: str  # Such as "labels.csv, line", or the image's file.
    number: int | None
    path: str
    label: str  # The class's name or number.
    name: str = ""  # The class in words, where the source has them beside the label.
    domain: str = ""
    split: str = ""
    group: str = ""

    @property
    def where(self) -> str:
        return self.origin if self.number is None else f"{self.origin} {self.number}"

    @property
    def file_name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def folder(self) -> str:
        return self.path.rpartition("/")[0].rpartition("/")[2]

    @property
    def part(self) -> str:
        """All domains share one training split. A domain's test split is called as the domain is."""
        if self.split == TRAINING or not self.domain:
            return self.split or ONLY_PART
        return f"{self.domain}-{VALIDATION}" if self.split == VALIDATION else self.domain


def check_count(rows: int, origin: object) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{origin} brings the rows to {rows:,}, and the limit is {MAX_ROWS:,}. Pack fewer at a time.")


def check_parts(rows: Sequence[Row]) -> None:
    _check_limit(len({row.part for row in rows}), MAX_PARTS, "parts", "domain")
    check_spelling(domains := first_seen(rows, "domain"), "domain")
    check_values(domains, "domain")


def number_groups(rows: Sequence[Row]) -> tuple[list[str], dict[str, int]]:
    """The groups' names, and the number of each cell. The training split keeps its groups only if none is empty."""
    if not all(row.group for row in rows):
        for row in rows:
            row.group = "" if row.split == TRAINING else row.group
    is_filled(tested := [row for row in rows if row.split != TRAINING], "group")
    _check_limit(len(seen := first_seen(rows, "group")), MAX_GROUPS, "groups", "group")
    if numbers := as_numbers(seen):
        names = {cell: str(numbers[cell]) for cell in sorted(seen, key=numbers.__getitem__)}
    else:
        check_values(seen, "group")
        check_spelling(seen, "group")
        names = {cell: cell for cell in sorted(seen)}
    if sizes := Counter((row.part, names[row.group]) for row in tested if row.group):
        (part, smallest), size = sizes.most_common()[-1]  # A stray value could decide the worst group's accuracy.
        say(f"The smallest group is {smallest!r} in {part}, with {counted(size, 'image')}")
    groups = list(dict.fromkeys(names.values()))
    return groups, {cell: groups.index(name) for cell, name in names.items()}


def first_seen(rows: Iterable[Row], role: str) -> Seen:
    seen: Seen = {}
    for row in rows:
        if (cell := getattr(row, role)) and cell not in seen:
            seen[cell] = row.where
    return seen


def as_numbers(cells: Collection[str]) -> dict[str, int]:
    """The number in each cell, if all are whole numbers from 0, or all are -1 and 1. Otherwise nothing."""
    numbers = {
        cell: -number if cell[0] in "-−" else number
        for cell in cells
        if (number := whole_number(cell.lstrip("-−"))) is not None
    }
    fit = len(numbers) == len(cells) and (set(numbers.values()) == {-1, 1} or min(numbers.values(), default=0) >= 0)
    return numbers if fit else {}


def check_spelling(seen: Seen, role: str, way_out: str = "") -> None:
    if twins := spelled_twice(seen):
        raise InputError(
            f"{seen[twins[1]]}: the {role} {twins[1]!r} is spelled {twins[0]!r} in {seen[twins[0]]}, and each spelling "
            f"would count on its own. Use one of them{way_out}."
        )


def check_values(seen: Seen, role: str, way_out: str = "") -> None:
    """For cells that should be names. A missing value or a stray number must not become a class or a group."""
    if cell := next(filter(_NO_NAME.search, seen), None):
        raise InputError(f"{seen[cell]}: {cell!r} does not look like a {role}. Correct or remove that row{way_out}.")
    numbers = [cell for cell in seen if whole_number(cell) is not None]
    others = [cell for cell in seen if whole_number(cell) is None]
    if role != "domain" and others and (numbers or all(re.fullmatch(r"[-−+(]?[\d.,]+[-)]?", cell) for cell in others)):
        odd = min(others, numbers or others, key=len)[0]  # Of the rarer sort.
        raise InputError(
            f"{seen[odd]}: the {role} is {odd!r}, but {role}s must be all names, or all whole numbers from 0. "
            f"Correct it{way_out}."
        )


def is_filled(rows: Sequence[Row], role: str) -> bool:
    """Whether a column has values. If it has any, every row needs one."""
    empty = [row for row in rows if not getattr(row, role)]
    if 0 < len(empty) < len(rows):
        raise InputError(f"{empty[0].where}: the {role} is empty, though other rows have one. Fill it in.")
    return not empty


def _check_limit(count: int, limit: int, things: str, role: str) -> None:
    if count > limit:
        raise InputError(
            f"the rows fall into {count:,} {things}, and the limit is {limit:,}. "
            f"If the column of {role}s means something else, ignore it with --column {role}=."
        )


def whole_number(cell: str) -> int | None:
    """Also 1.0, 1,00, 1E+00 and 11,788, as a spreadsheet's number formats leave them."""
    if re.fullmatch(r"\d(\.\d+)?[eE]\+?0?\d", cell) and float(cell).is_integer():
        return int(float(cell))
    if match := re.fullmatch(r"\+?([1-9]\d{0,2}(?:[,.' \u00a0\u202f]\d{3})+|\d{1,15})(?:[.,]0+)?", cell):
        return int(re.sub(r"\D", "", match[1]))
    return None
