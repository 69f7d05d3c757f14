"""Find a model's normalisation layers, also those that are frozen or written by hand."""

import re
from contextlib import suppress

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase

from deyo.batchnorm import is_batch_norm
from deyo.network import copy_of

_CLASS = re.compile(r"Norm(?!al)|GRN$|^(Frozen)?(BN|LN|GN)(\dd)?$")
_ATTRIBUTE = re.compile(r"(^|_)(norm|bn|ln|gn)(\d*$|_)")
_STATISTIC = re.compile(r"mean|var|std|eps|^mu$|^sigma$")
_MEAN, _SPREAD = re.compile(r"mean|avg|(^|_)mu$"), re.compile(r"var|std|sigma")
_RUNNING = re.compile(r"run|moving|ema|pop")
COMMON_NORMS = _BatchNorm | nn.GroupNorm | nn.LayerNorm


def adaptable_norms(model: nn.Module) -> dict[str, nn.Module]:
    """The normalisation layers that have a scale or a shift, by name."""
    return {name: module for name, module in model.named_modules() if scales_of(module) and _is_norm(name, module)}


def scales_of(layer: nn.Module) -> list[str]:
    """The names of a layer's own scales and shifts. A frozen layer keeps them as buffers."""
    buffers = [name for name in ("weight", "bias", "gamma", "beta") if layer._buffers.get(name) is not None]
    names = [name for name, _ in layer.named_parameters(recurse=False)]
    return [name for name in names if isinstance(layer, COMMON_NORMS) or not _STATISTIC.search(name)] + buffers


def has_one_value_a_channel(layer: nn.Module) -> bool:
    return all(tensor.squeeze().ndim <= 1 for tensor in [*layer.parameters(), *layer.buffers()])


def refuse_unknown_batch_norms(model: nn.Module) -> None:
    """A BatchNorm that is not known as one would keep its source statistics in a method that adapts them."""
    for name, layer in model.named_modules() if getattr(model, "deyo_adapts_statistics", False) else ():
        if isinstance(layer, _NormBase) or is_batch_norm(layer):
            continue
        tensors = vars(layer) | layer._parameters | layer._buffers
        names = [key for key, value in tensors.items() if isinstance(value, Tensor)]
        mean, spread = (next(filter(pattern.search, names), None) for pattern in (_MEAN, _SPREAD))
        # A layer that normalises the input has a mean and a std too, but no scale.
        if mean and spread and (_RUNNING.search(mean) or (scales_of(layer) and _is_norm(name, layer))):
            raise ValueError(
                f"The layer {name!r} keeps statistics in `{mean}` and `{spread}`, which this method cannot replace by "
                "the batch's. Use nn.BatchNorm2d, or make them buffers of shape [channels] that are called "
                "`running_mean` and `running_var`."
            )


def _is_norm(name: str, layer: nn.Module) -> bool:
    if isinstance(layer, COMMON_NORMS | _NormBase | nn.RMSNorm) or is_batch_norm(layer):
        return True
    if not has_one_value_a_channel(layer) or type(layer).__module__.startswith("torch.nn."):
        return False
    named = any(_CLASS.search(cls.__name__) for cls in type(layer).__mro__)
    return named or bool(_ATTRIBUTE.search(name.rpartition(".")[2])) or _ignores_scale(layer)


@torch.no_grad()
def _ignores_scale(layer: nn.Module) -> bool:
    """Whether the layer gives the same for an input and a multiple of it, as a normalisation does by any name."""
    layer = copy_of(layer)
    if any(parameter.is_meta for parameter in layer.parameters()):
        layer.to_empty(device="cpu")
    layer.to("cpu", torch.float32)
    tensors: list[Tensor] = [getattr(layer, name).fill_(1) for name in scales_of(layer)]  # So no weight decides.
    channels = max(map(Tensor.numel, tensors))
    for shape in ((2, 3, channels), (2, channels, 4, 4), (2, channels)):
        x = torch.arange(torch.Size(shape).numel(), dtype=torch.float32, device="cpu").sin().view(shape)
        with suppress(Exception), torch.random.fork_rng(devices=[]):  # It takes another shape, or more arguments.
            small, large = layer(3 * x), layer(300 * x)
            if small.shape == x.shape and small.std() > 0.1 and torch.allclose(small, large, atol=0.01):
                return True
    return False
