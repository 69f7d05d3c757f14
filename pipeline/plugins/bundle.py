"""Gathering a plug-in and the user's modules that it imports into one zip file. The driver and workers run that."""

import ast
import importlib.util
import io
import re
import sys
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pipeline.digests import fingerprint
from pipeline.errors import InputError
from pipeline.plugins.reference import module_file, parse

Sources = dict[str, bytes]  # Each file's content, by its path in the bundle.

_OURS = ("deyo", "pipeline", "cluster")
_LIBRARIES = {*sys.stdlib_module_names, "torch", "torchvision", "timm", "numpy"}  # Never copied, even from a checkout.


def gather(name: str) -> tuple[str, Sources]:
    """A digest of the plug-in's code, and its sources."""
    folder, module, attribute = parse(name)
    package = module.split(".")[0]
    if package in _OURS and folder is not None:
        raise InputError(f"a plug-in cannot be called {package!r}, which is one of this project's packages. Rename it.")
    root = folder or _root_on_path(package)
    if root is None or module_file(root, module) is None:
        raise InputError(
            f"{folder / module}.py does not exist (a dot in a file's name will not do either)."
            if folder
            else f"there is no module {module!r} beside the grid or on Python's path."
        )
    sources: Sources = {}
    elsewhere: set[str] = set()
    code: dict[str, str] = {}
    pending = [".".join(module.split(".")[: depth + 1]) for depth in range(module.count(".") + 1)]
    while pending:
        current = pending.pop()
        if not (home := _users_root(current, root, package)):
            elsewhere.update([] if (root / current).is_dir() else [current])
        elif current not in code and (file := module_file(home, current)):
            sources[file.relative_to(home).as_posix()] = source = file.read_bytes()
            tree = _parse(source, file)
            pending += _imports(tree, current if file.name == "__init__.py" else current.rpartition(".")[0])
            code[current] = _without_comments(tree)
    if any(re.search(r"\bsys\.path\.(insert|append|extend)\(", text) for text in code.values()):
        for lost in sorted(elsewhere - _LIBRARIES):
            if "." not in lost and _root_on_path(lost) is None:
                raise InputError(
                    f"it finds {lost!r} by changing sys.path, so edits there would go unnoticed and workers would lack "
                    "it. Put its folder on PYTHONPATH instead."
                )
    # The plug-in's own file name is left out, so that renaming the file reruns nothing.
    return fingerprint([attribute, code.pop(module, None), code]), sources


def exists(name: str) -> bool:
    folder, module, _ = parse(name)
    root = folder or _root_on_path(module.split(".")[0])
    return root is not None and module_file(root, module) is not None


def _users_root(module: str, root: Path, package: str) -> Path | None:
    """The folder that `module` is imported from, if it is the user's code and not an installed library."""
    top = module.split(".")[0]
    if top in _OURS:
        if (root / f"{top}.py").is_file():
            raise InputError(f"it imports {root / top}.py, whose name one of this project's packages has. Rename it.")
        return None
    if top == package:
        return root
    if top in _LIBRARIES:
        return None
    if module_file(root, module) and not _is_site(root):
        return root
    home = _root_on_path(top)
    # A package with compiled parts would not work from a copy of its Python files.
    return None if home is None or _is_site(home) or any((home / top).rglob("*.so")) else home


def _is_site(folder: Path) -> bool:
    """Whether libraries are installed there. A cluster's module system may put such folders on PYTHONPATH."""
    return folder.name in ("site-packages", "dist-packages") or any(folder.glob("*.dist-info"))


def _root_on_path(top: str) -> Path | None:
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return None
    place = spec and (next(iter(spec.submodule_search_locations or ()), None) or spec.origin)
    return Path(place).parent if place else None


def _parse(source: bytes, file: Path) -> ast.Module:
    try:
        return ast.parse(source, str(file))
    except SyntaxError as error:
        raise InputError(f"{file}, line {error.lineno}: {error.msg}") from None


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    """Every module that an import statement anywhere in `tree` may load, parent packages included."""
    for node in ast.walk(tree):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # It reaches above the top package. Python says so if that line is run.
                origin = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                names = [f"{origin}.{alias.name}" for alias in node.names]
        for name in names:
            while name:
                yield name
                name = name.rpartition(".")[0]


def _without_comments(tree: ast.Module) -> str:
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    return ast.unparse(tree)


def syntax_nodes(bundle: bytes) -> list[ast.AST]:
    """Every node of the syntax trees of a zipped bundle's files."""
    return [node for source in unzipped(bundle).values() for node in ast.walk(ast.parse(source))]


def unzipped(bundle: bytes) -> Sources:
    with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(sources: Sources) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in sorted(sources):
            archive.writestr(zipfile.ZipInfo(name), sources[name])
    return buffer.getvalue()
