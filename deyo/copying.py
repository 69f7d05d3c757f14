"""Copy a model."""

import copy

from torch import Tensor, nn


def copy_of(model: nn.Module) -> nn.Module:
    """A frozen copy in evaluation mode, also of a model that keeps a computed tensor, as `weight_norm` does."""
    computed = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in [*vars(module).values(), *module.buffers(recurse=False)]
        if isinstance(value, Tensor) and not value.is_leaf
    }
    copied = copy.deepcopy(model, computed)
    copied.eval()  # A model's own `train` need not return the model.
    copied.requires_grad_(False)
    return copied
