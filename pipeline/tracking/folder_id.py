"""The id that keeps the MLflow runs of two folders apart. A moved folder keeps its id, and a copy gets a new one."""

import platform
import re
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipeline.digests import fingerprint
from pipeline.files import Damaged, read_record, write_atomically, write_record
from pipeline.messages import say
from pipeline.tracking import database

ID, HOME = "run-id", "run-home.json"  # They lie beside the plan, so that they outlive a damaged one.


def present_id(folder: Path) -> str | None:
    """The id that the folder's runs have now. A copy has none yet, since those runs are the original's."""
    return stored if (stored := _read(folder)) and not _is_copy(stored, *_places(folder)) else None


def _places(folder: Path) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """Where the folder is, and where it was last used."""
    here = {"host": platform.node(), "path": str(folder.resolve()), "inode": folder.stat().st_ino}
    with suppress(OSError, Damaged):
        return here, read_record(folder / HOME)
    return here, None


def run_id(folder: Path, planned: str) -> str:
    """`planned` is the id in the stored plan, or empty. It replaces a file that is missing or damaged."""
    stored = _read(folder)
    if not stored and (folder / ID).exists():
        outcome = "It is restored from plan.json" if planned else "MLflow will show this folder as a new run"
        say(f"{folder / ID} is damaged. {outcome}.")
    current = stored or planned or uuid.uuid4().hex
    here, home = _places(folder)
    if stored and _is_copy(stored, here, home):
        current = fingerprint([stored, here])  # Not random, so a copy that cannot be written to gets the same again.
        say(f"{folder} is a copy of another run folder. From now on it has its own runs in MLflow.")
    for earlier in {stored or current, planned or current} - {current}:
        database.change_owner(folder / database.OWN, earlier, current)
    with suppress(OSError):  # `deyo sync` takes a read-only folder too.
        if current != stored:
            write_atomically(folder / ID, current.encode())
        if home != here:
            write_record(folder / HOME, here)
    return current


def _is_copy(stored: str, here: dict[str, Any], home: dict[str, Any] | None) -> bool:
    """`home` is where the folder was last used. Older folders do not record that."""
    folder = Path(here["path"])
    if home and home["inode"] == here["inode"]:  # A rename keeps the inode.
        return False
    parents = {folder.parent, Path((home or here)["path"]).parent}
    twins = [other for parent in parents for other in _folders_in(parent) if other != folder and _read(other) == stored]
    if home is None:
        return any((twin / ID).stat().st_ctime_ns < (folder / ID).stat().st_ctime_ns for twin in twins)
    # We cannot see whether another machine still has the original. A needless new id repeats runs, but loses none.
    return bool(twins) or (home["host"] != here["host"] and home["path"] != here["path"])


def _folders_in(parent: Path) -> list[Path]:
    with suppress(OSError):
        return [path.resolve() for path in parent.iterdir()]
    return []


def _read(folder: Path) -> str | None:
    with suppress(OSError, UnicodeError):
        if re.fullmatch(r"[\w .-]+", text := (folder / ID).read_text(encoding="utf-8").strip()):
            return text
    return None
