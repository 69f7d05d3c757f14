"""What a method's step costs, declared on its class so that the benchmark can schedule it."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

_Class = TypeVar("_Class", bound=type)


@dataclasses.dataclass(frozen=True)
class Workload:
    passes: float = 3
    rows: Callable[[Any], int] = lambda method: 1
    trial: Mapping[str, Any] = dataclasses.field(default_factory=dict)


def workload(
    *, passes: float | None = None, rows: Callable[[Any], int] | None = None, trial: Mapping[str, Any] | None = None
) -> Callable[[_Class], _Class]:
    """Decorate a method's class with what its step costs. No result depends on it.

    Args:
        passes: Forward and backward passes for each image, roughly. Costly streams start first.
        rows: Given the built method, how many images one step trains on, if that can exceed the batch size.
        trial: Settings that make a step cheap, for the trial step before a grid is launched.
    """
    if passes is not None and not passes > 0:
        raise ValueError(f"passes must be above 0, not {passes}.")
    if rows is not None and not callable(rows):
        raise TypeError("rows must be a function of the method, as in `rows=lambda method: method.settings.views`.")
    given = {"passes": passes, "rows": rows, "trial": trial}

    def declare(cls: _Class) -> _Class:
        cls._deyo_workload = {name: value for name, value in given.items() if value is not None}  # type: ignore[attr-defined]
        return cls

    return declare


def workload_of(cls: type) -> Workload:
    """What a class declares or inherits. A class with its own `step` does other work, so it inherits no `passes`."""
    declared: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        if "step" in vars(base):
            declared.pop("passes", None)
        declared |= vars(base).get("_deyo_workload", {})
    return Workload(**declared)
