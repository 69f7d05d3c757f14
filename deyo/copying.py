"""Copy a model."""

import copy

from torch import Tensor, nn


def copy_of(model: nn.Module) -> nn.Module:
    """A deep copy, also of a model that keeps a computed tensor, as `weight_norm`, `spectral_norm` and pruning do."""
    computed = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in [*vars(module).values(), *module.buffers(recurse=False)]
        if isinstance(value, Tensor) and not value.is_leaf
    }
    return copy.deepcopy(model, computed)
