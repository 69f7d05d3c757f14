"""Small text files as editors and spreadsheets save them."""

import json
import re
import unicodedata
from collections import Counter
from contextlib import suppress
from pathlib import Path

import chardet

from pipeline.errors import InputError, expanded
from pipeline.messages import say

ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")  # With more, chardet misreads é.
HEADING = re.compile(r"(?i)((class(es)?|label|category|categories|wnid|synset)[ _]?(name|id)?s?|names?):?")


def decode_text(data: bytes, name: str) -> str:
    """Lines end in a line feed. The Ctrl-Z that some Windows programs end a file with is dropped."""
    encoding = chardet.detect(data.rstrip(b"\x1a"), include_encodings=ENCODINGS, max_bytes=len(data) + 1)["encoding"]
    with suppress(UnicodeError):
        if encoding and "\0" not in (text := data.decode(encoding)):
            return re.sub(r"\r*\n|\r", "\n", text.rstrip("\x1a"))
    raise InputError(f"{name} is not a text file. Save it as UTF-8.")


def read_classes(path: Path) -> list[str]:
    """A model's classes in the order of its outputs: a name on each line, a JSON list, or a JSON `class_to_idx`."""
    try:
        text = decode_text(expanded(path).read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"cannot read the classes from {path}: {error.strerror}.") from error
    text = re.sub(r"(?m)^(# |// |```|sep=).*", "", text)  # Taken for a class, a comment would shift every label.
    listed = _from_json(text, path) if text.lstrip().startswith(("[", "{")) else _from_lines(text, path)
    names = [unicodedata.normalize("NFC", name) for name in listed]
    if len(names) < 2:
        raise InputError(f"{path} must list at least two classes, one on each line, and it has {len(names)}.")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"{path} lists the class {name!r} {count} times. Give each output a name of its own.")
    return names


def _from_lines(text: str, path: Path) -> list[str]:
    cells = (line.strip().rstrip(",;").strip() for line in text.split("\n"))  # Spreadsheets add empty columns.
    names = (cell[1:-1].replace('""', '"') if re.fullmatch(r'".*"', cell) else cell for cell in cells)
    listed = [name for name in names if name]
    if listed and HEADING.fullmatch(listed[0]):
        raise InputError(
            f"{path} starts with {listed[0]!r}, which looks like a heading and would shift every label. "
            "Remove that line. If it is a class, write the file as a JSON list."
        )
    return listed


def _from_json(text: str, path: Path) -> list[str]:
    try:
        stored = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} starts like JSON but is not: {error}.") from error
    readings = [stored]
    if isinstance(stored, dict):  # From names to outputs, or the other way round.
        mappings = ({str(number): name for name, number in stored.items()}, stored)
        readings = [[by_number.get(str(number)) for number in range(len(stored))] for by_number in mappings]
    if not (valid := [names for names in readings if all(isinstance(name, str) for name in names)]):
        raise InputError(f"{path} must be a list of class names, or map each to its output: 0, 1, 2 and so on.")
    if valid[0] != valid[-1]:
        say(
            f"warning: the keys of {path} are read as the class names, and its values as the outputs. If it is the "
            "other way round, as in an id2label, the labels are wrong. Then write the classes as a JSON list."
        )
    return list(valid[0])
