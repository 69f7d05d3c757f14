"""The files that a grid names. Each is copied into the run folder, under a digest of its content."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pipeline.errors import InputError
from pipeline.grid.source import names_file
from pipeline.plugins.bundle import bundle_plugin
from pipeline.plugins.loading import users_traceback
from pipeline.plugins.reference import is_plugin, without_folder
from pipeline.store.folder import file_name
from pipeline.store.plan import Configured


class Inputs(dict[str, bytes]):
    def add(self, data: bytes, suffix: str) -> str:
        self[name := file_name(data, suffix)] = data
        return name

    def configured(self, name: str, label: str, settings: dict[str, Any]) -> Configured:
        """A model or method by name. For a plug-in, its code and the files that its settings name are taken in."""
        if not is_plugin(name):
            return Configured(label=label, name=name.lower())
        plugin, bundle = bundle_plugin(name)
        self[plugin.bundle] = bundle
        files = {path: self.add(read(path), Path(path).suffix) for path in _paths(settings)}
        return Configured(label=label, name=without_folder(name), plugin=plugin, files=files)


def _paths(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _paths(item)
    elif isinstance(value, str) and Path(value).is_absolute() and names_file(value, Path("/")):
        yield value


def read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None


@contextmanager
def blaming(key: str, *refusals: type[Exception]) -> Iterator[None]:
    """Put the grid's key before an error in the input. A fault in a plug-in comes with the plug-in's own traceback."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{key}: {error}") from None
    except Exception as error:
        if own := users_traceback(error):
            raise InputError(f"{key}: the plug-in raised an error.\n{own}") from None
        if isinstance(error, refusals):
            raise InputError(f"{key}: {error}") from None
        raise
