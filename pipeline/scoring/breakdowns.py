"""A figure for a whole stream, for each of its corruptions, and for each visit."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from pipeline.plan.scenarios import Scenario
from pipeline.plan.stream import Visit
from pipeline.scoring.predictions import Array, Predictions
from pipeline.scoring.statistics import mean_of

Figures = dict[str, float | None]  # By the metrics' names.
Measure = Callable[[Array], Figures]  # Of the rows at these positions.


@dataclass(frozen=True)
class Breakdown:
    whole: float | None
    parts: Mapping[str, float | None] = field(default_factory=dict)  # Each over all its visits.
    visits: Mapping[str, Sequence[float | None]] = field(default_factory=dict)  # Of the parts that have several.

    def of_visit(self, visit: Visit) -> float | None:
        """In a stream over several parts. None if a limit ended the stream before it."""
        if figures := self.visits.get(visit.part):
            return figures[visit.number - 1] if visit.number <= len(figures) else None
        return self.parts.get(visit.part) if visit.number == 1 else None

    def mapped(self, function: Callable[[float], float]) -> "Breakdown":
        def apply(figure: float | None) -> float | None:
            return None if figure is None else function(figure)

        parts = {part: apply(figure) for part, figure in self.parts.items()}
        return Breakdown(apply(self.whole), parts, {part: [*map(apply, own)] for part, own in self.visits.items()})


def break_down(measure: Measure, rows: Predictions, scenario: Scenario, averaged: bool = False) -> dict[str, Breakdown]:
    """By the metrics' names. With `averaged`, the whole is the mean over the parts, and not a figure of all rows."""
    parts: dict[str, Figures] = {}
    visits: dict[str, dict[str, list[float | None]]] = defaultdict(dict)
    for part, passes in visits_in(rows, scenario):
        parts[part] = measure(np.concatenate(passes))
        for figures in map(measure, passes if len(passes) > 1 else ()):
            for name, figure in figures.items():
                visits[name].setdefault(part, []).append(figure)
    if averaged and parts:
        whole = {name: mean_of(own[name] for own in parts.values()) for name in next(iter(parts.values()))}
    else:
        whole = measure(np.arange(len(rows.table)))
    return {
        name: Breakdown(figure, {part: own[name] for part, own in parts.items()}, visits[name])
        for name, figure in whole.items()
    }


def visits_in(rows: Predictions, scenario: Scenario) -> Iterator[tuple[str, list[Array]]]:
    """Each part of a stream over several, with the positions of the rows of each of its visits."""
    if "corruption" not in rows.table.column_names:
        return
    parts = rows.table["corruption"].combine_chunks().dictionary_encode()
    marks = rows["visit"] if scenario.marks_visits else None
    keys = rows.table["key"] if scenario.parts_in_turn and marks is None else None
    for index, part in enumerate(parts.dictionary.to_pylist()):
        members = parts.indices.to_numpy() == index
        own, starts = np.flatnonzero(members), np.zeros(0, np.int64)
        if marks is not None:
            starts = np.flatnonzero(np.diff(marks[own])) + 1
        elif keys is not None and (images := len(keys.filter(members & rows.is_known).unique())):
            # A visit shows each known image of its part once, so the next starts when all their keys have been seen.
            starts = np.flatnonzero(rows.is_known[own])[images::images]
        if len(own):
            yield part, np.split(own, starts)
