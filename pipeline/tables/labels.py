"""The labels of rows: what sets a row apart from its neighbours, and from the full benchmark."""

import re
from collections.abc import Iterable
from typing import Any

from pipeline.errors import several
from pipeline.notices import Notice
from pipeline.plan.plan import Data, Label

Traits = dict[str, Any]  # A stream's `setup`, and which data and weights it met.

EDITIONS = {"data": "data", "outlier_data": "outliers"}  # The traits that number a block's data, and their words.
_CAVEATS = ("strengths", "limit", "subset", "precision", "model.templates")


def conditions(traits: Traits) -> Traits:
    """All but the method."""
    return {key: value for key, value in traits.items() if not key.startswith("method.") and key != "clean_data"}


def strengths(data: Data) -> str | None:
    """Those with which `deyo corrupt` made the dataset, if it did. The same headings stand over three benchmarks."""
    if data.kind != "corrupted":
        return None
    if name := data.corrupted_with.get("strengths"):
        return f"{name}'s strengths"
    size = data.corrupted_with.get("size", 224)
    return "ImageNet-C's strengths" + ("" if size == 224 else f" on {size} px in place of 224")


def caveats(traits: Traits, partial_data: bool) -> list[Notice]:
    """What makes a figure other than the full benchmark's. These are always shown, whatever the other rows hold."""
    found = [Notice("strengths", "dataset", traits["strengths"])] if "strengths" in traits else []
    found += [Notice(key, "stream", f"{key} {_short(traits[key])}") for key in ("limit", "subset") if key in traits]
    if traits["precision"] != "float32":
        found.append(Notice("precision", "stream", traits["precision"]))
    return [*found, Notice("partial_data", "dataset", "partial data")] if partial_data else found


def differences(traits: Traits, block: list[Traits], namesakes: list[Traits]) -> list[tuple[str, str]]:
    """The conditions that vary within the block, and the settings that vary among the rows with the same label.

    Each comes as its name and its words: ("lr", "lr=0.1").
    """
    shared = conditions(traits)
    keys = [key for key in traits if key not in _CAVEATS and _varies(key, block if key in shared else namesakes)]
    # Another method or network differs in most of its settings too. Show only its name, if that tells the rows apart.
    for name, implied in (("method.name", "method."), ("model.architecture", "model.weights")):
        setups = {(t.get(name), repr([item for item in t.items() if item[0].startswith(implied)])) for t in namesakes}
        if name in keys and len(setups) == len({other.get(name) for other in namesakes}):
            keys = [key for key in keys if key == name or not key.startswith(implied)]
    return [_describe(key, traits[key]) for key in keys]


def without(label: Label, setting: str) -> Label:
    """LaTeX that stood for the whole label, this setting's value included, no longer fits."""
    if setting not in label.settings:
        return label
    rest = {name: value for name, value in label.settings.items() if name != setting}
    return label.model_copy(update={"settings": rest, "latex": label.latex if label.swept else None})


def bracketed(words: Iterable[str]) -> str:
    return f" ({text})" if (text := ", ".join(words)) else ""


def listed(words: Iterable[object], most: int = 4, separator: str = ", ") -> str:
    """Each once."""
    return several(dict.fromkeys(words), most, separator)


def seeds_in_words(seeds: list[int], most: int) -> str:
    return f"{'seeds' if len(seeds) > 1 else 'seed'} {listed(seeds, most)}"


def texts(notices: Iterable[Notice]) -> list[str]:
    """Each once. Several runs or rows may give the same one."""
    return list(dict.fromkeys(notice.text for notice in notices))


def _varies(key: str, rows: list[Traits]) -> bool:
    return any(row.get(key) != rows[0].get(key) for row in rows)


def _describe(key: str, value: Any) -> tuple[str, str]:
    if key in EDITIONS:
        return key, f"{EDITIONS[key]} #{value}"
    name = key.replace(".", " ") if key.endswith((".code", ".name")) else key.split(".")[-1]
    return name, f"{name}={_short(value)}"


def _short(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "/".join(_short(item) for item in value) or "[]"
    return re.sub(r"\b([0-9a-f]{8})[0-9a-f]{8,}\b", r"\1", value) if isinstance(value, str) else str(value)
