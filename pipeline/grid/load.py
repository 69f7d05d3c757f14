"""Reading a grid as plain data: from a file or a bundled name, with `--set` applied and every path made absolute."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from pipeline.errors import InputError, expanded, is_there, unknown
from pipeline.grid.sweeps import ENTRY_AXES
from pipeline.packing.text_files import decode_text
from pipeline.plan.strings import with_texts
from pipeline.plugins.reference import anchored, is_plugin, resolved

BUNDLED = Path(__file__).with_name("bundled")
# The quickstart's data, and outliers for it, by their kinds. Each is packed into the run folder on first use.
BUNDLED_DATA = {"bundled:digits": "digits", "bundled:letters": "letters"}
_CONFIGURATIONS = ("config.json", "open_clip_config.json")
MAX_BYTES, MAX_DEPTH, MAX_VALUES = 256_000, 20, 200_000


def bundled_grids() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUNDLED.glob("*.yaml"))}


def read_grid(grid: str | Path, settings: Sequence[str] = (), dataset: str | None = None) -> dict[str, Any]:
    path = expanded(grid)
    if not path.is_file():
        if str(grid) not in bundled_grids():
            raise InputError(f"no such file, and {unknown('bundled grid', str(grid), bundled_grids())}")
        path = bundled_grids()[str(grid)]
    if (size := path.stat().st_size) > MAX_BYTES:
        raise InputError(f"the file has {size:,} bytes, and a grid may have {MAX_BYTES:,}. Is it the right file?")
    data = _parse(decode_text(path.read_bytes(), "it"))
    if not isinstance(data, dict):
        raise InputError("a grid is a mapping with keys such as `dataset` and `methods`. See `deyo grids quickstart`.")
    data = _anchor(_normalise(data | {"name": data.get("name") or path.stem}), path.absolute().parent)
    for setting in settings:
        try:
            key, equals, value = setting.partition("=")
            if not equals:
                raise InputError("write KEY=VALUE.")
            _assign(data, "corruptions" if key == "domains" else key.strip(), _parse(value))
        except InputError as error:
            raise InputError(f"--set {setting}: {error}") from None
        data = _normalise(data)
    if dataset is not None:
        data["dataset"] = dataset
    return _anchor(data, Path.cwd())


def _parse(text: str) -> Any:
    """Read YAML 1.2, in which 1e-3 is a number and a repeated key is an error."""
    try:
        yaml = YAML(typ="safe", pure=True)
        if (document := yaml.compose(text)) is None:
            return None
        _check_size(document, itertools.count(1))
        return _plain(yaml.constructor.construct_document(document))
    except MarkedYAMLError as error:
        cause = str(error.problem).split(" with value")[0]
        if "\N{NO-BREAK SPACE}" in text:
            line = text.count("\n", 0, text.index("\N{NO-BREAK SPACE}")) + 1
            cause += f". Line {line} has a no-break space, which YAML does not take for a space."
        raise InputError(f"line {error.problem_mark.line + 1}: {cause}") from None
    except (YAMLError, ValueError, TypeError) as error:
        raise InputError(f"not valid YAML: {error}") from None
    except RecursionError:
        raise InputError(f"nested more than {MAX_DEPTH} levels deep.") from None


def _check_size(node: Node, values: Iterator[int], depth: int = 0) -> None:
    """Aliases and merges can multiply a small file without end, so they are counted before anything is built."""
    if depth > MAX_DEPTH:
        raise InputError(f"nested more than {MAX_DEPTH} levels deep.")
    if next(values) > MAX_VALUES:
        raise InputError(f"it holds more than {MAX_VALUES:,} values once its aliases and merges are expanded.")
    if isinstance(node, SequenceNode):
        for item in node.value:
            _check_size(item, values, depth + 1)
    elif isinstance(node, MappingNode):
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise InputError(f"line {key.start_mark.line + 1}: a key must be a single word or number.")
            if key.tag == "tag:yaml.org,2002:merge":  # What is merged lands in this mapping, not below it.
                _check_size(value, values, depth - 1 if isinstance(value, SequenceNode) else depth)
            else:
                _check_size(value, values, depth + 1)


def _plain(value: Any) -> Any:
    """A copy as JSON values. Entries that shared a YAML alias no longer do, so `--set` changes only one."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value if value is None or isinstance(value, str | int | float) else str(value)


def _normalise(data: dict[str, Any]) -> dict[str, Any]:
    """Make every axis a list, and every entry a mapping."""
    if "domains" in data:
        if "corruptions" in data:
            raise InputError("`domains` and `corruptions` are two spellings of one key. Keep one.")
        data["corruptions"] = data.pop("domains")
    for axis in (*ENTRY_AXES, "corruptions", "severities", "seeds"):
        if data.get(axis) is not None and not isinstance(data[axis], list):
            data[axis] = [data[axis]]
    for axis in ENTRY_AXES:
        if data.get(axis):
            data[axis] = [entry if isinstance(entry, dict) else {"name": entry} for entry in data[axis]]
    for entry in data.get("scenarios") or ():
        if "outliers" in entry:
            entry["outliers"] = _in_sweep(entry["outliers"], lambda own: {"dataset": own} if type(own) is str else own)
    return data


def _in_sweep(setting: Any, change: Callable[[Any], Any]) -> Any:
    """Change a setting's value, or each of its values if it is swept."""
    if isinstance(setting, dict) and isinstance(setting.get("sweep"), list):
        return {**setting, "sweep": [change(value) for value in setting["sweep"]]}
    return change(setting)


def _assign(node: Any, key: str, value: Any) -> None:
    """Set a dotted key. A list's entries are chosen by position, name or label. A name may itself contain dots."""
    if isinstance(node, dict):
        head, _, rest = key.partition(".")
        if not rest:
            node[head] = value
            if value is None:
                del node[head]
            return
        if node.get(head) is None:
            node[head] = {}
        _assign(node[head], rest, value)
    elif isinstance(node, list):
        steps = [(str(position), position) for position in range(len(node))]
        for position, entry in enumerate(node):
            if isinstance(entry, dict):
                steps += [
                    (Path(str(entry[field])).name.lower(), position) for field in ("label", "name") if field in entry
                ]
        found = {(step, position) for step, position in steps if f"{key.lower()}.".startswith(f"{step}.")}
        if not found:
            raise InputError(unknown("entry", key.split(".")[0], dict(steps)))
        for step, position in found:
            if rest := key[len(step) + 1 :]:
                _assign(node[position], rest, value)
            else:
                node[position] = value
    else:
        raise InputError(f"{node!r} is a single value, so it has no key {key!r}.")


def _anchor(data: dict[str, Any], base: Path) -> dict[str, Any]:
    def absolute(value: Any) -> Any:
        if isinstance(value, str) and value.startswith("bundled:") and value not in BUNDLED_DATA:
            raise InputError(unknown("bundled dataset", value, BUNDLED_DATA))
        is_path = isinstance(value, str) and "://" not in value and value not in BUNDLED_DATA
        return str(resolved(value, base)) if is_path else value

    def path(setting: Any) -> Any:
        return _in_sweep(setting, absolute)

    def with_path(outliers: Any) -> Any:
        has_path = isinstance(outliers, dict) and "dataset" in outliers
        return outliers | {"dataset": path(outliers["dataset"])} if has_path else outliers

    for key in data.keys() & {"dataset", "clean_dataset", "probe_dataset", "subset", "class_names"}:
        data[key] = path(data[key])
    for entry in (entry for axis in ENTRY_AXES for entry in data.get(axis) or ()):
        plugin = isinstance(entry.get("name"), str) and is_plugin(entry["name"])
        for key, value in entry.items():
            if plugin and key not in ("name", "label", "latex_label", "only"):
                entry[key] = with_texts(value, lambda text: path(text) if names_file(text, base) else text)
        if plugin:
            entry["name"] = anchored(entry["name"], base)
    for axis, key in (("scenarios", "order"), ("models", "checkpoint")):
        for entry in data.get(axis) or ():
            if key in entry:
                entry[key] = path(entry[key])
    for entry in data.get("scenarios") or ():
        if "outliers" in entry:
            entry["outliers"] = _in_sweep(entry["outliers"], with_path)
    for entry in data.get("models") or ():  # A library's model may be a folder.
        if entry.get("library") and isinstance(name := entry.get("name"), str) and _names_folder(name, base):
            entry["name"] = path(name)
    return data


def _names_folder(name: str, base: Path) -> bool:
    """As the libraries decide it: a hub's name yields to a folder that holds a model."""
    return name.startswith((".", "~")) or any(is_there(base / name / file) for file in _CONFIGURATIONS)


def names_file(value: str, base: Path) -> bool:
    """Whether a plug-in's setting is a path. It needs a dot or a slash, since a word may name a file by chance."""
    try:
        return ("." in value or "/" in value) and (base / expanded(value)).is_file()
    except (OSError, InputError, ValueError):
        return False
