"""Which part each row goes into, and which parts are streamed."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from pipeline.data.manifest import Manifest
from pipeline.data.names import TEST, TRAINING, VALIDATION, exact_split, split_of, splits_in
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
        split = split_of(domain)
    splits = {cell: exact_split(re.sub(r"[\W_]", "", cell)) for cell in {row.split for row in rows}}
    for row in rows:
        if has_splits and not splits[row.split]:
            raise InputError(
                f"{row.where}: the split is {row.split!r}, and not train, validation or test. Correct it. To stream "
                "each value of that column, give --column domain=NAME. To ignore the column, give --column split=."
            )
        row.domain, row.split = row.domain if has_domains else domain, splits[row.split] or split


def settle(rows: Sequence[Row]) -> None:
    """Check the parts of all sources together, and join those that are named for training."""
    check_parts(rows)
    training = {part for part in {row.part for row in rows} if split_of(part) == TRAINING}
    for row in {(row.part, row.split): row for row in rows if row.part in training}.values():
        if row.split in (TEST, VALIDATION) or TEST in splits_in(row.part):
            raise InputError(f"{row.where}: {row.part!r} is named for both training and testing. Rename it: NAME=PATH.")
    for row in rows:
        if len(training) > 1 and row.part in training:
            row.split = TRAINING


def held_out(manifest: Manifest) -> list[str]:
    """Validation splits beside a test split, and corruptions that are not the benchmark's."""
    streamed = [part.name for part in manifest.parts if not part.training and part.severity is None]
    validation = sorted(name for name in streamed if split_of(name) == VALIDATION)
    return [*(validation if len(validation) < len(streamed) else []), *manifest.added_corruptions]
