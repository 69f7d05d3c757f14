"""Which part each row goes into, and which split that is."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from pipeline.data.names import TEST, TRAINING, VALIDATION, exact_split, split_of, splits_in, splits_of
from pipeline.errors import InputError
from pipeline.packing.rows import Row, check_parts, is_filled
from pipeline.packing.sources import locate, stem


def domains(sources: Sequence[str], own_name: Callable[[Path], str] = stem) -> dict[str, Path]:
    """Each source by its name: NAME in `NAME=PATH`, or else its own. An only source needs none."""
    named: dict[str, Path] = {}
    for name, path in located(sources):
        name = name or (own_name(path) if len(sources) > 1 else "")
        if name in named:
            raise InputError(f"{named[name]} and {path} would both be the domain {name!r}. Name them: NAME=PATH.")
        named[name] = path
    return named


def located(sources: Sequence[str]) -> list[tuple[str, Path]]:
    given = [name_and_path(source) for source in sources]
    return list(zip((name for name, _ in given), locate([path for _, path in given]), strict=True))


def name_and_path(source: str) -> tuple[str, str]:
    match = re.fullmatch(r"([^=/]+)=(.+)", source)
    return (match[1], match[2]) if match and not Path(source).exists() else ("", source)


def common_name(sources: Sequence[Path]) -> str:
    """The name of the one source, or of the folder that holds them all. Hugging Face's cache has it further up."""
    common = Path(os.path.commonpath(sources))
    cached = re.search(r"/datasets--(?:[^/]*--)?([^/]+)/snapshots/", str(common))
    return cached[1] if cached else stem(common) or "images"


def place(rows: Sequence[Row], domain: str, split: str = "") -> None:
    """Give one file's rows the domain and split that its name says, unless it has columns for them."""
    if exact_split(domain):
        domain, split = "", exact_split(domain)
    has_domains, has_splits = is_filled(rows, "domain"), is_filled(rows, "split")
    if has_domains and not has_splits and not split:  # The column replaces the name, but not its word for a split.
        if {TRAINING, TEST} <= set(splits_in(domain)):
            raise InputError(f"{domain!r} is named for both training and testing. Rename it: NAME=PATH.")
        refuse_doubt(domain, split := split_of(domain, surely=True))
    splits = {cell: exact_split(re.sub(r"[\W_]", "", cell)) for cell in {row.split for row in rows}}
    for row in rows:
        if has_splits and not splits[row.split]:
            raise InputError(
                f"{row.where}: the split is {row.split!r}, and not train, validation or test. Correct it. To stream "
                "each value of that column, give --column domain=NAME. To ignore the column, give --column split=."
            )
        row.domain, row.split = row.domain if has_domains else domain, splits[row.split] or split


def settle(rows: Sequence[Row]) -> dict[str, str]:
    """Check the parts of all sources together, and join those that are named for training. Returns each one's split."""
    check_parts(rows)
    splits = splits_of({row.part for row in rows})
    for row in {(row.part, row.split): row for row in rows}.values():
        refuse_doubt(row.part, row.split or splits[row.part])
        if splits[row.part] == TRAINING and (row.split in (TEST, VALIDATION) or TEST in splits_in(row.part)):
            raise InputError(f"{row.where}: {row.part!r} is named for both training and testing. Rename it: NAME=PATH.")
    if sum(split == TRAINING for split in splits.values()) > 1:
        for row in rows:
            row.split = TRAINING if splits[row.part] == TRAINING else row.split
    return {part: splits.get(part, TRAINING) for part in {row.part for row in rows}}


def refuse_doubt(name: str, known_split: str) -> None:
    if not known_split and (split := split_of(name)) in (TRAINING, VALIDATION):
        raise InputError(
            f"{name!r} may be the {split} split, or a test domain. Give its source as {split}=PATH, or under a name "
            "without that word as NAME=PATH. If it is a value in a column of test domains, give the file as test=PATH."
        )
