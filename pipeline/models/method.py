"""From a planned method to a `deyo.Method` around a network."""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn

import deyo
from deyo.catalogue import BUILT_IN
from deyo.norms import COMMON_NORMS, adaptable_norms, scales_of
from deyo.settings import Schema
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
    """The method as it was planned. It is refused if this release would give other results under the stream's id."""
    if kind.revision != method.revision:
        raise InputError(
            f"{method.name} was planned at revision {method.revision}, and this release has {kind.revision}. "
            "Run the grid again."
        )
    settings = with_local_files(method, arguments(kind, method.settings, method.identifying), fetch)
    adapted = construct(kind, network, model, settings, scenario.batch_size, seed)
    if uncommon_norms(adapted, network) != method.uncommon_norms:
        raise InputError(
            f"{method.name} was planned to adapt other normalisation layers of {model.label} than this release does. "
            "Run the grid again."
        )
    return adapted


def arguments(kind: type[deyo.Method], settings: dict[str, Any], chosen: Container[str]) -> dict[str, Any]:
    """The settings without the shared ones that nobody has chosen, which a method with its own optimizer refuses."""
    shared = Schema(kind).shared
    return {name: value for name, value in settings.items() if name in chosen or name not in shared}


def construct(
    kind: type[deyo.Method], network: nn.Module, model: Model, settings: dict[str, Any], batch_size: int, seed: int
) -> deyo.Method:
    fed = model.preprocessing
    images: dict[str, Any] = {"mean": fed.mean, "std": fed.std, "image_hw": fed.shape}
    return kind(network, seed=seed, batch_size=batch_size, **(images | settings))


def uncommon_norms(method: deyo.Method, source: nn.Module) -> int:
    """How many layers adapt that are frozen, or are not PyTorch's BatchNorm, GroupNorm or LayerNorm."""
    has_layers = hasattr(method.settings, "layers")
    found = {
        layer
        for layer in deyo.batch_norms(method.model)
        if not isinstance(layer, COMMON_NORMS) and (has_layers or layer.training or getattr(layer, "deyo_prior", 0))
    }
    layers = dict(method.model.named_modules())
    for name, original in adaptable_norms(source).items() if has_layers else ():
        is_common = isinstance(original, COMMON_NORMS) and original._buffers.keys().isdisjoint(scales_of(original))
        if not is_common and name in layers and any(p.requires_grad for p in layers[name].parameters(recurse=False)):
            found.add(layers[name])
    return len(found)
