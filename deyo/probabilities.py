"""Refuse a model or a step that returns probabilities in place of logits.

A whole softmax shows in its sums. A sigmoid, or some of a softmax's classes, only lie between 0 and 1, as true logits
may too. So there the values raise the suspicion, and how they were made decides.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from deyo import checks, passes
from deyo.network import copy_of

_SQUASHING = ("sigmoid", "hardsigmoid", "softmax")


@torch.compiler.disable  # type: ignore[untyped-decorator]
def refuse_from_model(model: nn.Module, images: Tensor, outputs: Tensor | None) -> None:
    """Given outputs [n, C] of a method's model. Where they are suspect, a copy runs on the images, uncounted."""
    checks.no_probabilities(outputs, "The model")
    if outputs is None or outputs.is_meta or not ((outputs >= 0) & (outputs <= 1)).all():
        return
    copied = copy_of(model, hooks=False)  # A method's hooks must not see the extra pass.
    with passes.watching(), torch.no_grad(), torch.compiler.set_stance("force_eager"), _Origins() as origins:
        outputs = copied(images.clone())
    if function := origins.of(outputs):
        raise _refusal("The model", function)


def refuse_from_step(outputs: Tensor, logits: Tensor | None, maker: str) -> None:
    """Given what a step returns [B, C], and the logits of its latest pass."""
    checks.no_probabilities(outputs, maker)
    if logits is not None and not outputs.is_meta and torch.equal(outputs, logits.sigmoid().to(outputs)):
        raise _refusal(maker, "sigmoid")


class _Origins(TorchDispatchMode):
    """Follows what a sigmoid or a softmax puts out through reshaping, choosing and averaging.

    A logarithm ends the trail. So does any operation with another tensor, as in a gate or a further layer.
    """

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.trail: dict[torch.UntypedStorage, str] = {}  # By storage, since a view may be changed in place.

    def of(self, tensor: Tensor) -> str | None:
        return self.trail.get(tensor.untyped_storage())

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, output = func.__name__.partition(".")[0].strip("_"), func(*args, **(kwargs or {}))
        inputs = [self.of(tensor) for tensor in _floats([args, kwargs]) if tensor.ndim]
        follows = inputs and all(inputs) and "log" not in name
        origin = name if name in _SQUASHING else inputs[0] if follows else None
        for tensor in _floats(output):
            if origin:
                self.trail[tensor.untyped_storage()] = origin
            else:
                self.trail.pop(tensor.untyped_storage(), None)
        return output


def _floats(values: Any) -> list[Tensor]:
    return [x for x in passes.tensors_in(values) if x.is_floating_point() and x.layout == torch.strided]


def _refusal(maker: str, function: str) -> ValueError:
    return ValueError(
        f"{maker} returns probabilities from a {function}, which would make entropy, NLL, ECE and every update wrong. "
        f"Return the logits from before the {function}."
    )
