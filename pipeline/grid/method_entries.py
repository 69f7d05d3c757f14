"""Resolving a grid's method for one model and scenario: its settings, and the clean data that it wants."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from torch import nn

import deyo
from deyo.batchnorm import batch_norms
from deyo.catalogue import BUILT_IN
from deyo.optimizer import built_schema
from deyo.settings import Schema, paper_settings
from deyo.settings_in_ids import added_settings
from deyo.workloads import workload_of
from pipeline.data.dataset import Dataset
from pipeline.digests import fingerprint
from pipeline.errors import InputError, unknown
from pipeline.grid.benchmarks import benchmark_of
from pipeline.grid.clean_images import CleanChoice
from pipeline.grid.inputs import Inputs
from pipeline.grid.network_checks import depends_on_more_than_the_image, learning, surprises
from pipeline.grid.schema import MethodEntry
from pipeline.models.method import arguments, construct, method_class, uncommon_norms
from pipeline.plan.plan import Label
from pipeline.plan.scenarios import Scenario
from pipeline.plan.stream import Method, Model
from pipeline.plugins.loading import loaded, with_local_files


@dataclass
class MethodResolver:
    model: Model
    network: nn.Module
    dataset: Dataset
    clean: CleanChoice
    inputs: Inputs
    labels: dict[str, Label]
    learning: dict[str, dict[str, None]] = field(default_factory=dict)  # What learns, and under which methods.
    _built: dict[str, tuple[Schema, dict[str, Any]]] = field(default_factory=dict)

    def resolve(self, entry: MethodEntry, scenario: Scenario) -> Method:
        named, fetch = self.inputs.configured(entry.name, entry.label, entry.settings), self.inputs.__getitem__
        if named.plugin is None and named.name not in BUILT_IN:
            raise InputError(f'{unknown("method", entry.name, BUILT_IN)} Your own is written "file.py:Class".')
        situation: Any = {"batch_size": scenario.batch_size, "scenario": scenario.name, "dataset": self.dataset.kind}
        situation["dataset_name"] = self._benchmark
        with method_class(named, fetch) as kind:
            settings = paper_settings(kind, self.network, entry.settings, **situation)
            paper = settings if named.plugin else paper_settings(kind, self.network, {}, **situation)
            added = {name: settings[name] for name in added_settings(kind)}
            for name in added.keys() & entry.settings.keys():
                others = {key: value for key, value in entry.settings.items() if key != name}
                added[name] = paper_settings(kind, self.network, others, **situation)[name]
            workload = workload_of(kind)
            declared: dict[str, Any] = dict(
                self.inputs.configured(entry.name, entry.label, settings),  # A default may name a file too.
                revision=kind.revision,
                departures=tuple(f"{key}={value}" for key, value in settings.items() if value != paper[key]),
                uses_order=kind.uses_order,
                uses_seed=kind.uses_seed,
                passes=workload.passes * Schema(kind).shared_values(settings).steps,
                trial=dict(workload.trial),
                chosen_by=entry.chosen_by,
            )
            label = self.labels[entry.label].name  # Without its swept values, so that a sweep is named once.
            given = arguments(kind, settings, entry.settings)
            if (key := fingerprint([entry.name, given, scenario.batch_size])) not in self._built:
                local = with_local_files(Method(**declared, settings=settings), given, fetch)
                method = construct(kind, self.network, self.model, local, scenario.batch_size, seed=0)
                self.learning.setdefault(learning(method), {})[label] = None
                facts: dict[str, Any] = {
                    "calibrated": method.calibrated,
                    "rows": int(workload.rows(method)),
                    "learns": bool(method.learning),
                    "uncommon_norms": uncommon_norms(method, self.network),
                    "prompt": _prompt_of(method),
                    "clean": self.clean.studied_by(method) if method.clean_samples else None,
                }
                self._built[key] = built_schema(method), facts
        schema, facts = self._built[key]
        for words in surprises(schema, self.network, entry.settings):
            self.learning.setdefault(words, {})[label] = None
        for name in settings.keys() - schema.names:  # It has turned out to make its own optimizer.
            del settings[name], added[name]
        # MEMO, which draws views for each image, also predicts each alone. A plug-in need not.
        shares_batches = not kind.uses_order and bool(named.plugin or not kind.uses_seed)
        if own_batches := shares_batches and self._depends_on_more_than_the_image:
            words = "each stream has its own pass, since the network's output depends on its batch or on chance"
            self.learning.setdefault(words, {})[label] = None
        return Method(**declared, **facts, settings=settings, added=added, own_batches=own_batches)

    @cached_property
    def _benchmark(self) -> str:
        return benchmark_of(self.dataset)

    @cached_property
    def _depends_on_more_than_the_image(self) -> bool:
        if any(layer.running_mean is None for layer in batch_norms(self.network)):
            return True
        if not self.model.plugin:  # A library's network has no other way to, and may lack its weights yet.
            return False
        with loaded(self.model.plugin, self.inputs.__getitem__):
            return depends_on_more_than_the_image(self.network, self.model.preprocessing.shape)


def _prompt_of(method: deyo.Method) -> str | None:
    return next((part.prompt for part in method.modules() if isinstance(part, deyo.ClassTexts)), None)
