"""Resolving a grid's method for one model and scenario: its settings, and the clean data that it wants."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import nn

from deyo.catalogue import BUILT_IN
from deyo.defaults import paper_settings
from deyo.workloads import workload_of
from pipeline.data.dataset import Dataset
from pipeline.data.manifest import Part
from pipeline.digests import fingerprint
from pipeline.errors import InputError, unknown
from pipeline.grid.briefing import learning
from pipeline.grid.inputs import Inputs
from pipeline.grid.model_entries import own_preprocessing
from pipeline.grid.schema import MethodEntry, ModelEntry
from pipeline.models.adapting import adapt, method_class
from pipeline.plan.images import clean_labels, index_of
from pipeline.plan.scenarios import Scenario
from pipeline.plan.stream import Clean, Method, Model


@dataclass
class MethodResolver:
    entry: ModelEntry
    model: Model
    network: nn.Module
    dataset: Dataset
    clean_dataset: Dataset | None
    test_parts: list[Part]
    inputs: Inputs
    learning: dict[str, dict[str, None]] = field(default_factory=dict)  # What learns, and under which methods.
    _tried: dict[str, tuple[dict[str, Any], int]] = field(default_factory=dict)

    def resolve(self, entry: MethodEntry, scenario: Scenario) -> Method:
        named, fetch = self.inputs.configured(entry.name, entry.label, entry.settings), self.inputs.__getitem__
        if named.plugin is None and named.name not in BUILT_IN:
            raise InputError(f'{unknown("method", entry.name, BUILT_IN)} Your own is written "file.py:Class".')
        with method_class(named, fetch) as kind:

            def filled_in(given: dict[str, Any]) -> dict[str, Any]:
                size, data = scenario.batch_size, self.dataset.kind
                return paper_settings(kind, self.network, given, batch_size=size, scenario=scenario.name, dataset=data)

            settings = filled_in(entry.settings)
            named = self.inputs.configured(entry.name, entry.label, settings)  # A default may name a file too.
            paper = settings if named.plugin else filled_in({})
            method = Method(
                **dict(named),
                revision=kind.revision,
                settings=settings,
                departures=tuple(f"{key}={value}" for key, value in settings.items() if value != paper[key]),
                uses_order=kind.uses_order,
                uses_seed=kind.uses_seed,
                passes=(workload := workload_of(kind)).passes,
                trial=dict(workload.trial),
            )
            if (key := fingerprint([entry.name, settings, scenario.batch_size])) not in self._tried:
                adapted = adapt(kind, self.network, self.model, method, scenario, 0, fetch)
                # A sweep over `lr` is named once, and so is one over `layers` for each different outcome.
                self.learning.setdefault(learning(adapted), {})[entry.label.partition(" (")[0]] = None
                rows, learns = int(workload.rows(adapted)), bool(adapted.learning)
                found = {"calibrated": adapted.calibrated, "rows": rows, "learns": learns}
                self._tried[key] = found, adapted.clean_samples
        found, samples = self._tried[key]
        clean = self._clean(method, samples) if samples else None
        return method.model_copy(update=found | {"clean": clean})

    def _clean(self, method: Method, samples: int) -> Clean:
        source = self.clean_dataset or self.dataset
        training = source.training_part()
        fewer = ", lower `fisher_samples`, or set `fisher_weight: 0`" if "fisher_samples" in method.settings else ""
        ways_out = f"Name a packed dataset with enough of them as `clean_dataset`{fewer}."
        if training is None and self.clean_dataset is None:
            raise InputError(f"it needs {samples:,} clean images, and the grid has 0. {ways_out}")
        parts = [training] if training else [source.part(name, 5) for name in source.default_parts()]
        if (found := int((clean_labels(self.dataset, source, parts) >= 0).sum())) < samples:
            shortage = f"it needs {samples:,} clean images, and {source.name} has {found:,} of the test set's classes"
            raise InputError(f"{shortage}. {ways_out}")
        if self.clean_dataset:
            self._refuse_test_images(source, parts)
        preprocessing = self.model.preprocessing
        if (
            self.dataset.kind == "imagenet-c"
        ):  # Its images were resized before they were corrupted. Clean ones were not.
            same = {"input_size": preprocessing.input_size, "mean": preprocessing.mean, "std": preprocessing.std}
            own = own_preprocessing(self.model, self.network, self.dataset)
            preprocessing = source.preprocessing(own, self.entry.preprocessing | same)
        return Clean(samples=samples, parts=tuple(parts), preprocessing=preprocessing)

    def _refuse_test_images(self, source: Dataset, parts: list[Part]) -> None:
        clean = set(np.concatenate([index_of(source.location, part).checksums for part in parts]).tolist())
        for part in self.test_parts:
            if common := len(clean.intersection(index_of(self.dataset.location, part).checksums.tolist())):
                raise InputError(
                    f"`clean_dataset` holds {common:,} of the test images in {part.name}. "
                    "A method must not see those before its stream."
                )
