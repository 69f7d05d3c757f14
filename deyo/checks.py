"""Refuse, with the way out, the mistakes that would otherwise give a wrong number in silence."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from deyo import defaults
from deyo.gradient_settings import OF_THE_OPTIMIZER, shared_values
from deyo.settings import Settings

if TYPE_CHECKING:
    from deyo.method import Method

# The columns that the benchmark itself stores for every image.
RESERVED_RECORDS = frozenset(
    {"position", "key", "label", "group", "corruption", "prediction", "confidence", "entropy", "nll", "top5", "logits"}
)
_WRITE_INSTEAD = {"__init__": "setup(self)", "forward": "step(self, images)", "prepare": "study(self, batches)"}


def subclass(cls: "type[Method]", base: "type[Method]") -> None:
    for name, hook in _WRITE_INSTEAD.items():
        if getattr(cls, name) is not getattr(base, name):
            raise TypeError(f"{cls.__name__} must not override {name}. Write {hook} instead.")
    if not issubclass(cls.Settings, Settings):
        raise TypeError(f"{cls.__name__}.Settings must derive from deyo.Method.Settings or deyo.Settings.")


def after_setup(method: "Method", base: "type[Method]") -> None:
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


def _optimizer_settings_apply(method: "Method") -> None:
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


def nothing_left_out(method: "Method", reachable: dict[str, object]) -> None:
    registered = set(method.learning)
    for name, value in reachable.items():
        if isinstance(value, Tensor) and value.is_leaf and value.requires_grad and value not in registered:
            raise ValueError(
                f"self.{name} requires a gradient but would never learn. Make it an nn.Parameter, and keep several "
                "in an nn.ParameterList or nn.ModuleList."
            )


def start(method: "Method", rows: int) -> None:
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


def per_channel(name: str, values: Sequence[float]) -> Tensor:
    """Return a mean or a std as float64 [channels, 1, 1]."""
    column = torch.as_tensor(values, dtype=torch.float64).reshape(-1, 1, 1)
    if not len(column) or not column.isfinite().all() or (name == "std" and not (column > 0).all()):
        raise ValueError(f"{name} needs a finite number for each channel, and std a positive one, not {values}.")
    return column


def images(batch: object) -> None:
    if not isinstance(batch, Tensor) or batch.ndim != 4 or not batch.is_floating_point() or not len(batch):
        raise ValueError(f"A batch must be normalised float images [B, 3, H, W] with B > 0, not {_describe(batch)}.")


def logits(output: object, rows: int | None, maker: str) -> None:
    if not isinstance(output, Tensor) or output.ndim != 2 or rows not in (None, len(output)):
        raise ValueError(f"{maker} must return logits [{rows or 'B'}, C], not {_describe(output)}.")


def no_probabilities(outputs: Tensor | None, maker: str) -> None:
    """Refuse outputs [B, C] whose rows are all non-negative and sum to one. Log-probabilities are logits."""
    if outputs is None or not outputs.is_floating_point() or outputs.shape[1] < 2:
        return
    gaps = (outputs.detach().sum(1, dtype=torch.float32) - 1).abs()
    if (outputs >= 0).all() & (gaps <= max(1e-5, torch.finfo(outputs.dtype).eps)).all():
        raise ValueError(
            f"{maker} returns probabilities, which would make entropy, NLL, ECE and every update wrong. Return the "
            "logits from before the softmax, or else `probabilities.clamp(min=1e-30).log()`."
        )


def record(name: str, column: Tensor, rows: int) -> None:
    if name in RESERVED_RECORDS:
        raise ValueError(f"The predictions already have a column {name!r}. Record under another name.")
    if column.shape not in ((), (rows,)):
        raise ValueError(
            f"The record {name!r} has shape {list(column.shape)}, but the batch has {rows} images. "
            "Give each image a value, NaN where there is none."
        )
    if name == "selected" and column.dtype != torch.bool:
        raise ValueError(f"The record 'selected' must be a mask of True and False, not {column.dtype}.")


def _describe(value: object) -> str:
    return f"{value.dtype} {list(value.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
