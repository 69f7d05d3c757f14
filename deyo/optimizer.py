"""The optimizer that the shared settings describe."""

from collections.abc import Iterable
from typing import Any, Protocol

import torch

from deyo.settings import OF_THE_OPTIMIZER, HasSettings, Schema, Shared


class Learner(HasSettings, Protocol):
    settings: Any  # Each method has a class of its own for them.
    _deyo_shared: Shared
    _deyo_own_optimizer: bool

    @property
    def learning(self) -> list[torch.nn.Parameter]: ...


def optimizer_for(
    method: Learner, groups: Iterable[dict[str, Any]] | None = None, *, nesterov: bool = False
) -> torch.optim.Optimizer:
    """The optimizer that a method's settings ask for, over `method.learning` or PyTorch's parameter `groups`."""
    method._deyo_own_optimizer = False
    shared, parameters = method._deyo_shared, method.learning if groups is None else groups
    common: dict[str, Any] = {"lr": method.settings.lr, "weight_decay": shared.weight_decay, "foreach": True}
    if shared.optimizer == "sgd":
        return torch.optim.SGD(
            parameters, momentum=shared.momentum, nesterov=nesterov and shared.momentum > 0, **common
        )
    adam = torch.optim.Adam if shared.optimizer == "adam" else torch.optim.AdamW
    return adam(parameters, betas=(shared.momentum, 0.999), **common)


def built_schema(method: Learner) -> Schema:
    """The settings of a built method. It lacks the optimizer's unless `make_optimizer` has called `optimizer_for`."""
    return Schema(type(method), own_optimizer=method._deyo_own_optimizer)


def refuse_optimizer_from_setup(method: Learner) -> None:
    """One that `setup` has made for all that learns would ignore the optimizer's settings, so they must not change."""
    usual = Schema(type(method)).shared_values({})
    changed = [key for key in OF_THE_OPTIMIZER if getattr(method._deyo_shared, key) != getattr(usual, key)]
    for name, value in vars(method).items():
        if changed and isinstance(value, torch.optim.Optimizer):
            stepped = {parameter for group in value.param_groups for parameter in group["params"]}
            if stepped.issuperset(method.learning):
                raise ValueError(
                    f"{type(method).__name__} makes its own optimizer, self.{name}, so `{changed[0]}` would do "
                    "nothing. Leave that setting out, or step with self.update() or self.optimizer."
                )
