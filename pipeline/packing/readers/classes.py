"""The file of `--classes` or of `class_names`: a model's classes in the order of its outputs."""

import json
import re
import unicodedata
from collections import Counter
from pathlib import Path

from pipeline.errors import InputError, expanded
from pipeline.packing.readers.sheets import COMMENT
from pipeline.packing.sources import single_file
from pipeline.packing.text_files import decode_text

_HEADING = re.compile(r"(?i)((class(es)?|label|category|categories|wnid|synset)[ _]?(name|id)?s?|names?):?|.*:")


class Lines(list[str]):
    """Classes from the lines of a file. Unlike the items of a JSON list, the first may be a title."""

    path: Path

    def refuse_title(self, suspected: bool) -> None:
        """For a first line that may have no images. Beyond the caller's suspicion, a title has the most words."""
        words = [len(line.split()) for line in self]
        if suspected or words[0] > max(words[1:]):
            raise InputError(
                f"{self.path} starts with {self[0]!r}, which looks like a heading and would shift every label. "
                "Remove that line. If it is a class, write the file as a JSON list."
            )


def read_classes(path: Path) -> list[str]:
    names = parse_classes(single_file(expanded(path)).read(), path)
    if len(names) < 2:
        raise InputError(f"{path} must list at least two classes, one on each line, and it has {len(names)}.")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"{path} lists the class {name!r} {count} times. Give each output a name of its own.")
    return names


def parse_classes(data: bytes, path: Path) -> list[str]:
    """A name on each line, a JSON list, or a JSON mapping between names and outputs."""
    text = unicodedata.normalize("NFC", decode_text(data, str(path)))
    text = COMMENT.sub("", text)  # Taken for a class, a comment would shift every label.
    return _from_json(text, path) if text.lstrip().startswith(("[", "{")) else _from_lines(text, path)


def _from_lines(text: str, path: Path) -> Lines:
    cells = (line.strip().rstrip(",;").strip() for line in text.split("\n"))  # Spreadsheets add empty columns.
    names = (cell[1:-1].replace('""', '"') if re.fullmatch(r'".*"', cell) else cell for cell in cells)
    lines = Lines(filter(None, names))
    lines.path = path
    if lines and _HEADING.fullmatch(lines[0]):
        lines.refuse_title(suspected=True)
    return lines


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
        raise InputError(
            f"{path} can be read both ways: from classes to outputs, and from outputs to classes. "
            "Write the classes as a JSON list, in the order of the outputs."
        )
    return [unicodedata.normalize("NFC", name) for name in valid[0]]
