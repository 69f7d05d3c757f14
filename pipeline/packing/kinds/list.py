"""A file that lists images with their labels: a CSV or TSV with a header, or `path label` lines."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from pipeline.data.decoding import SUFFIXES
from pipeline.data.manifest import TRAINING
from pipeline.errors import InputError, several
from pipeline.packing.columns import Chosen
from pipeline.packing.domains import common_name, domains
from pipeline.packing.imagenet import FULL_SIZES
from pipeline.packing.labelling import label_rows, paired
from pipeline.packing.list_files import parse_list
from pipeline.packing.rows import SPLITS, Row, check_count, check_parts, number_groups, place, validation_beside_tests
from pipeline.packing.shards import Sample
from pipeline.packing.sheets import whole_number
from pipeline.packing.sources import WrongLayout, locate, normalised, single_file
from pipeline.packing.staging import Contents
from pipeline.packing.text_files import decode_text

_ENDINGS = ("", ".jpg", ".png", ".JPEG", ".JPG", ".PNG", *sorted(SUFFIXES))  # A table may leave the extension out.


def read(
    sources: Sequence[str],
    classes: list[str] | None = None,
    name: str | None = None,
    root: Path | None = None,
    columns: Chosen | None = None,
) -> Contents:
    rows: list[Row] = []
    names: list[str] = []
    paths: list[str] = []
    numberings: dict[Path, dict[str, str]] = {}  # Each file's class names, by their labels.
    roots: dict[str, set[Path]] = defaultdict(set)  # Those of each part.
    for domain, file in domains(sources, only="", own_name=lambda file: normalised(file.stem)).items():
        listed, folder = parse_list(_text(file, len(rows)), file, columns or {}), _root(root) if root else file.parent
        if not listed.rows:
            raise WrongLayout(f"{file} lists no images.", "It needs a row for each, with its path and its label.")
        split = SPLITS.get(domain.lower(), "")
        place(listed.rows, "" if split else domain, split)
        paths += _find(listed.rows, folder, file)
        own_names = listed.names or [row.path.rpartition("/")[0].rpartition("/")[2] for row in listed.rows]
        numberings[file] = paired(listed.rows, own_names)
        names += own_names
        rows += listed.rows
        for row in listed.rows:
            roots[row.part].add(folder)
    _refuse_repeats(rows, paths)
    _refuse_renumbering(numberings)

    own_name = common_name(sorted(set().union(*roots.values())))
    labelling = label_rows(rows, paired(rows, names), classes, [name or "", own_name])
    full_size = FULL_SIZES.get(str(labelling.benchmark)) if len(roots) == 1 else None
    manifest = labelling.manifest("list", name or (str(labelling.benchmark) if full_size else own_name))
    check_parts(rows)
    manifest.groups, groups = number_groups(rows)
    tops = {part: os.path.commonpath(folders).rstrip("/") + "/" for part, folders in roots.items()}

    def samples() -> Iterator[Sample]:
        for row, path, group in zip(rows, paths, groups, strict=True):
            label, key = labelling.labels[row.label], os.path.normpath(path)
            key = normalised(key.removeprefix(tops[row.part])) if key.startswith(tops[row.part]) else row.path
            if labelling.benchmark == "imagenet-val":  # The keys that it has in class folders and in ImageNet-C.
                key = f"{labelling.classes[label]}/{key.rpartition('/')[2]}"
            yield Sample(row.part, key, label, single_file(Path(path)).read(), f"{path} ({row.where})", group=group)

    return Contents(manifest, samples(), len(rows), lambda part: full_size, validation_beside_tests)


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


def _root(root: Path) -> Path:
    if not (folder := locate([str(root)])[0]).is_dir():
        raise InputError(f"--root must be a folder, and {root} is not. If it is an archive, unpack it first.")
    return folder


def _find(rows: list[Row], folder: Path, file: Path) -> list[str]:
    """Each row's image on the disk. All missing ones are named at once."""
    paths = [next(filter(os.path.isfile, _spellings(folder, row.path)), "") for row in rows]
    if absent := [f"{row.path!r} (line {row.number})" for row, path in zip(rows, paths, strict=True) if not path]:
        way_out = "Correct or remove those rows."
        if len(absent) == len(rows):
            way_out = "Give the folder where the paths start as --root."
        raise InputError(
            f"{len(absent):,} of the {len(rows):,} images that {file} lists are missing from {folder}: "
            f"{several(absent, 3 if len(absent) == len(rows) else 20)}. {way_out}"
        )
    return paths


def _spellings(folder: Path, listed: str) -> Iterator[str]:
    for ending in _ENDINGS:
        for form in ("NFC", "NFD"):  # macOS stores accents apart from their letters.
            yield str(folder / (unicodedata.normalize(form, listed) + ending))


def _refuse_repeats(rows: list[Row], paths: list[str]) -> None:
    """Two test domains may share an image. Within a part it would count twice, and in training it would leak."""
    seen: dict[str, list[Row]] = defaultdict(list)
    repeats = []
    for row, path in zip(rows, paths, strict=True):
        earlier = seen[os.path.normpath(path)]
        if twin := next((one for one in earlier if one.part == row.part or TRAINING in (one.part, row.part)), None):
            repeats.append(f"{row.path} ({twin.where}, and {row.where})")
        else:
            earlier.append(row)
    if repeats:
        raise InputError(f"{len(repeats):,} rows repeat an image: {several(repeats, 10)}. List each image once.")


def _refuse_renumbering(numberings: dict[Path, dict[str, str]]) -> None:
    """A script that counts each domain's folders on its own shifts the labels of a domain that lacks a class."""
    first: dict[str, tuple[int | None, Path]] = {}
    for file, names in numberings.items():
        for cell, name in names.items() if len(names) > 1 else ():  # The one folder of a file need not be a class.
            number, other = first.setdefault(name, (whole_number(cell), file))
            if number != whole_number(cell):
                raise InputError(
                    f"the class {name!r} has the label {cell} in {file}, but another in {other}. "
                    "Number the classes alike in all files, or write their names as the labels."
                )
