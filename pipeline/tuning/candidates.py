"""The values that a grid's sweeps offer."""

import json
from dataclasses import dataclass
from typing import Any

from pipeline.grid.sweeps import base_label, labelled_entries, sweeps_of
from pipeline.plan.selection import axis_named, names_on
from pipeline.plan.stream import Stream

Entry = dict[str, Any]  # One of a grid's `methods`.


@dataclass(frozen=True)
class Candidate:
    """A swept entry, with one value for each of its sweeps."""

    position: int  # Of the entry among the grid's methods.
    written: Entry
    entry: Entry  # As the tuning run has it.

    @property
    def method(self) -> str:
        """The label that it would have without its sweeps."""
        return base_label(self.written)

    @property
    def rivalry(self) -> str:
        """Equal for the candidates that compete, wherever they meet the same model and scenario."""
        return json.dumps([self.method, self.entry["name"].lower(), only_without(self.written, "model", "scenario")])

    def ran(self, stream: Stream) -> bool:
        """Entries may share a label as long as their `only` differs."""
        return stream.method.label == self.entry["label"] and all(
            names_on(stream, axis_named(axis)).intersection(str(value).lower() for value in _listed(values))
            for axis, values in self.entry["only"].items()
        )


def swept_entries(methods: list[Entry]) -> dict[int, Entry]:
    """By position, as the tuning run has them. `--on` names the parts, so an entry's own choice of them is dropped."""
    return {
        position: entry | {"only": only_without(entry, "corruption"), "chosen_by": None}
        for position, entry in enumerate(methods)
        if sweeps_of("methods", entry)
    }


def candidates_of(methods: list[Entry]) -> list[Candidate]:
    swept = swept_entries(methods)
    positions = [position for position, entry in swept.items() for _ in labelled_entries("methods", [entry])]
    expanded = labelled_entries("methods", list(swept.values()))
    return [Candidate(position, methods[position], entry) for position, entry in zip(positions, expanded, strict=True)]


def only_without(entry: Entry, *axes: str) -> dict[str, Any]:
    return {axis: values for axis, values in entry.get("only", {}).items() if axis_named(axis) not in axes}


def _listed(values: Any) -> list[Any]:
    return values if isinstance(values, list) else [values]
