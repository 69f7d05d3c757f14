"""A method that is given no batch size is built for 64, and then follows the size of its first batch.

It changes in place, so references to its model and optimizer stay good, and its state holds the change. What `setup`
or `study` made from the old values cannot change, so that is refused.
"""

from collections.abc import Mapping
from typing import Any

import torch

from deyo.settings import Schema, noting_reads
from deyo.state import unchanged

ASSUMED = 64


def follow(method: Any, rows: int, given: Mapping[str, Any], relied_on: set[str]) -> None:
    """Give the method what it would have if it were built for `rows`, with the settings `given`."""
    schema = Schema(type(method))
    built, needed = (vars(schema.resolve(method.model, given, size)) for size in (method.batch_size, rows))
    changes = {name: value for name, value in needed.items() if value != built[name]}
    names = {"batch_size", *changes, *(["__dict__"] if changes else [])}  # `vars(settings)` reads them all.
    if used := sorted(names & relied_on):
        raise _refusal(method, rows, f"it has already used {'its settings' if '__dict__' in used else used[0]}")
    if method.learning and (fresh := _optimizer_for(method, rows, changes, names)):
        method.optimizer.defaults.update(fresh.defaults)
        for group, options in zip(method.optimizer.param_groups, _options(fresh), strict=True):
            group.update(options)
    _change(method, rows, changes)


def _optimizer_for(method: Any, rows: int, changes: dict[str, Any], names: set[str]) -> torch.optim.Optimizer | None:
    """One whose options the method's own can take over, or None if it would not differ."""
    with unchanged(method):
        before = dict(vars(method))
        with noting_reads() as read:
            old = method.make_optimizer()
        if not names & read:
            return None
        made_more = any(value is not before.get(name) for name, value in vars(method).items())
        _change(method, rows, changes)
        fresh: torch.optim.Optimizer = method.make_optimizer()
    own = method.optimizer
    if made_more or not type(own).__module__.startswith("torch.optim.") or _layout(fresh) != _layout(own):
        raise _refusal(method, rows, "make_optimizer() makes more than one of PyTorch's plain optimizers")
    if own.state or _options(own) != _options(old) or not all(map(torch.equal, method.learning, method.source_values)):
        raise _refusal(method, rows, "its optimizer or its weights have changed since")
    return fresh


def _change(method: Any, rows: int, changes: dict[str, Any]) -> None:
    vars(method)["batch_size"] = rows
    vars(method.settings).update(changes)


def _options(optimizer: torch.optim.Optimizer) -> list[dict[str, Any]]:
    return [{key: value for key, value in group.items() if key != "params"} for group in optimizer.param_groups]


def _layout(optimizer: torch.optim.Optimizer) -> object:
    return type(optimizer), [list(map(id, group["params"])) for group in optimizer.param_groups]


def _refusal(method: object, rows: int, cause: str) -> ValueError:
    return ValueError(
        f"{type(method).__name__} was built for batches of {ASSUMED}, and cannot follow one of {rows}: {cause}. "
        f"Pass batch_size={rows} when you build it."
    )
