"""Refuse, with the way out, the mistakes that someone can make in writing a subclass of `deyo.Method`.

`base` is always that class. It imports this file, so it cannot be imported here.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from torch import Tensor

from deyo.norms import refuse_unknown_batch_norms
from deyo.optimizer import refuse_optimizer_from_setup
from deyo.passes import Passes
from deyo.settings import Settings

_WRITE_INSTEAD = {
    "__init__": "setup(self)",
    "forward": "step(self, images)",
    "prepare": "study(self, batches)",
    "predict_frozen": "frozen_step(self, images)",
}


def declaration(cls: Any, base: type) -> None:
    for name, hook in _WRITE_INSTEAD.items():
        if _overrides(cls, base, name):
            raise TypeError(f"{cls.__name__} must not override {name}. Write {hook} instead.")
    if not issubclass(cls.Settings, Settings):
        raise TypeError(f"{cls.__name__}.Settings must derive from deyo.Method.Settings or deyo.Settings.")


def after_setup(method: Any, base: type) -> None:
    cls, name = type(method), type(method).__name__
    if not _overrides(cls, base, "step"):
        raise ValueError(f"{name} needs a step(self, images) that returns logits.")
    if _overrides(cls, base, "study") and cls.clean_samples == 0 and "clean_samples" not in vars(method):
        raise ValueError(f"{name}.study would never run. Set self.clean_samples in setup().")
    if "optimizer" in vars(method):
        raise ValueError(f"{name} sets self.optimizer in setup(). Return it from make_optimizer() instead.")
    refuse_optimizer_from_setup(method)
    refuse_unknown_batch_norms(method.model)
    if method.learning and not _overrides(cls, base, "make_optimizer") and not hasattr(method.settings, "lr"):
        raise ValueError(f"{name} has parameters that learn, so its Settings need an lr.")
    if not method.learning and hasattr(method.settings, "lr"):
        raise ValueError(
            f"{name} has nothing to adapt in {type(method.model).__name__}: no parameter requires a gradient. "
            "A method that is meant to learn nothing derives its Settings from deyo.Settings, with no lr."
        )


def all_can_learn(kept: Mapping[str, object], learning: Iterable[Tensor]) -> None:
    """Refuse a tensor that a method keeps and that wants a gradient, but that the optimizer does not know."""
    registered = set(learning)
    for name, value in kept.items():
        if isinstance(value, Tensor) and value.is_leaf and value.requires_grad and value not in registered:
            raise ValueError(
                f"self.{name} requires a gradient but would never learn. Make it an nn.Parameter, and keep several "
                "in an nn.ParameterList or nn.ModuleList."
            )


def frozen_step(method: object, rows: int, counted: Passes, changed_in_place: Sequence[str]) -> None:
    """A time limit charges nothing for a missed batch, so more than one pass would be an unfair gain."""
    name = type(method).__name__
    if counted.backward_images or counted.backward_texts:
        raise ValueError(f"{name}.frozen_step made a backward pass. A missed batch gets one pass, without gradient.")
    if counted.forward_images > rows:
        raise ValueError(
            f"{name}.frozen_step sent {counted.forward_images} rows through the model for {rows} images. "
            "A missed batch gets one pass, of the model or of one copy."
        )
    if changed_in_place:
        raise ValueError(
            f"{name} changed self.{changed_in_place[0]} in place, in frozen_step or in a hook. A missed batch must "
            "change nothing. Assign a new tensor, as in `x = x + y`, or use register_buffer: both are undone for you."
        )


def _overrides(cls: type, base: type, name: str) -> bool:
    return getattr(cls, name) is not getattr(base, name)
