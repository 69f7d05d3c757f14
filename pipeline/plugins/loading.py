"""Running a plug-in from its bundle, in the driver and in workers alike."""

import atexit
import functools
import importlib
import io
import re
import shutil
import sys
import tempfile
import traceback
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from filelock import FileLock

from pipeline.errors import InputError, unknown
from pipeline.plan.stream import Configured, Fetch, Plugin

_PREFIX = "deyo-plugins-"
_imported: defaultdict[str, dict[str, ModuleType]] = defaultdict(dict)


@functools.cache
def _scratch() -> Path:
    """This process's folder of copies. A killed actor cannot remove its own, so the next process does."""
    for lock in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/.lock"):
        with suppress(OSError), FileLock(lock, blocking=False, fallback_to_soft=False):
            shutil.rmtree(lock.parent)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with suppress(OSError):  # Where files cannot be locked, nobody sweeps the folder.
        (held := FileLock(folder / ".locking", thread_local=False, fallback_to_soft=False)).acquire()
        atexit.register(held.release)
        (folder / ".locking").rename(folder / ".lock")
    return folder


@contextmanager
def loaded(plugin: Plugin, fetch: Fetch) -> Iterator[Any]:
    """Give the plug-in's class or function.

    Its modules can be imported only inside the `with` block. So two plug-ins may each have a `losses.py`, and an
    edited file is imported afresh.
    """
    root = _scratch() / Path(plugin.bundle).stem
    if not root.exists():
        zipfile.ZipFile(io.BytesIO(fetch(plugin.bundle))).extractall(root)
    packages = {path.stem for path in root.iterdir()}

    def take_out() -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in packages}

    displaced = take_out()
    sys.modules.update(_imported[plugin.bundle])
    sys.path.insert(0, str(root))
    try:
        module = importlib.import_module(plugin.module)
        if not hasattr(module, plugin.attribute):
            names = [name for name in vars(module) if not name.startswith("_")]
            raise InputError(f"in {plugin.module}: {unknown('name', plugin.attribute, names)}")
        yield getattr(module, plugin.attribute)
    finally:
        sys.path.remove(str(root))
        _imported[plugin.bundle] |= take_out()
        sys.modules.update(displaced)


def forget_imports() -> None:
    _imported.clear()


def bundle_at(path: str) -> str | None:
    """The name of the bundle or the named file that this path is a copy of, or a part of."""
    return found[1] if (found := re.search(f"{_PREFIX}[^/]+/([^/]+)", path)) else None


def with_local_files(entry: Configured, settings: dict[str, Any], fetch: Fetch) -> dict[str, Any]:
    """The settings, with each file that they name swapped for a copy on this machine."""
    for name in entry.files.values():
        if not (path := _scratch() / name).exists():
            path.write_bytes(fetch(name))
    local: dict[str, Any] = entry.with_files(settings, f"{_scratch()}/")
    return local


def users_traceback(error: BaseException) -> str | None:
    """The traceback from the first frame in a plug-in on, or None if the error never passed through one."""
    frames = traceback.extract_tb(error.__traceback__)
    first = next((index for index, frame in enumerate(frames) if _PREFIX in frame.filename), None)
    if first is None:
        return None
    lines = traceback.format_list(frames[first:]) + traceback.format_exception_only(error)
    if isinstance(error, FileNotFoundError) and bundle_at(str(error.filename)):
        lines.append("A plug-in runs from a copy of its Python files. Name any other file in a setting of its entry.")
    return "".join(lines).rstrip()
