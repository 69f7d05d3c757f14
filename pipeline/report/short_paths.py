"""A report is passed on, so it shows no absolute path: those name people and machines."""

import re
from collections.abc import Sequence
from typing import Any

from pipeline.grid.kept_files import short_names
from pipeline.plan.strings import renamed, texts_in
from pipeline.store.folder import RunFolder

_START = r"(?<![\w.:/<)\]~-])(?:file://)?"
_QUOTED = r"(?<=['\"])/[^'\"\n]*/"  # It may have spaces.
_FOLDERS = re.compile(rf"{_QUOTED}|{_START}(?:/[^\s/'\"]+)+/")


class ShortPaths:
    """The runs' own paths keep enough of their ending to be told apart. Any other keeps its last name."""

    def __init__(self, folders: Sequence[RunFolder]) -> None:
        named = [
            [str(folder.path), folder.plan.grid, [data.location for data in folder.plan.datasets.values()]]
            for folder in folders
        ]
        self.names = short_names([text for text in texts_in(named) if text.startswith(("/", "file://"))])
        longest_first = sorted(self.names, key=len, reverse=True)
        self._known = re.compile(rf"{_START}({'|'.join(map(re.escape, longest_first))})(?![\w-])")

    def in_text(self, text: object) -> str:
        return _FOLDERS.sub("", self._known.sub(lambda path: self.names[path[1]], str(text)))

    def in_grid(self, grid: dict[str, Any]) -> dict[str, Any]:
        return dict(renamed(grid, self.names))
