"""A file that lists images with their labels: a CSV or TSV with a header, `path label` lines, or JSON."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pipeline.data.decoding import SUFFIXES
from pipeline.data.names import TRAINING, splits_of
from pipeline.errors import InputError, several
from pipeline.packing.labels import Choices, Labelling, paired
from pipeline.packing.readers.columns import Chosen
from pipeline.packing.readers.lists import read_rows
from pipeline.packing.rows import Row, check_count, whole_number
from pipeline.packing.sources import WrongLayout, locate, normalised, single_file
from pipeline.packing.splits import common_name, domains, place
from pipeline.packing.staging import Contents
from pipeline.packing.table import Image, Table
from pipeline.packing.text_files import decode_text

MAX_MISSING = 100  # Looking for a file that is not there is slow, so the search stops after this many.
_ENDINGS = dict.fromkeys(("", ".jpg", ".png", ".JPEG", ".JPG", ".PNG", *sorted(SUFFIXES)))  # It may be left out.
_FOREIGN = re.compile(r"/|~/|\.\./|\w:/")  # How a path starts that may be from another machine.

Found = list[tuple[Row, str, Path]]  # Each row with its image's path, and the folder where that starts.


def read(sources: Sequence[str], choices: Choices, root: Path | None = None, columns: Chosen | None = None) -> Contents:
    found: Found = []
    numbers: dict[str, tuple[int | None, Path]] = {}
    if root and not (root := locate([str(root)])[0]).is_dir():
        raise InputError(f"--root must be a folder, and {root} is not. If it is an archive, unpack it first.")
    for domain, file in (files := domains(sources, lambda file: normalised(file.stem))).items():
        finder = _Finder(root or file.parent)
        own = finder.find_all(read_rows(_text(file, len(found)), file, columns or {}, finder.find), file)
        if not (rows := [row for row, _, _ in own]):
            raise WrongLayout(f"{file} lists no images.", "It needs a row for each, with its path and its label.")
        place(rows, domain)
        _refuse_renumbering(rows, file, numbers)
        found += own
    _refuse_repeats(found)
    name, stems = common_name(sorted({folder for _, _, folder in found})), [file.stem for file in files.values()]
    return Table("list", name, [row for row, _, _ in found], lambda how: _images(found, how), stems).contents(choices)


def _images(found: Found, labelling: Labelling) -> Iterator[Image]:
    roots = defaultdict(set)
    for row, _, folder in found:
        roots[row.part].add(folder)
    tops = {part: os.path.commonpath(folders).rstrip("/") + "/" for part, folders in roots.items()}
    for row, path, _ in found:
        key = os.path.normpath(path)
        key = normalised(key.removeprefix(tops[row.part])) if key.startswith(tops[row.part]) else row.path
        if labelling.benchmark == "imagenet-val":  # The keys that it has in class folders and in ImageNet-C.
            key = f"{labelling.class_of(row)}/{key.rpartition('/')[2]}"
        yield row, key, single_file(Path(path)).read(), f"{path} ({row.where})"


def _text(file: Path, rows_before: int) -> str:
    advice = "Name a CSV, TSV or text file. Save a workbook as CSV first."
    if file.is_dir():
        raise WrongLayout(f"{file} is a folder.", advice)
    with single_file(file).open() as stream:
        if (start := stream.read(262)).startswith((b"PK\x03\x04", b"PAR1", b"\x1f\x8b")) or start[257:] == b"ustar":
            raise WrongLayout(f"{file} is not a text file.", advice)
    data = single_file(file).read()
    check_count(rows_before + max(data.count(b"\n"), data.count(b"\r")) - 1, file)
    return decode_text(data, str(file))


class _Finder:
    """Finds a list's images below a folder, also if the paths start on their author's disk."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.start: tuple[str, str] | None = None  # What the paths start with, and what stands for it in the folder.

    def find(self, listed: str) -> str:
        """The first image that is found settles how all paths are read."""
        foreign = re.finditer("/", listed) if _FOREIGN.match(listed) else ()
        guesses = [("", ""), ("", "images/"), *((listed[: slash.end()], "") for slash in foreign)]
        for theirs, ours in [self.start] if self.start else guesses:
            if listed and (path := self._file(rest := ours + listed.removeprefix(theirs))):
                last = Path(theirs).name
                if not self.start and last not in ("", "..", self.folder.name) and self._file(f"../{last}/{rest}"):
                    return ""  # The folder is another domain's, whose files have the same names.
                self.start = theirs, ours
                return path
        return ""

    def find_all(self, rows: Iterable[Row], file: Path) -> Found:
        found, absent = [], list[str]()
        for row in rows:
            if path := self.find(row.path):
                found.append((row, path, self.folder))
            elif len(absent := [*absent, f"{row.path!r} ({row.where.rpartition(', ')[2]})"]) == MAX_MISSING:
                break
        if absent:
            first = "first " if len(absent) == MAX_MISSING else ""
            way_out = "Correct or remove those rows." if found else "Give the folder where the paths start as --root."
            if not found and _FOREIGN.match(absent[0], 1):
                way_out = "No ending of these paths lies there. Give the folder of all the domains as --root."
            raise InputError(
                f"{len(absent):,} of the {first}{len(absent) + len(found):,} images that {file} lists are missing from "
                f"{self.folder}: {several(absent, 20 if found else 3)}. {way_out}"
            )
        return found

    def _file(self, listed: str) -> str:
        """macOS stores accents apart from their letters."""
        forms = dict.fromkeys(str(self.folder / unicodedata.normalize(form, listed)) for form in ("NFC", "NFD"))
        return next(filter(os.path.isfile, (form + ending for ending in _ENDINGS for form in forms)), "")


def _refuse_repeats(found: Found) -> None:
    """Two test domains may share an image. Within a part it would count twice, and in training it would leak."""
    seen: dict[str, list[Row]] = defaultdict(list)
    repeats = []
    splits = splits_of({row.part for row, _, _ in found})
    for row, path, _ in found:
        earlier = seen[os.path.normpath(path)]
        for one in earlier:
            if one.part == row.part or TRAINING in (splits[one.part], splits[row.part]):
                repeats.append(f"{row.path} ({one.where}, and {row.where})")
                break
        else:
            earlier.append(row)
    if repeats:
        raise InputError(f"{len(repeats):,} rows repeat an image: {several(repeats, 10)}. List each image once.")


def _refuse_renumbering(rows: list[Row], file: Path, numbers: dict[str, tuple[int | None, Path]]) -> None:
    """A script that counts each domain's folders on its own shifts the labels of a domain that lacks a class."""
    names = paired(rows, "name") or paired(rows, "folder")
    for cell, name in names.items() if len(names) > 1 else ():  # The one folder of a file need not be a class.
        number, other = numbers.setdefault(name, (whole_number(cell), file))
        if number != whole_number(cell):
            raise InputError(
                f"the class {name!r} has the label {cell} in {file}, but another in {other}. "
                "Number the classes alike in all files, or write their names as the labels."
            )
