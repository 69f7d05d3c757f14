"""Moving averages of weights."""

from collections.abc import Iterable

import torch
from torch import Tensor


@torch.no_grad()
def pull(tensors: Iterable[Tensor], targets: Iterable[Tensor], momentum: float) -> None:
    """Set each tensor to momentum · itself + (1 − momentum) · its target, in place."""
    for tensor, target in zip(tensors, targets, strict=True):
        tensor.lerp_(target, 1 - momentum)
