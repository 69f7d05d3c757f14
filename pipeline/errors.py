"""The errors that users see as a message and an exit status, never as a traceback."""

import difflib
import os
import shlex
from collections.abc import Iterable
from pathlib import Path


class Explained(Exception):
    """An error whose message is all that a user needs. It can cross into the process that started this one."""

    def __reduce__(self) -> tuple[object, ...]:
        return Exception.__new__, (type(self), *self.args), vars(self)  # By default, __init__ would get the message.


class InputError(Explained):
    """Something the user gave is wrong. The message names it, the cause and the way out."""


class StreamsFailed(Explained):
    """The run has ended, and the other streams' results are stored."""

    def __init__(self, count: int, folder: object) -> None:
        super().__init__(
            f"{count} {'stream' if count == 1 else 'streams'} failed. `{command('status', folder)}` shows why, "
            f"and `{command('resume', folder)}` tries again."
        )


def command(*words: object) -> str:
    """A `deyo` command that can be pasted into a shell."""
    return shlex.join(["deyo", *map(str, words)])


def expanded(path: str | Path) -> Path:
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise InputError(f"{path} names the home folder of a user who does not exist. Did you mean ~/...?") from None


def is_there(path: str | Path) -> bool:
    """Unlike `Path.exists`, it is also False for a path in somebody else's closed folder."""
    return os.path.exists(path)  # noqa: PTH110


def several(names: Iterable[object], most: int = 20, separator: str = ", ") -> str:
    """List the names for a message. Beyond `most`, they are only counted."""
    shown = [str(name) for name in names]
    return separator.join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


def unknown(kind: str, name: object, valid: Iterable[str]) -> str:
    """Say that `name` is not a known `kind`, with the nearest valid name, or all of them if none is near."""
    names = list(valid)
    folded = {valid.lower(): valid for valid in names}
    if nearest := difflib.get_close_matches(str(name).lower(), folded, n=1):
        return f"unknown {kind} {name!r}. Did you mean {folded[nearest[0]]!r}?"
    if not names:
        return f"unknown {kind} {name!r}. There are none to choose from."
    return f"unknown {kind} {name!r}. Choose from: {', '.join(names[:30])}{', ...' if len(names) > 30 else ''}."
