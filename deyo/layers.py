"""Choose the normalisation layers that learn."""

from fnmatch import fnmatchcase
from typing import Literal

from torch import nn

from deyo.architectures import upper_layers
from deyo.norms import adaptable_norms, has_one_value_a_channel, scales_of

Layers = Literal["lower", "all"] | tuple[str, ...]


def let_learn(model: nn.Module, layers: Layers) -> None:
    """Make the scales and shifts of the chosen layers parameters that require a gradient."""
    for layer in _chosen(model, layers):
        for name in scales_of(layer):
            if name in layer._buffers:
                setattr(layer, name, nn.Parameter(getattr(layer, name)))
            getattr(layer, name).requires_grad_(True)


def _chosen(model: nn.Module, layers: Layers) -> set[nn.Module]:
    norms = adaptable_norms(model)
    if not norms and isinstance(layers, str):
        raise ValueError(
            f"{type(model).__name__} has nothing to adapt: no normalisation layer with a scale or shift. Name the "
            "layers in `layers`, use another model, or a method that needs none, such as source, memo or lame."
        )
    if layers == "all":
        chosen = set(norms.values())
    elif layers == "lower":
        chosen = _lower(model, norms)
    else:
        chosen = {module for pattern in layers for module in _matching(pattern, model, norms)}
    if not chosen:
        raise ValueError(f"layers: {layers} leaves nothing to adapt. {_way_out(norms)}")
    return chosen


def _matching(pattern: str, model: nn.Module, norms: dict[str, nn.Module]) -> list[nn.Module]:
    """The norm layers in what matches. If there are none, the layers that match and could be norms."""
    found = [
        module for name, module in norms.items() if fnmatchcase(name, pattern) or fnmatchcase(name, pattern + ".*")
    ] or [
        module
        for name, module in model.named_modules()
        if fnmatchcase(name, pattern) and scales_of(module) and has_one_value_a_channel(module)
    ]
    if not found:
        raise ValueError(f"layers: {pattern!r} matches no normalisation layer of the model. {_way_out(norms)}")
    return found


def _lower(model: nn.Module, norms: dict[str, nn.Module]) -> set[nn.Module]:
    if not (top := top_of(model)):
        raise ValueError(
            f"layers: lower is defined for the ResNets and ViTs of timm, torchvision, transformers and open_clip, and "
            f"{type(model).__name__} is neither. {_way_out(norms)}"
        )
    return set(norms.values()) - {module for part in top for module in part.modules()}


def top_of(model: nn.Module) -> list[nn.Module]:
    """The parts that `lower` leaves out, or none where it is not defined."""
    # The backbone may sit inside a wrapper, as long as the wrapper has no normalisation layers of its own.
    for part in model.modules():
        if (top := upper_layers(part)) and (part is model or {*part.modules()} >= {*adaptable_norms(model).values()}):
            return top
    return []


def _way_out(norms: dict[str, nn.Module]) -> str:
    if not (names := list(norms)):
        return "It has none."
    shown = ", ".join(names if len(names) <= 6 else [*names[:3], "...", *names[-2:]])
    return f"Set layers to all, or to a list of name patterns such as [{names[0]!r}]. The layers are {shown}."
