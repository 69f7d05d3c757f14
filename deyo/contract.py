"""What a subclass of `Method` must keep to. These checks get the class or the method, and the base class."""

import warnings
from typing import Any

import torch
from torch import Tensor

from deyo import defaults
from deyo.gradient_settings import OF_THE_OPTIMIZER, shared_values
from deyo.settings import MethodClass, Settings

_WRITE_INSTEAD = {"__init__": "setup(self)", "forward": "step(self, images)", "prepare": "study(self, batches)"}


def subclass(cls: MethodClass, base: MethodClass) -> None:
    for name, hook in _WRITE_INSTEAD.items():
        if getattr(cls, name) is not getattr(base, name):
            raise TypeError(f"{cls.__name__} must not override {name}. Write {hook} instead.")
    if not issubclass(cls.Settings, Settings):
        raise TypeError(f"{cls.__name__}.Settings must derive from deyo.Method.Settings or deyo.Settings.")


def after_setup(method: Any, base: MethodClass) -> None:
    cls, name = type(method), type(method).__name__
    if cls.step is base.step:
        raise ValueError(f"{name} needs a step(self, images) that returns logits.")
    if cls.study is not base.study and cls.clean_samples == 0 and "clean_samples" not in vars(method):
        raise ValueError(f"{name}.study would never run. Set self.clean_samples in setup().")
    if "optimizer" in vars(method):
        raise ValueError(f"{name} sets self.optimizer in setup(). Return it from make_optimizer() instead.")
    _optimizer_settings_apply(method)
    if method.learning and cls.make_optimizer is base.make_optimizer and not hasattr(method.settings, "lr"):
        raise ValueError(f"{name} has parameters that learn, so its Settings need an lr.")
    if not method.learning and hasattr(method.settings, "lr"):
        raise ValueError(
            f"{name} has nothing to adapt in {type(method.model).__name__}: no parameter requires a gradient. "
            "A method that is meant to learn nothing derives its Settings from deyo.Settings, with no lr."
        )


def _optimizer_settings_apply(method: Any) -> None:
    """An optimizer that `setup` made for all that learns takes the place of the one that the settings describe."""
    usual = shared_values(type(method), {})
    given = [key for key in OF_THE_OPTIMIZER if getattr(method._deyo_shared, key) != getattr(usual, key)]
    for name, value in vars(method).items():
        if given and isinstance(value, torch.optim.Optimizer):
            stepped = {parameter for group in value.param_groups for parameter in group["params"]}
            if stepped.issuperset(method.learning):
                raise ValueError(
                    f"{type(method).__name__} makes its own optimizer, self.{name}, so `{given[0]}` would do nothing. "
                    "Leave that setting out, or step with self.update() or self.optimizer."
                )


def nothing_left_out(method: Any, reachable: dict[str, object]) -> None:
    registered = set(method.learning)
    for name, value in reachable.items():
        if isinstance(value, Tensor) and value.is_leaf and value.requires_grad and value not in registered:
            raise ValueError(
                f"self.{name} requires a gradient but would never learn. Make it an nn.Parameter, and keep several "
                "in an nn.ParameterList or nn.ModuleList."
            )


def start(method: Any, rows: int) -> None:
    """Before a stream's first batch, which has `rows` images."""
    name = type(method).__name__
    if method.clean_samples and method._prepared is None:
        raise ValueError(
            f"{name} needs {method.clean_samples} clean images first: call prepare(batches) with (images, labels) "
            "batches. EATA needs none with fisher_weight=0."
        )
    if any((p.device, p.dtype) != (method.device, method.dtype) for p in method.learning[:1]):
        raise ValueError(f"{name} was moved after it was built. Move or cast the model first, then wrap it.")
    given = method._given_without_batch_size
    if given is None or not method.uses_order or not (method.learning or hasattr(method.settings, "window_length")):
        return
    if rows == 1 or defaults.resolve(type(method), method.model, given, rows) != method.settings:
        warnings.warn(f"{name} is set up for batches of 64. Pass batch_size={rows}.", stacklevel=5)
