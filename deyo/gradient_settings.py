"""The settings that every gradient method has without declaring them: the optimizer's, `steps` and `episodic`.

They are not fields of a method's `Settings`. A field of the same name is the method's own, and the library leaves it
alone. So a plug-in's `momentum` may mean anything.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, Protocol, TypeVar

import torch

from deyo.settings import Count, Fraction, MethodClass, NonNegative, Settings, checked, nearest

_Class = TypeVar("_Class", bound=type)


class Shared(Settings):
    optimizer: Literal["sgd", "adam", "adamw"] = "sgd"
    momentum: Fraction = 0.9  # Adam's first beta.
    weight_decay: NonNegative = 0.0
    steps: Count = 1
    episodic: bool = False


class _Learner(Protocol):
    settings: Any
    _deyo_shared: Shared

    @property
    def learning(self) -> list[torch.nn.Parameter]: ...


NAMES = tuple(field.name for field in dataclasses.fields(Shared))
OF_THE_OPTIMIZER = ("optimizer", "momentum", "weight_decay")


def shared_settings(*, refuse: Mapping[str, str] | None = None, **defaults: Any) -> Callable[[_Class], _Class]:
    """Decorate a method's class to change the defaults of the shared settings, or to `refuse` some, with the reason."""
    for name in [*defaults, *(refuse or {})]:
        if name not in NAMES:
            raise TypeError(f"The shared settings are {', '.join(NAMES)}, and not {name!r}.{nearest(name, NAMES)}")

    def declare(cls: Any) -> Any:
        cls._deyo_defaults = {**getattr(cls, "_deyo_defaults", {}), **defaults}
        cls._deyo_refused = {**getattr(cls, "_deyo_refused", {}), **(refuse or {})}
        return cls

    return declare


def own(cls: MethodClass) -> list[str]:
    """The shared settings' names that the method's `Settings` use for themselves."""
    return [name for name in NAMES if name in cls.Settings.__dataclass_fields__ or hasattr(cls.Settings, name)]


def refused(cls: MethodClass) -> dict[str, str]:
    """The shared settings that would do nothing in this method, or the wrong thing, each with the reason."""
    *overrides, _ = (vars(base)["make_optimizer"] for base in cls.__mro__ if "make_optimizer" in vars(base))
    if "lr" not in cls.Settings.__dataclass_fields__ and not overrides:
        return dict.fromkeys(NAMES, "it takes no gradient step")
    reasons: dict[str, str] = {}
    makers = itertools.dropwhile(lambda function: _mentions(function, "make_optimizer"), overrides)
    if "optimizer" in own(cls) or ((maker := next(makers, None)) and not _mentions(maker, "optimizer_for")):
        reason = "it makes its own optimizer, without super().make_optimizer() or deyo.optimizer_for()"
        reasons |= dict.fromkeys(OF_THE_OPTIMIZER, reason)
    if not cls.uses_order:
        reasons |= dict.fromkeys(["steps", "episodic"], "it carries nothing from one step to the next")
    return reasons | getattr(cls, "_deyo_refused", {})


def _mentions(function: object, name: str) -> bool:
    return name in getattr(getattr(function, "__code__", None), "co_names", ())


def offered(cls: MethodClass) -> list[str]:
    taken = {*own(cls), *refused(cls)}
    return [name for name in NAMES if name not in taken]


def shared_values(cls: MethodClass, given: Mapping[str, Any]) -> Shared:
    """What the library does for this method. A setting that is not offered stays at its default."""
    values = {**getattr(cls, "_deyo_defaults", {}), **{name: given[name] for name in offered(cls) if name in given}}
    if values.get("optimizer") == "adamw":
        values.setdefault("weight_decay", 0.01)  # PyTorch's default. With none, it would be Adam.
    shared = Shared(**{name: checked(Shared, name, value) for name, value in values.items()})
    if shared.momentum == 1:
        raise ValueError("momentum must be below 1.")
    return shared


def optimizer_for(
    method: _Learner, groups: Iterable[dict[str, Any]] | None = None, *, nesterov: bool = False
) -> torch.optim.Optimizer:
    """The optimizer that a method's settings ask for, over `method.learning` or PyTorch's parameter `groups`."""
    shared, parameters = method._deyo_shared, method.learning if groups is None else groups
    common: dict[str, Any] = {"lr": method.settings.lr, "weight_decay": shared.weight_decay, "foreach": True}
    if shared.optimizer == "sgd":
        return torch.optim.SGD(
            parameters, momentum=shared.momentum, nesterov=nesterov and shared.momentum > 0, **common
        )
    adam = torch.optim.Adam if shared.optimizer == "adam" else torch.optim.AdamW
    return adam(parameters, betas=(shared.momentum, 0.999), **common)
