"""What list files and Parquet have in common: a row for each image, with its label, domain, split and group."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.data.manifest import TRAINING, Part
from pipeline.errors import InputError, several
from pipeline.messages import counted, say
from pipeline.packing.domains import ONLY_PART
from pipeline.packing.sheets import whole_number

MAX_ROWS = 2_000_000
MAX_PARTS = 500  # Each keeps a shard open.
MAX_GROUPS = 1_000  # Each is a column of the results.
VALIDATION = "validation"
SPLITS = {
    **dict.fromkeys(("train", "training"), TRAINING),
    **dict.fromkeys(("val", "valid", "validation"), VALIDATION),
    **dict.fromkeys(("test", "testing"), "test"),
}
_PLACEHOLDER = re.compile(r"(?i)#?n/a|<na>|nan|null|inf|[?-]|#[a-z/0]+[!?]")
_LITTER = re.compile(r"[\0-\x1f]|</\w+>|&nbsp;")


@dataclass(slots=True)
class Row:
    """The cells are text, and empty where the table has no value."""

    origin: str  # Such as "labels.csv, line".
    number: int
    path: str
    label: str
    domain: str = ""
    split: str = ""
    group: str = ""

    @property
    def where(self) -> str:
        return f"{self.origin} {self.number}"

    @property
    def part(self) -> str:
        """All domains share one training split. A domain's test split is called as the domain is."""
        if self.split == TRAINING or not self.domain:
            return self.split or ONLY_PART
        return f"{self.domain}-{VALIDATION}" if self.split == VALIDATION else self.domain


def check_count(rows: int, origin: object) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{origin} brings the rows to {rows:,}, and the limit is {MAX_ROWS:,}. Pack fewer at a time.")


def place(rows: Sequence[Row], domain: str, split: str) -> None:
    """Settle the domain and split of one file's rows. Those from the file's name stand in for a column it lacks."""
    has_domains, has_splits = _is_filled(rows, "domain"), _is_filled(rows, "split")
    for row in rows:
        if has_splits and row.split.lower() not in SPLITS:
            raise InputError(
                f"{row.where}: the split is {row.split!r}, and not train, validation or test. Correct it. To stream "
                "each value of that column, give --column domain=NAME. To ignore the column, give --column split=."
            )
        row.split = SPLITS[row.split.lower()] if has_splits else split
        row.domain = row.domain if has_domains else domain


def check_parts(rows: Sequence[Row]) -> None:
    """For the rows of all files together."""
    if len(parts := {row.part for row in rows}) > MAX_PARTS:
        raise InputError(
            f"the rows fall into {len(parts):,} parts, and the limit is {MAX_PARTS}. "
            "If the column of domains means something else, ignore it with --column domain=."
        )
    refuse_alike(domains := first_seen(rows, "domain"), "domain")
    refuse_placeholders(domains, "domain")


def validation_beside_tests(parts: Sequence[Part]) -> list[str]:
    """The parts that `all` leaves out. Only their names count, since each may be packed by a command of its own."""
    streamed = [part.name for part in parts if not part.training]
    validation = sorted(name for name in streamed if name.rpartition("-")[2] == VALIDATION)
    if len(validation) in (0, len(streamed)):
        return []
    say(f"Beside a test split, these are streamed only if a grid names them: {several(validation)}")
    return validation


def number_groups(rows: Sequence[Row]) -> tuple[list[str], list[int | None]]:
    """The groups' names, and each row's group. The training split may go without."""
    tested = [row for row in rows if row.split != TRAINING]
    grouped = rows if all(row.group for row in rows) else tested if _is_filled(tested, "group") else []
    seen = first_seen(grouped, "group")
    if len(seen) > MAX_GROUPS:
        raise InputError(
            f"the rows fall into {len(seen):,} groups, and the limit is {MAX_GROUPS:,}. "
            "If the column of groups means something else, ignore it with --column group=."
        )
    numbers = {cell: number for cell in seen if (number := whole_number(cell)) is not None}
    if len(numbers) == len(seen):
        names = {cell: str(numbers[cell]) for cell in sorted(seen, key=numbers.__getitem__)}
    else:
        refuse_placeholders(seen, "group")
        if numbers:
            raise mixed(seen, "group")
        refuse_alike(seen, "group")
        names = {cell: cell for cell in sorted(seen)}
    if sizes := Counter((row.part, names[row.group]) for row in grouped if row.split != TRAINING):
        (part, smallest), size = sizes.most_common()[-1]  # A stray value could decide the worst group's accuracy.
        say(f"The smallest group is {smallest!r} in {part}, with {counted(size, 'image')}")
    positions = {name: position for position, name in enumerate(dict.fromkeys(names.values()))}
    return list(positions), [
        positions[names[row.group]] if grouped is rows or (grouped and row.split != TRAINING) else None for row in rows
    ]


def first_seen(rows: Sequence[Row], role: str) -> dict[str, str]:
    """Each value of a column, with the first row that has it."""
    seen: dict[str, str] = {}
    for row in rows:
        if (cell := getattr(row, role)) and cell not in seen:
            seen[cell] = row.where
    return seen


def folded(name: str) -> str:
    """What is left of a name without its case, spaces and punctuation. The sign or point of a number stays."""
    letters = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\W_](?!\d)|(?<=[^\W\d])[\W_]", "", letters) or name


def refuse_alike(seen: dict[str, str], role: str, way_out: str = "") -> None:
    spellings: dict[str, str] = {}
    for cell, where in seen.items():
        if (other := spellings.setdefault(folded(cell), cell)) != cell:
            raise InputError(
                f"{where}: the {role} {cell!r} is spelled {other!r} in {seen[other]}, and each spelling would count "
                f"on its own. Use one of them{way_out}."
            )


def refuse_placeholders(seen: dict[str, str], role: str, way_out: str = "") -> None:
    """What programs write for a missing value must not become a class or a group."""
    for cell, where in seen.items():
        if _PLACEHOLDER.fullmatch(cell) or _LITTER.search(cell):
            raise InputError(f"{where}: {cell!r} does not look like a {role}. Correct or remove that row{way_out}.")


def mixed(seen: dict[str, str], role: str, way_out: str = "") -> InputError:
    """For a column that is not all whole numbers. It blames the rarer sort of cell."""
    others = [cell for cell in seen if whole_number(cell) is None]
    odd = min(others, [cell for cell in seen if whole_number(cell) is not None] or others, key=len)[0]
    return InputError(
        f"{seen[odd]}: the {role} is {odd!r}, but {role}s must be all names, or all whole numbers from 0. "
        f"Correct it{way_out}."
    )


def _is_filled(rows: Sequence[Row], role: str) -> bool:
    """Whether a column has values. If it has any, every row needs one."""
    if not any(getattr(row, role) for row in rows):
        return False
    if empty := next((row for row in rows if not getattr(row, role)), None):
        raise InputError(f"{empty.where}: the {role} is empty, though other rows have one. Fill it in.")
    return True
