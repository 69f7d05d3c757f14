"""How a grid names a plug-in: "ours.py:Ours" or "package.module:Ours"."""

import re
from pathlib import Path

from pipeline.errors import InputError, expanded

# A module found beside the grid is rewritten as "folder::module:Name". Users never write that form.
_REFERENCE = re.compile(r"(?:(?P<file>.+\.py)|(?:(?P<root>.+)::)?(?P<module>\w+(?:\.\w+)*)):(?P<attribute>\w+)")


def is_plugin(name: str) -> bool:
    return _REFERENCE.fullmatch(name) is not None


def anchored(name: str, base: Path) -> str:
    """Make a reference independent of the working directory, given the folder that it was written in."""
    match = _match(name)
    if match["file"]:
        return f"{resolved(match['file'], base)}:{match['attribute']}"
    return f"{base}::{name}" if not match["root"] and module_file(base, match["module"]) else name


def resolved(path: str, base: Path) -> Path:
    """A path that a grid names, made absolute from the folder that it was written in."""
    try:
        return (base / expanded(path)).resolve()
    except (ValueError, RuntimeError) as error:  # A "\0" within double quotes, or a link to itself.
        raise InputError(f"{path!r} is not a usable path: {error}.") from None


def parse(name: str) -> tuple[Path | None, str, str]:
    """The folder to import from (None: Python's path), the module, and the name in it."""
    match = _match(name)
    if match["file"]:
        return Path(match["file"]).parent, Path(match["file"]).stem, match["attribute"]
    return Path(match["root"]) if match["root"] else None, match["module"], match["attribute"]


def without_folder(name: str) -> str:
    match = _match(name)
    return f"{Path(match['file']).name if match['file'] else match['module']}:{match['attribute']}"


def module_file(root: Path, module: str) -> Path | None:
    path = root.joinpath(*module.split("."))
    return next((file for file in (path / "__init__.py", path.with_name(f"{path.name}.py")) if file.is_file()), None)


def _match(name: str) -> re.Match[str]:
    match = _REFERENCE.fullmatch(name)
    assert match, name
    return match
