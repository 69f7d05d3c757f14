"""Putting into words what sets a row of a table apart from its neighbours."""

import re
from typing import Any

from pipeline.plan.resolved import Data

Traits = dict[str, Any]  # A stream's `setup`, and which data and weights it met.

_CAVEATS = ("strengths", "limit", "subset", "precision")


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


def caveats(traits: Traits, partial_data: bool) -> list[str]:
    """What makes a figure other than the full benchmark's. These are always shown, whatever the other rows hold."""
    words = [traits["strengths"]] if "strengths" in traits else []
    words += [f"{key} {_short(traits[key])}" for key in ("limit", "subset") if key in traits]
    if traits["precision"] != "float32":
        words.append(traits["precision"])
    return [*words, "partial data"] if partial_data else words


def differences(traits: Traits, block: list[Traits], namesakes: list[Traits]) -> list[str]:
    """The conditions that vary within the block, and the settings that vary among the rows with the same label."""
    shared = conditions(traits)
    keys = [key for key in traits if key not in _CAVEATS and _varies(key, block if key in shared else namesakes)]
    # Another method or network differs in most of its settings too. Show only its name, if that tells the rows apart.
    for name, implied in (("method.name", "method."), ("model.architecture", "model.weights")):
        setups = {(t.get(name), repr([item for item in t.items() if item[0].startswith(implied)])) for t in namesakes}
        if name in keys and len(setups) == len({other.get(name) for other in namesakes}):
            keys = [key for key in keys if key == name or not key.startswith(implied)]
    return [_describe(key, traits[key]) for key in keys]


def without_setting(label: str, name: str) -> str:
    """From "deyo (lr=0.1, destroy=pixel)" and "lr" to "deyo (destroy=pixel)"."""
    value = r"[\[{].*?[\]}](?=, \w+=|\))|[^,()]*"
    shorter, count = re.subn(rf"(?<=[( ]){re.escape(name)}=(?:{value})(?:, )?", "", label)
    return shorter.replace(", )", ")").replace(" ()", "") if name and count else label


def _varies(key: str, rows: list[Traits]) -> bool:
    return any(row.get(key) != rows[0].get(key) for row in rows)


def _describe(key: str, value: Any) -> str:
    if key == "data":
        return f"data #{value}"
    name = key.replace(".", " ") if key.endswith((".code", ".name")) else key.split(".")[-1]
    return f"{name}={_short(value)}"


def _short(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "/".join(_short(item) for item in value) or "[]"
    return re.sub(r"\b([0-9a-f]{8})[0-9a-f]{8,}\b", r"\1", value) if isinstance(value, str) else str(value)
