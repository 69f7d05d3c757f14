"""Expanding sweeps, and giving each entry of an axis a label of its own."""

import itertools
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pipeline.errors import InputError
from pipeline.plan.plan import Label
from pipeline.plugins.reference import is_plugin

ENTRY_AXES = ("scenarios", "models", "methods")
MAX_ENTRIES = 10_000
_OUTLIERS = "outliers."
_NOT_SETTINGS = ("name", "label", "latex_label", "only", "chosen_by")


def labelled_entries(axis: str, entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [_nested(axis, entry) | {"label": str(label)} for entry, label in _expanded(axis, entries)]


def labels_of(grid: dict[str, Any]) -> dict[str, dict[str, Label]]:
    """As the plan keeps them. Entries may share a label, and then one `latex_label` serves them all."""
    found: dict[str, dict[str, Label]] = {}
    for axis in ENTRY_AXES:
        labels = sorted((label for _, label in _expanded(axis, grid.get(axis) or [])), key=lambda own: bool(own.latex))
        found[axis.removesuffix("s")] = {str(label): label for label in labels}
    return found


def _expanded(axis: str, entries: list[dict[str, Any]]) -> Iterator[tuple[dict[str, Any], Label]]:
    for position, entry in enumerate(entries):
        if not isinstance(entry.get("name"), str):
            hint = "a name, or a mapping such as {name: tent, lr: 0.001}"
            raise InputError(f"{axis}.{position}: an entry is {hint}, but this is {entry.get('name', entry)!r}.")
    entries = [_flat(entry) for entry in entries] if axis == "scenarios" else entries
    if (count := sum(math.prod(map(len, sweeps_of(axis, entry).values())) for entry in entries)) > MAX_ENTRIES:
        raise InputError(f"{axis}: {count:,} entries once the sweeps are expanded; the limit is {MAX_ENTRIES:,}.")
    differing = _differing(entries)
    for entry in entries:
        sweeps, name, latex = sweeps_of(axis, entry), base_label(entry), _latex(axis, entry)
        shown = [key for key in entry if key in sweeps or (_row(entry), key) in differing]
        for values in itertools.product(*sweeps.values()):
            expanded = entry | dict(zip(sweeps, values, strict=True))
            told = {key: expanded[key] for key in shown}
            settings = {key: _brief(value) for key, value in (_flat(told) if axis == "scenarios" else told).items()}
            yield expanded, Label(name=name, settings=settings, latex=latex, swept=bool(sweeps))


def _flat(scenario: dict[str, Any]) -> dict[str, Any]:
    """With keys such as "outliers.share", so that each of those is swept and labelled as any other setting is."""
    if not isinstance(outliers := scenario.get("outliers"), dict) or not outliers or "sweep" in outliers:
        return scenario
    others = {key: value for key, value in scenario.items() if key != "outliers"}
    return others | {_OUTLIERS + key: value for key, value in outliers.items()}


def _nested(axis: str, entry: dict[str, Any]) -> dict[str, Any]:
    if axis != "scenarios" or not (inner := [key for key in entry if key.startswith(_OUTLIERS)]):
        return entry
    outliers = {key.removeprefix(_OUTLIERS): entry[key] for key in inner if entry[key] is not None}
    return {key: value for key, value in entry.items() if key not in inner} | {"outliers": outliers}


def _latex(axis: str, entry: dict[str, Any]) -> str | None:
    text = entry.get("latex_label")
    if text is None or (isinstance(text, str) and text and text.replace("\xa0", " ").isprintable()):
        return text
    raise InputError(
        f"{axis}.{base_label(entry)}.latex_label should be one line of text, but is {text!r}. Put it in single "
        "quotes: within double ones, YAML takes the start of \\textbf for a tab."
    )


def base_label(entry: dict[str, Any]) -> str:
    return plain_label(entry) if entry.get("label") is None else str(entry["label"])


def sweeps_of(axis: str, entry: dict[str, Any]) -> dict[str, list[Any]]:
    sweeps = {key: value for key, value in entry.items() if isinstance(value, dict) and "sweep" in value}
    for key, sweep in sweeps.items():
        if len(sweep) > 1 or not isinstance(sweep["sweep"], list) or not sweep["sweep"] or key in _NOT_SETTINGS:
            raise InputError(f"{axis}.{entry['name']}.{key}: a sweep is a setting written as {{sweep: [a, b]}}.")
    return {key: sweep["sweep"] for key, sweep in sweeps.items()}


def plain_label(entry: dict[str, Any]) -> str:
    name: str = entry["name"]
    return name.rpartition(":")[2] if is_plugin(name) else _brief(name).lower()


def _row(entry: dict[str, Any]) -> str | None:
    """Equal for unlabelled entries that would get the same row in a table."""
    return json.dumps([plain_label(entry), entry.get("only")], sort_keys=True) if entry.get("label") is None else None


def _differing(entries: list[dict[str, Any]]) -> set[tuple[str, str]]:
    """The pairs of a row and a setting in which that row's entries differ."""
    firsts: dict[str, dict[str, Any]] = {}
    differing = set()
    for entry in entries:
        if row := _row(entry):
            first = firsts.setdefault(row, entry)
            keys = (entry.keys() | first.keys()).difference(_NOT_SETTINGS)
            differing |= {(row, key) for key in keys if entry.get(key) != first.get(key)}
    return differing


def _brief(value: Any) -> str:
    if isinstance(value, str):
        return Path(value).name if Path(value).is_absolute() else value
    return json.dumps(value)
