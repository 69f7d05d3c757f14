"""Look for properties of a model that would give a wrong number without an error."""

import re
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from deyo.layers import adaptable_norms
from deyo.seeding import seeded

if TYPE_CHECKING:
    from deyo.method import Method

_NORM_CLASS = re.compile(r"Norm(?!al)|^(Frozen)?(BN|LN|GN)(\dd)?$")
_NORM_ATTRIBUTE = re.compile(r"(^|_)(norm|bn|ln|gn)(\d*$|_)")


def left_out_norms(method: "Method") -> dict[str, str]:
    """The layers that look like normalisation, but that the setting `layers` cannot choose and that do not learn.

    Returns each layer's name in the model, with the name of its class.
    """
    if not hasattr(method.settings, "layers"):
        return {}
    adaptable = adaptable_norms(method.model)
    return {
        name: type(module).__name__
        for name, module in method.model.named_modules()
        if name not in adaptable and _is_norm(name, module) and not any(p.requires_grad for p in module.parameters())
    }


def _is_norm(name: str, module: nn.Module) -> bool:
    tensors = [*module.parameters(), *module.buffers()]
    # A block such as Conv2dNormActivation has more than one value for each channel.
    if any(tensor.squeeze().ndim > 1 for tensor in tensors) or any(map(_is_norm_class, module.children())):
        return False
    return _is_norm_class(module) or bool(tensors and _NORM_ATTRIBUTE.search(name.rpartition(".")[2]))


def _is_norm_class(module: nn.Module) -> bool:
    return any(_NORM_CLASS.search(cls.__name__) for cls in type(module).__mro__)


def are_probabilities(outputs: Tensor) -> bool:
    """Whether every row of a model's outputs [B, C] is non-negative and sums to one. Log-probabilities are logits."""
    outputs = outputs.detach().float()
    return bool((outputs >= 0).all() and torch.allclose(outputs.sum(1), outputs.new_ones(()), atol=0.01))


@torch.no_grad()
def depends_on_more_than_the_image(model: nn.Module, side: int) -> bool:
    """Whether an image's logits change with the rest of its batch or by chance, in a model on the CPU.

    BatchNorm without running statistics does that even in evaluation mode, and so does dropout that is always on.
    """
    with seeded("neighbours"):
        image, other = torch.randn(2, 3, side, side)
        try:
            first, second = (model(torch.stack([image, beside]))[0] for beside in (other, 3 * other + 2))
        except Exception:  # A network that takes one image at a time has no neighbours.
            return False
    return bool((first - second).abs().max() > 0.01 * first.abs().max())
