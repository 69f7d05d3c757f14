"""The files that a grid names. Each is copied into the run folder, under a digest of its content."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pipeline.digests import file_name
from pipeline.errors import InputError, is_there
from pipeline.grid.kept_files import Held
from pipeline.grid.load import names_file
from pipeline.plan.stream import Configured, Plugin
from pipeline.plan.strings import texts_in
from pipeline.plugins.bundle import Sources, exists, gather, unzipped, zipped
from pipeline.plugins.loading import users_traceback
from pipeline.plugins.reference import is_plugin, parse, without_folder


class Inputs(dict[str, bytes]):
    def __init__(self, held: Held) -> None:
        self.held = held
        self._plugins: dict[str, tuple[str, Sources]] = {}
        self._bundles: list[Sources] = []

    def add(self, data: bytes, suffix: str) -> str:
        self[name := file_name(data, suffix)] = data
        return name

    def take_in(self, name: str) -> None:
        """Read the code of a model or method, if it is a plug-in. Call it for all of them before `configured`.

        Plug-ins share a bundle, so that a method and a network see the same classes. If two have different files of
        the same name, each gets its own bundle.
        """
        if is_plugin(name) and name not in self._plugins:
            if not exists(name) and (kept := self.held.instead_of(name, self.held.plugins)):
                code, sources = kept.code, unzipped(self.held.fetch(kept.bundle))
            else:
                code, sources = gather(name)
            fitting = (old for old in self._bundles if old | sources == sources | old)
            if (bundle := next(fitting, None)) is None:
                self._bundles.append(bundle := {})
            bundle.update(sources)
            self._plugins[name] = code, bundle

    def configured(self, name: str, label: str, settings: dict[str, Any]) -> Configured:
        """A model or method by name. If a plug-in's settings name files, they are copied too."""
        if not is_plugin(name):
            return Configured(label=label, name=name.lower())
        (_, module, attribute), (code, sources) = parse(name), self._plugins[name]
        plugin = Plugin(module=module, attribute=attribute, bundle=self.add(zipped(sources), ".zip"), code=code)
        paths = [text for text in texts_in(settings) if _is_file(text) or self._copy_of(text)]
        files = {path: self.add(self.read(path), Path(path).suffix) for path in paths}
        return Configured(label=label, name=without_folder(name), plugin=plugin, files=files)

    def read(self, path: str) -> bytes:
        if copy := self._copy_of(path):
            return self.held.fetch(copy)
        try:
            return Path(path).read_bytes()
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}.") from None

    def _copy_of(self, path: str) -> str | None:
        """The run folder's copy of a file that is not there. A mere word names no file."""
        missing = ("." in path or "/" in path) and not is_there(path)
        return self.held.instead_of(path, self.held.files) if missing else None


def _is_file(text: str) -> bool:
    return Path(text).is_absolute() and names_file(text, Path("/"))


@contextmanager
def blaming(key: str, *refusals: type[Exception]) -> Iterator[None]:
    """Put the grid's key before an error in the input. A fault in a plug-in comes with the plug-in's own traceback."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{key}: {error}") from None
    except (Exception, SystemExit) as error:
        if fault := plugin_fault(error):
            raise InputError(f"{key}: {fault}") from None
        if isinstance(error, refusals):
            raise InputError(f"{key}: {error}") from None
        raise


def plugin_fault(error: BaseException) -> str | None:
    """The error in words, with its traceback, if it came through a plug-in."""
    if not (own := users_traceback(error)):
        return None
    if isinstance(error, SystemExit):
        return (
            "the plug-in tried to end the program, as sys.exit() and parse_args() do. Take options from the grid, and "
            f'keep a script\'s own code under `if __name__ == "__main__":`.\n{own}'
        )
    return f"the plug-in raised an error.\n{own}"
