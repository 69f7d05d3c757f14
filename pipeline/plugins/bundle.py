"""Gathering a plug-in and the user's modules that it imports into one zip file, which is what runs everywhere."""

import ast
import importlib.util
import io
import site
import sys
import sysconfig
import zipfile
from collections.abc import Iterator
from pathlib import Path

from pipeline.errors import InputError
from pipeline.plugins.reference import module_file, parse
from pipeline.store.files import fingerprint
from pipeline.store.folder import file_name
from pipeline.store.plan import Plugin

_OURS = ("deyo", "pipeline", "cluster")
_INSTALLED = [
    Path(path) for path in (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
]


def bundle_plugin(name: str) -> tuple[Plugin, bytes]:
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
    sources: dict[str, bytes] = {}
    code: dict[str, str] = {}
    pending = [".".join(module.split(".")[: depth + 1]) for depth in range(module.count(".") + 1)]
    while pending:
        current = pending.pop()
        if current in code or not (home := _users_root(current, root, package)):
            continue
        if file := module_file(home, current):
            sources[file.relative_to(home).as_posix()] = source = file.read_bytes()
            tree = _parse(source, file)
            pending += _imports(tree, current if file.name == "__init__.py" else current.rpartition(".")[0])
            code[current] = _without_comments(tree)
    data = _zip(sources)
    # The plug-in's own file name is a path, and so stays out of its identity.
    digest = fingerprint([attribute, code.pop(module, None), code])
    return Plugin(module=module, attribute=attribute, bundle=file_name(data, ".zip"), code=digest), data


def _users_root(module: str, root: Path, package: str) -> Path | None:
    """The folder that `module` is imported from, if it is the user's code and not an installed library."""
    top = module.split(".")[0]
    if top in _OURS:
        if (root / f"{top}.py").is_file():
            raise InputError(f"it imports {root / top}.py, whose name one of this project's packages has. Rename it.")
        return None
    if top == package:
        return root
    if top in sys.stdlib_module_names:
        return None
    home = root if module_file(root, module) else _root_on_path(top)
    return None if home is None or any(home.is_relative_to(folder) for folder in _INSTALLED) else home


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
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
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


def _zip(sources: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in sorted(sources):
            archive.writestr(zipfile.ZipInfo(name), sources[name])
    return buffer.getvalue()
