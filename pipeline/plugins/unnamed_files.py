"""Refusing a plug-in that reads a file which the grid does not name, since no stream's id would follow that file."""

import functools
import importlib
import json
import os
import sys
import sysconfig
import tempfile
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from pipeline.errors import InputError
from pipeline.plan.stream import Configured, Model, Stream
from pipeline.plugins.loading import bundle_at, forget_imports

_CODE_READERS = {"importlib", "linecache", "tokenize", "zipimport"}
# These open their files outside Python.
_COMPILED_READERS = [("torch.jit", "load"), *((f"safetensors{part}", "safe_open") for part in ("", ".torch", ".numpy"))]
_MODEL_LIBRARIES = {"timm", "transformers", "open_clip"}
_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr/share", "/usr/lib", sysconfig.get_path("stdlib"))
_CACHES = ("HF_HOME", "HF_HUB_CACHE", "TORCH_HOME", "XDG_CACHE_HOME")  # A hub's files are fixed by their names.

_logs: list[IO[str]] = []  # Files, since the trial step runs in a child process.


class Opening(NamedTuple):
    path: str
    writes: bool
    by_model_library: bool
    bundle: str  # This and the rest say where the plug-in was entered.
    module: str
    name: str


@contextmanager
def refusing_unnamed_files(streams: Callable[[], Sequence[Stream]]) -> Iterator[None]:
    """Watch what plug-ins open inside the block. `streams` gives theirs once it has ended."""
    _listen()
    with tempfile.TemporaryFile("a+", buffering=1, encoding="utf-8") as log, ExitStack() as stack:
        for module, function in _COMPILED_READERS:
            names = vars(importlib.import_module(module))
            stack.callback(names.update, {function: names[function]})
            names[function] = _audited(names[function])
        _logs.append(log)
        stack.callback(_logs.pop)
        yield
        log.seek(0)
        openings = [Opening(*json.loads(line)) for line in dict.fromkeys(log)]
    written = {opening.path for opening in openings if opening.writes}
    for opening in openings:
        if opening.path not in written and _is_users(Path(opening.path)) and (entry := _at_fault(opening, streams())):
            forget_imports()  # So that another try in this process is watched from its start too.
            raise InputError(_advice(entry, Path(opening.path)))


@functools.cache
def _listen() -> None:
    def note(event: str, details: tuple[Any, ...]) -> None:
        if event != "open" or not _logs or isinstance(details[0], int):
            return
        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]  # The innermost first.
        if own := [(frame, bundle) for frame in frames if (bundle := bundle_at(frame.f_code.co_filename))]:
            between = {each.f_globals.get("__name__", "").split(".")[0] for each in frames[: frames.index(own[0][0])]}
            if not between & _CODE_READERS:
                (entered, bundle), path = own[-1], os.path.abspath(os.fsdecode(details[0]))  # noqa: PTH100
                writes = bool(details[2] & (os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_CREAT))
                where = bundle, entered.f_globals.get("__name__"), entered.f_code.co_qualname.split(".")[0]
                _logs[-1].write(json.dumps([path, writes, bool(between & _MODEL_LIBRARIES), *where]) + "\n")

    sys.addaudithook(note)


def _audited(read: Callable[..., Any]) -> Callable[..., Any]:
    def audited(*arguments: Any, **options: Any) -> Any:
        if isinstance(file := [*arguments, *options.values()][0], str | os.PathLike):
            sys.audit("open", file, "r", os.O_RDONLY)
        return read(*arguments, **options)

    return audited


def _is_users(path: Path) -> bool:
    """Not one of our copies, nor a file of the system, of an installed library or of its cache."""
    caches = [
        *filter(None, map(os.environ.get, _CACHES)),
        "~/.cache",
        "~/.cache/huggingface",
        "~/.cache/huggingface/hub",
        "~/.config",
    ]
    installed = {"site-packages", "dist-packages"}.intersection(path.resolve().parts)
    places = [Path(place).expanduser() for place in (*_SYSTEM, *caches)]
    # On a cluster, a folder inside the cache is often a link to another disk.
    foreign = any(path.is_relative_to(place) or path.resolve().is_relative_to(place.resolve()) for place in places)
    return path.is_file() and not (installed or foreign or bundle_at(str(path)))


def _at_fault(opening: Opening, streams: Sequence[Stream]) -> Configured | None:
    """Of the entries whose code it most likely was, one that does not name the file."""

    def likelihood(entry: Configured) -> tuple[bool, bool, bool]:
        assert entry.plugin
        in_its_module = entry.plugin.module == opening.module
        return in_its_module, in_its_module and entry.plugin.attribute == opening.name, not isinstance(entry, Model)

    every: list[Configured] = [entry for stream in streams for entry in (stream.model, stream.method)]
    entries = [entry for entry in every if entry.plugin and Path(entry.plugin.bundle).stem == opening.bundle]
    likeliest = max(map(likelihood, entries), default=None)
    for entry in {id(entry): entry for entry in entries if likelihood(entry) == likeliest}.values():
        # A network's weights are in its id, wherever they come from.
        weights = isinstance(entry, Model) and (opening.by_model_library or not _is_text(Path(opening.path)))
        if not weights and os.path.realpath(opening.path) not in map(os.path.realpath, entry.files):
            return entry
    return None


def _is_text(path: Path) -> bool:
    with path.open("rb") as file:
        return b"\0" not in file.read(4096)


def _advice(entry: Configured, path: Path) -> str:
    if isinstance(entry, Model):
        axis, change, line = "models", "Give its function an argument `file`", f'kwargs: {{file: "{path}"}}'
    else:
        axis, change, line = "methods", 'Give its Settings a field `file: str = ""`', f'file: "{path}"'
    return (
        f"{axis}.{entry.label} reads {path}, which the grid does not name. If that file changed, old results would "
        f"be shown for it.\n{change}, open that path, and add this to its entry:\n  {line}"
    )
