"""Expanding a grid into its streams."""

import itertools
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from pipeline.data.dataset import Dataset
from pipeline.data.manifest import Part
from pipeline.digests import fingerprint
from pipeline.errors import InputError, several, unknown
from pipeline.grid.class_names import class_names_of
from pipeline.grid.clean_images import CleanChoice, CleanDraws, studied_parts
from pipeline.grid.inputs import Inputs, blaming
from pipeline.grid.kept_files import Held
from pipeline.grid.method_entries import MethodResolver
from pipeline.grid.model_entries import resolve_model
from pipeline.grid.probes import ProbeChoice
from pipeline.grid.scenario_entries import ScenarioResolver
from pipeline.grid.schema import Grid, MethodEntry
from pipeline.grid.sweeps import labels_of
from pipeline.models.threads import using_threads
from pipeline.packing.sources import normalised
from pipeline.packing.text_files import decode_text
from pipeline.plan.plan import Data, Execution, Label, Plan
from pipeline.plan.selection import axis_named
from pipeline.plan.shared_work import Computations, cost_of
from pipeline.plan.stream import Stream

MAX_STREAMS = 100_000


class Planner:
    def __init__(self, grid: Grid, notify: Callable[[str], None], held: Held) -> None:
        self.grid, self.notify, self.inputs = grid, notify, Inputs(held)
        for axis, entries in (("models", grid.models), ("methods", grid.methods)):
            for entry in entries:
                with blaming(f"{axis}.{entry.label}"):
                    self.inputs.take_in(entry.name)
        with blaming("dataset"):
            self.dataset = labelled(grid.dataset)
        with blaming("clean_dataset"):
            self.clean_dataset = labelled(grid.clean_dataset) if grid.clean_dataset else None
        self.briefing: list[str] = []
        self.notices = self.dataset.notices
        with blaming("corruptions"):
            self.parts = self._parts()
        with blaming("subset"):
            self.subset = self._subset()
        with blaming("probe_dataset"):
            self.probe = self._probe()
        self.scenarios = ScenarioResolver(grid, self.dataset, self.parts, self.subset, self.inputs, notify)

    @using_threads(1)
    def plan(self, written: dict[str, Any]) -> Plan:
        grid = self.grid
        count = len(grid.models) * len(grid.methods) * len(grid.scenarios) * len(grid.seeds) * sum(map(len, self.parts))
        if count > MAX_STREAMS:
            raise InputError(f"the axes multiply to {count:,} streams; the limit is {MAX_STREAMS:,}. Split the grid.")
        computations = Computations(self.dataset.location, self.inputs)
        streams: dict[str, Stream] = {}
        aliases, places = [], {}
        for stream in self._streams(labels := labels_of(written)):
            shown = stream.id, stream.scenario.outliers  # Their `score` changes the figures, though not the id.
            if (place := tuple(stream.axes.values())) not in places:
                places[place] = shown
                if stream.id in streams:
                    aliases.append(stream)
                else:
                    streams[stream.id] = computations.planned(stream)
            elif places[place] != shown:
                raise InputError(f"two different entries would both be {stream.title}. Give one of them a `label`.")
        if not streams:
            raise InputError("methods: their `only` conditions leave no stream to run.")
        running = {stream.method.label for stream in (*streams.values(), *aliases)}
        if idle := dict.fromkeys(entry.label for entry in grid.methods if entry.label not in running):
            self.notify(f"Left out, since their `only` matches no stream of this grid: {several(idle)}.")
        return Plan(
            name=grid.name,
            grid=written,
            data=_data(self.dataset),
            clean_data=_data(self.clean_dataset) if self.clean_dataset else None,
            probe_data=_data(self.probe.source) if self.probe else None,
            outlier_data={choice.name: _data(choice.source) for choice in self.scenarios.outliers.values()},
            execution=Execution(**{key: getattr(grid, key) for key in Execution.model_fields}),
            labels=labels,
            briefing=(*(notice.warning for notice in self.notices), *self.briefing),
            notices=tuple(self.notices),
            streams=list(streams.values()),
            aliases=aliases,
            computations=list(computations.values()),
        )

    def _streams(self, labels: dict[str, dict[str, Label]]) -> Iterator[Stream]:
        grid, dataset = self.grid, self.dataset
        test_parts = list(itertools.chain(*self.parts))
        runs = [self.scenarios.resolve(entry) for entry in grid.scenarios]
        self.notices += self.scenarios.notices
        filters = [self._filter(entry) for entry in grid.methods]
        class_names = cache(lambda: class_names_of(dataset, grid.class_names, self.inputs))
        draws = CleanDraws(dataset, self.clean_dataset or dataset, self.probe, self.inputs)
        others = [(self.probe.source, self.probe.parts)] if self.probe else []
        with blaming("clean_dataset"):
            others += [(self.clean_dataset, studied_parts(self.clean_dataset))] if self.clean_dataset else []
        mixed_in = [(choice.source, choice.chosen) for choice in self.scenarios.outliers.values()]
        for model_entry in grid.models:
            with blaming(f"models.{model_entry.label}", Exception):  # timm refuses bad `kwargs` in many ways.
                model, network, lines, feeding = resolve_model(
                    model_entry, dataset, test_parts, others, mixed_in, class_names, self.inputs
                )
            kept_logits = None if (kept := model.kept_logits(dataset)) is None else fingerprint(kept)
            clean = CleanChoice(dataset, self.clean_dataset, feeding.of_clean_images)
            feeding_of_outliers = cache(feeding.of_outliers)
            resolver = MethodResolver(model, network, dataset, clean, self.inputs, labels["method"])
            chosen = self.probe
            probe = clean.images(chosen.source, chosen.parts, chosen.samples) if chosen else None
            for (scenario, lengths, outliers), (entry, applies) in itertools.product(
                runs, zip(grid.methods, filters, strict=True)
            ):
                if not (
                    applies("model", model.name, model.label) and applies("scenario", scenario.name, scenario.label)
                ):
                    continue
                with blaming(f"methods.{entry.label} on {model.label}", ValueError, TypeError):
                    method = resolver.resolve(entry, scenario)
                for (parts, length), seed in itertools.product(lengths.items(), grid.seeds):
                    corruption = "all" if scenario.spans_parts else parts[0].name
                    severity = None if scenario.spans_severities else parts[0].severity
                    samples = min(length, grid.limit or length)
                    if applies("corruption", corruption) and applies("severity", severity) and applies("seed", seed):
                        pools = outliers.parts_for(parts) if outliers else ()
                        stream = Stream(
                            dataset=dataset.name,
                            model=model,
                            method=method,
                            scenario=scenario,
                            corruption=corruption,
                            severity=severity,
                            seed=seed,
                            parts=parts,
                            outlier_parts=pools,
                            outlier_preprocessing=feeding_of_outliers(outliers.source, pools) if outliers else None,
                            kept_logits=kept_logits,
                            subset=self.subset,
                            limit=samples if samples < length else None,
                            precision=grid.precision,
                            probe=probe,
                            samples=samples,
                            cost=cost_of(model, method, samples, scenario.stream_speed),
                        )
                        with blaming(f"methods.{entry.label}"):
                            stream = draws.settled(stream, outliers.source if outliers else None)
                        yield stream.identified()
            lines += [f"{', '.join(names)}: {words}" for words, names in resolver.learning.items()]
            self.briefing += [f"Model {model.label}", *(f"  {line}" for line in lines)]

    def _parts(self) -> list[tuple[Part, ...]]:
        """The chosen parts, for each severity."""
        names = part_names(self.dataset, self.grid.corruptions)
        chosen = [tuple(self.dataset.part(name, severity) for name in names) for severity in self.grid.severities]
        if training := next((part for part in chosen[0] if part.training), None):
            raise InputError(f"{training.name} is the training split, which is never a test stream.")
        return list(dict.fromkeys(chosen))

    def _probe(self) -> ProbeChoice | None:
        grid = self.grid
        if not grid.probe_dataset:
            if grid.probe_samples:
                raise InputError("missing. `probe_samples` needs a packed dataset of clean images to count.")
            return None
        source, test_parts = labelled(grid.probe_dataset), list(itertools.chain(*self.parts))
        probe = ProbeChoice(source, grid.probe_samples, self.dataset, test_parts)
        self.briefing += probe.lines
        self.notices += probe.notices
        return probe

    def _subset(self) -> int | str | None:
        if not isinstance(subset := self.grid.subset, str):
            return subset
        text = normalised(decode_text(self.inputs.read(subset), subset))
        if not (keys := sorted({line.strip() for line in text.splitlines()} - {""})):
            raise InputError(f"{subset} is empty. It should hold one key on each line.")
        return self.inputs.add("\n".join(keys).encode(), ".txt")

    def _filter(self, entry: MethodEntry) -> Callable[..., bool]:
        """Turn a method's `only` into a test such as `applies("model", name, label)`."""
        grid = self.grid
        known = {
            "model": [name for model in grid.models for name in (model.name, model.label)],
            "scenario": [name for scenario in grid.scenarios for name in (scenario.name, scenario.label)],
            "corruption": ["all", *(part.name for part in self.dataset.parts)],
            "severity": list("12345"),
            "seed": [str(seed) for seed in grid.seeds],
        }
        wanted = {}
        with blaming(f"methods.{entry.label}.only"):
            for key, values in entry.only.items():
                axis = axis_named(key, list(known))
                wanted[axis] = {str(value).lower() for value in (values if isinstance(values, list) else [values])}
                for value in wanted[axis] - (valid := {name.lower() for name in known[axis]}):
                    raise InputError(unknown(axis, value, sorted(valid)))

        def applies(axis: str, *names: object) -> bool:
            # A tuned entry is for one label. The same word may be the name of several scenarios or models.
            names = names[-1:] if entry.chosen_by else names
            return axis not in wanted or any(str(name).lower() in wanted[axis] for name in names)

        return applies


def labelled(location: str) -> Dataset:
    if not (dataset := Dataset.open(location)).is_labelled:
        raise InputError(
            f"{location} has no labels, so it can serve only as a scenario's `outliers`. "
            "To pack folders of classes, use `deyo pack image-folder`."
        )
    return dataset


def part_names(dataset: Dataset, written: list[str]) -> list[str]:
    """A grid's `corruptions` in the dataset's own spelling, with `all` expanded."""
    known = {part.name.lower(): part.name for part in dataset.parts}
    exact = set(known.values())
    names = []
    for name in written:
        everything = name.lower() == "all" and name not in exact
        names += dataset.default_parts() if everything else [name if name in exact else known.get(name.lower(), name)]
    return names


def _data(dataset: Dataset) -> Data:
    return Data(
        location=dataset.location,
        name=dataset.name,
        kind=dataset.kind,
        classes=len(dataset.classes),
        groups=tuple(dataset.groups),
        corrupted_with=dataset.manifest.corrupted_with,
    )
