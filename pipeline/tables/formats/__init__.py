"""Each file here is a `--format` of `deyo table`. It has one function, `render(tables, options) -> str`."""

import pkgutil
import re
from collections.abc import Callable
from dataclasses import dataclass

FORMATS = [module.name for module in pkgutil.iter_modules(__path__)]
LEGEND = "Mean ± standard deviation over n seeds, with the best in bold."


@dataclass(frozen=True)
class Options:
    width: int | None = None  # Of the terminal.
    styled: bool = False  # The terminal shows bold text.
    notify: Callable[[str], None] = lambda note: None  # Tells the user something that is not part of the table.
    caption: str | None = None  # These three are for LaTeX.
    label: str | None = None
    bare: bool = False


def printable(text: str) -> str:
    """Without line breaks, or control characters that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", text)
