"""What to call a user's own dataset and its parts."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from pipeline.errors import InputError
from pipeline.packing.sources import locate, stem

ONLY_PART = "clean"


def domains(sources: Sequence[str]) -> dict[str, Path]:
    """Each source by the name of its part: NAME in `NAME=PATH`, else its own name, or "clean" if it is the only one."""
    given = [split_name(source) for source in sources]
    named: dict[str, Path] = {}
    for (name, _), path in zip(given, locate([path for _, path in given]), strict=True):
        name = name or (stem(path) if len(sources) > 1 else ONLY_PART)
        if name in named:
            raise InputError(f"{named[name]} and {path} would both be the domain {name!r}. Name them: NAME=PATH.")
        named[name] = path
    return named


def split_name(source: str) -> tuple[str | None, str]:
    match = re.fullmatch(r"([^=/]+)=(.+)", source)
    return (match[1], match[2]) if match and not Path(source).exists() else (None, source)


def common_name(sources: Sequence[Path]) -> str:
    """The name of the one source, or of the folder that holds them all."""
    return stem(Path(os.path.commonpath(sources))) or "images"
