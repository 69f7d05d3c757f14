"""A method that is given no batch size is built for 64, and then follows the size of its first batch.

It changes in place, so references to its model and optimizer stay good, and its state holds the change. What it has
already made from the old values cannot change, so that is refused.
"""

import contextlib
import operator
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from deyo.seeding import seeded
from deyo.settings import Schema, noting_reads
from deyo.state import unchanged

UNTIL_THE_FIRST_BATCH = 64


class BatchSize:
    """The B of a method's stream. The method keeps it, so it is saved and reset with the rest."""

    def __init__(self, given: int | None, settings: Mapping[str, Any], *, matters: bool) -> None:
        """`settings` are those that the caller gave. The others may depend on B."""
        if given is not None and given < 1:
            raise ValueError(f"batch_size must be at least 1, not {given}.")
        self.value, self.follows = operator.index(given or UNTIL_THE_FIRST_BATCH), given is None and matters
        self.settings = settings if self.follows else {}
        self.relied_on: tuple[str, ...] = ()
        self.why_not_one = ""

    @contextlib.contextmanager
    def noting(self) -> Iterator[None]:
        """Around a method's own code: keep the names of the settings that it reads, and "batch_size" if it does."""
        with noting_reads() as read:
            yield
        if self.follows:
            self.relied_on = tuple(sorted({*self.relied_on, *read}))

    def refuse_one(self, why: str) -> None:
        self.why_not_one = why
        if self.value == 1:
            raise ValueError(why)

    def follow(self, method: Any, rows: int) -> None:
        """Give the method what it would have if it were built for `rows`."""
        if not self.follows or rows == self.value:
            return
        if rows == 1 and self.why_not_one:
            raise ValueError(self.why_not_one)
        changes = self._changes(method, rows)
        stale = {"batch_size", *changes, *(["__dict__"] if changes else [])}  # `vars(settings)` reads them all.
        if used := sorted(stale.intersection(self.relied_on)):
            raise self._refusal(method, rows, f"it has already used {used[0].replace('__dict__', 'its settings')}")
        if method.learning:
            self._update_optimizer(method, rows, changes, stale)
        self._take(method, rows, changes)

    def check_later(self, method: Any, rows: int) -> None:
        """A shorter batch may be a stream's last. A longer one shows that the first batch's size was not B."""
        if self.follows and rows > self.value and ("batch_size" in self.relied_on or self._changes(method, rows)):
            raise ValueError(
                f"{type(method).__name__} took its batch size, {self.value}, from its first batch, and now gets "
                f"{rows} images. It depends on that size, so pass the stream's batch_size when you build it."
            )

    def _changes(self, method: Any, rows: int) -> dict[str, Any]:
        schema = Schema(type(method))
        built, needed = (vars(schema.resolve(method.model, self.settings, size)) for size in (self.value, rows))
        return {name: value for name, value in needed.items() if value != built[name]}

    def _take(self, method: Any, rows: int, changes: dict[str, Any]) -> None:
        self.value = rows
        vars(method.settings).update(changes)

    def _update_optimizer(self, method: Any, rows: int, changes: dict[str, Any], stale: set[str]) -> None:
        """Make one for the old size and one for the new. The method's own must equal the first to become the second."""
        with unchanged(method), seeded(method.seed, "setup", device=method.device):  # So that the step draws as ever.
            before = dict(vars(method))
            with noting_reads() as read:
                old = method.make_optimizer()
            if not stale & read:
                return
            made_more = any(value is not before.get(name) for name, value in vars(method).items())
            self._take(method, rows, changes)
            new = method.make_optimizer()
        own = method.optimizer
        if made_more or not type(own).__module__.startswith("torch.optim.") or _layout(new) != _layout(own):
            raise self._refusal(method, rows, "make_optimizer() makes more than one of PyTorch's plain optimizers")
        has_learnt = own.state or not all(map(torch.equal, method.learning, method.source_values))
        if has_learnt or _options(own) != _options(old):
            raise self._refusal(method, rows, "its optimizer or its weights have changed since")
        own.defaults.update(new.defaults)
        for group, options in zip(own.param_groups, _options(new), strict=True):
            group.update(options)

    def _refusal(self, method: object, rows: int, cause: str) -> ValueError:
        return ValueError(
            f"{type(method).__name__} was built for batches of {self.value}, and cannot follow one of {rows}: {cause}. "
            f"Pass batch_size={rows} when you build it."
        )


def _options(optimizer: torch.optim.Optimizer) -> list[dict[str, Any]]:
    return [{key: value for key, value in group.items() if key != "params"} for group in optimizer.param_groups]


def _layout(optimizer: torch.optim.Optimizer) -> object:
    return type(optimizer), [list(map(id, group["params"])) for group in optimizer.param_groups]
