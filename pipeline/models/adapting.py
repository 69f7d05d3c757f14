"""From a planned method to a `deyo.Method` around a network."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn

import deyo
from deyo.catalogue import BUILT_IN
from pipeline.errors import InputError
from pipeline.plan.scenarios import Scenario
from pipeline.plan.stream import Configured, Fetch, Method, Model
from pipeline.plugins.loading import loaded, with_local_files


@contextmanager
def method_class(method: Configured, fetch: Fetch) -> Iterator[type[deyo.Method]]:
    if method.plugin is None:
        yield BUILT_IN[method.name]
        return
    with loaded(method.plugin, fetch) as kind:
        if not (isinstance(kind, type) and issubclass(kind, deyo.Method)):
            raise InputError(f"{method.name} is not a subclass of deyo.Method.")
        yield kind


def adapt(
    kind: type[deyo.Method],
    network: nn.Module,
    model: Model,
    method: Method,
    scenario: Scenario,
    seed: int,
    fetch: Fetch,
) -> deyo.Method:
    if kind.revision != method.revision:
        raise InputError(
            f"{method.name} was planned at revision {method.revision}, and this release has {kind.revision}. "
            "Run the grid again."
        )
    settings = with_local_files(method, method.settings, fetch)
    fed = model.preprocessing
    images: dict[str, Any] = {"mean": fed.mean, "std": fed.std, "image_hw": (fed.input_size, fed.input_size)}
    return kind(network, seed=seed, batch_size=scenario.batch_size, **(images | settings))
