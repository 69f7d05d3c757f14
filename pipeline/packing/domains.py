"""What to call a user's own dataset and its parts."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from pipeline.errors import InputError
from pipeline.packing.sources import locate, stem

ONLY_PART = "clean"


def domains(sources: Sequence[str], only: str = ONLY_PART, own_name: Callable[[Path], str] = stem) -> dict[str, Path]:
    """Each source by the name of its part: NAME in `NAME=PATH`, else its own name, or `only` if there is no other."""
    named: dict[str, Path] = {}
    for name, path in located(sources):
        name = name or (own_name(path) if len(sources) > 1 else only)
        if name in named:
            raise InputError(f"{named[name]} and {path} would both be the domain {name!r}. Name them: NAME=PATH.")
        named[name] = path
    return named


def located(sources: Sequence[str]) -> list[tuple[str | None, Path]]:
    given = [split_name(source) for source in sources]
    return list(zip((name for name, _ in given), locate([path for _, path in given]), strict=True))


def split_name(source: str) -> tuple[str | None, str]:
    match = re.fullmatch(r"([^=/]+)=(.+)", source)
    return (match[1], match[2]) if match and not Path(source).exists() else (None, source)


def common_name(sources: Sequence[Path]) -> str:
    """The name of the one source, or of the folder that holds them all."""
    return stem(Path(os.path.commonpath(sources))) or "images"
