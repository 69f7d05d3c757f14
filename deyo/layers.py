"""Choose the normalisation layers that learn."""

from fnmatch import fnmatchcase
from typing import Literal

import timm.models
import torchvision.models
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

Layers = Literal["lower", "all"] | tuple[str, ...]


def batch_norms(model: nn.Module) -> list[_BatchNorm]:
    return [module for module in model.modules() if isinstance(module, _BatchNorm)]


def adaptable_norms(model: nn.Module) -> dict[str, nn.Module]:
    """The BatchNorm, GroupNorm and LayerNorm layers that have a scale, by name."""
    return {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, _BatchNorm | nn.GroupNorm | nn.LayerNorm) and module.weight is not None
    }


def norm_parameters(model: nn.Module, layers: Layers) -> list[nn.Parameter]:
    """Return the scales and shifts of the chosen layers."""
    norms = adaptable_norms(model)
    if not norms:
        raise ValueError(
            f"{type(model).__name__} has nothing to adapt: no BatchNorm, GroupNorm or LayerNorm layer with a scale "
            "and shift. Use another model, or a method that needs none, such as source, memo or lame."
        )
    if layers == "all":
        chosen = set(norms.values())
    elif layers == "lower":
        chosen = _lower(model, norms)
    else:
        chosen = {module for pattern in layers for module in _matching(pattern, norms)}
    if not chosen:
        raise ValueError(f"layers: {layers} leaves nothing to adapt. {_way_out(norms)}")
    return [parameter for module in norms.values() if module in chosen for parameter in module.parameters(False)]


def _matching(pattern: str, norms: dict[str, nn.Module]) -> list[nn.Module]:
    found = [
        module for name, module in norms.items() if fnmatchcase(name, pattern) or fnmatchcase(name, pattern + ".*")
    ]
    if not found:
        raise ValueError(f"layers: {pattern!r} matches no normalisation layer of the model. {_way_out(norms)}")
    return found


def _lower(model: nn.Module, norms: dict[str, nn.Module]) -> set[nn.Module]:
    if not (top := top_of(model)):
        raise ValueError(
            f"layers: lower is defined for the ResNets and ViTs of timm and torchvision, and {type(model).__name__} is "
            f"neither. {_way_out(norms)}"
        )
    return set(norms.values()) - {module for part in top for module in part.modules()}


def top_of(model: nn.Module) -> list[nn.Module]:
    """The parts that `lower` leaves out, or none where it is not defined."""
    norms = set(adaptable_norms(model).values())
    # The backbone may sit inside a wrapper, as long as the wrapper has no normalisation layers of its own.
    return next((top for part in model.modules() if (top := _top(part)) and set(part.modules()) >= norms), [])


def _top(model: nn.Module) -> list[nn.Module]:
    """A ResNet's last stage, or a ViT's last quarter of blocks and what follows them."""
    if isinstance(model, timm.models.ResNet | torchvision.models.ResNet):
        return [model.get_submodule("layer4")]
    if isinstance(model, timm.models.VisionTransformer):
        blocks, final = list(model.blocks), [model.norm, model.fc_norm, model.attn_pool]
    elif isinstance(model, torchvision.models.VisionTransformer):
        blocks, final = list(model.encoder.layers), [model.encoder.ln]
    else:
        return []
    return blocks[len(blocks) * 3 // 4 :] + [module for module in final if module is not None]


def _way_out(norms: dict[str, nn.Module]) -> str:
    names = list(norms)
    shown = ", ".join(names if len(names) <= 6 else [*names[:3], "...", *names[-2:]])
    return f"Set layers to all, or to a list of name patterns such as [{names[0]!r}]. The layers are {shown}."
