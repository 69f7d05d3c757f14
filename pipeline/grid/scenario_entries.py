"""Resolving a grid's scenario: its files, its outliers, and the parts and the length of each of its streams."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from pipeline.data.corruptions import SEVERITIES
from pipeline.data.dataset import Dataset
from pipeline.data.manifest import Part
from pipeline.errors import InputError
from pipeline.grid.inputs import Inputs, blaming
from pipeline.grid.outliers import OutlierChoice, may_fall_in_step, refuse_one_kind
from pipeline.grid.schema import Grid
from pipeline.notices import Notice
from pipeline.plan.order import StreamImages
from pipeline.plan.scenarios import Scenario


class Resolved(NamedTuple):
    scenario: Scenario
    lengths: dict[tuple[Part, ...], int]  # Of its streams, by their parts. Outliers count.
    outliers: OutlierChoice | None


@dataclass
class ScenarioResolver:
    grid: Grid
    dataset: Dataset
    parts: list[tuple[Part, ...]]  # The chosen ones, for each severity.
    subset: int | str | None
    inputs: Inputs
    notify: Callable[[str], None]
    outliers: dict[str, OutlierChoice] = field(default_factory=dict)  # By their location.
    notices: list[Notice] = field(default_factory=list)

    def resolve(self, entry: Scenario) -> Resolved:
        with blaming(f"scenarios.{entry.label}"):
            files = {key: self.inputs.add(self.inputs.read(getattr(entry, key)), ".npy") for key in entry.file_settings}
            scenario, lengths, weakness = entry.model_copy(update=files), {}, None
            for parts in self._groups(scenario):
                images = StreamImages(self.dataset.location, parts, self.subset, scenario, self.inputs.__getitem__)
                lengths[parts], weakness = images.length(), weakness or images.weakness()
        with blaming(f"scenarios.{entry.label}.outliers"):
            resolved = self._with_outliers(scenario, lengths)
        if weakness:
            advice = " Raise `subset`, or leave it out." if self.subset else ""
            text = f"in {scenario.label}, {weakness}.{advice}"
            self.notices.append(Notice("weak_scenario", "scenario", text, scenario.label))
        if may_fall_in_step(scenario):
            text = (
                f"in {scenario.label}, outliers and missed batches both come at fixed intervals, so a method may miss "
                "all the outliers or none of them. Add `mix: shuffled` to its `outliers`."
            )
            self.notices.append(Notice("in_step", "scenario", text, scenario.label))
        if (limit := self.grid.limit) and limit > (shortest := min(resolved.lengths.values())):
            self.notify(f"limit is {limit:,}, but a {scenario.label} stream has {shortest:,} images. It runs in full.")
        return resolved

    def _with_outliers(self, scenario: Scenario, lengths: dict[tuple[Part, ...], int]) -> Resolved:
        if not (mixing := scenario.outliers):
            return Resolved(scenario, lengths, None)
        if mixing.dataset not in self.outliers:
            source = Dataset.open(mixing.dataset)
            namesakes = sum(choice.source.name == source.name for choice in self.outliers.values())
            name = f"{source.name} ({namesakes + 1})" if namesakes else source.name
            self.outliers[mixing.dataset] = OutlierChoice(source, name, self.dataset)
        (choice := self.outliers[mixing.dataset]).parts_for(list(itertools.chain(*lengths)))
        for known in set(lengths.values()):
            refuse_one_kind(mixing, known, self.grid.limit, self.grid.seeds)
        named = scenario.model_copy(update={"outliers": mixing.model_copy(update={"dataset": choice.name})})
        return Resolved(named, {parts: known + mixing.count(known) for parts, known in lengths.items()}, choice)

    def _groups(self, scenario: Scenario) -> list[tuple[Part, ...]]:
        """The parts of each of the scenario's streams."""
        if not scenario.spans_parts:
            return [(part,) for part in itertools.chain(*self.parts)]
        if len(set(chosen := self.parts[0])) < len(chosen):
            if not scenario.parts_in_turn:
                raise InputError("`corruptions` names a part twice, which would double its share of the mix.")
            if scenario.repeats_parts:
                raise InputError("`corruptions` names a part twice. This scenario comes back to each by itself.")
        if not scenario.spans_severities:
            return self.parts
        for part in chosen:
            if missing := set(SEVERITIES) - {own.severity for own in self.dataset.parts if own.name == part.name}:
                lack = "has none" if part.severity is None else f"lacks {', '.join(map(str, sorted(missing)))}"
                raise InputError(f"it needs all five severities, and {part.name} in {self.dataset.name} {lack}.")
        return [tuple(self.dataset.part(part.name, severity) for part in chosen for severity in SEVERITIES)]
