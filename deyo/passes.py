"""Hooks on a method's model: which statistics BatchNorm uses, the features, and the count of passes.

Layers are hooked and never replaced, since some hold an activation. The hooks are plain functions, so a deep copy of
the model reports like the original. Every method installs the same ones and steers them by attributes, because
torch.compile notices a changed attribute but not a new hook.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from deyo import checks
from deyo.classifier import classifier_name
from deyo.layers import batch_norms


@dataclasses.dataclass
class Passes:
    """What went through the model and its copies during one step."""

    forward_images: int = 0
    backward_images: int = 0
    met_single_value: bool = False
    features: Tensor | None = None
    images: Tensor | None = None  # The latest batch that the method was given.


_CURRENT: ContextVar[Passes | None] = ContextVar("passes", default=None)


def current() -> Passes:
    return _CURRENT.get() or Passes()


@contextlib.contextmanager
def watching() -> Iterator[Passes]:
    passes = Passes()
    token = _CURRENT.set(passes)
    try:
        yield passes
    finally:
        _CURRENT.reset(token)


def install_hooks(model: nn.Module) -> None:
    if getattr(model, "deyo_hooked", False):  # One method's adapted model may be the next one's source.
        return
    vars(model)["deyo_hooked"] = True
    for layer in batch_norms(model):
        vars(layer).update(deyo_prior=0.0, deyo_single_value=False)
        layer.register_forward_pre_hook(_before_batch_norm)
        layer.register_forward_hook(_after_batch_norm, always_call=True)
    classifier = classifier_name(model)
    if classifier is not None:
        model.get_submodule(classifier).register_forward_pre_hook(_keep_features, with_kwargs=True)
    model.register_forward_hook(functools.partial(_after_model, classifier))


def use_batch_statistics(model: nn.Module, prior: float = 0.0) -> None:
    """Make a method's model normalise with (prior · source + current) / (prior + 1), in mean and variance.

    With no prior this is ordinary BatchNorm in training, except that the source statistics stay as they are. With one,
    the current statistics carry no gradient and their variance is the unbiased one, as in MEMO.
    """
    for layer in batch_norms(model):
        mixes = prior > 0 and layer.running_mean is not None
        # Not `train()`, which would also switch on the dropout inside timm's BatchNormAct2d.
        vars(layer).update(training=not mixes, track_running_stats=False, deyo_prior=prior if mixes else 0.0)


def use_source_statistics(model: nn.Module) -> None:
    """Make a method's model normalise as in evaluation."""
    for layer in batch_norms(model):
        vars(layer).update(training=False, deyo_prior=0.0)


def _before_batch_norm(layer: Any, inputs: tuple[Tensor, ...]) -> None:
    x = inputs[0]
    if x.numel() == x.shape[1]:  # One value per channel has no variance, so the source statistics stand in.
        if layer.training:
            layer.training, layer.deyo_single_value = False, True
            current().met_single_value = True
    elif layer.deyo_prior:
        source_mean, source_variance, prior = layer.running_mean, layer.running_var, layer.deyo_prior
        mean, variance = _statistics(x.detach(), source_mean)
        layer.deyo_source = (source_mean, source_variance)
        layer.running_mean = (prior * source_mean + mean) / (prior + 1)
        layer.running_var = (prior * source_variance + variance) / (prior + 1)


def _statistics(x: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean and unbiased variance, by BatchNorm's own kernel: `var_mean` is far slower on a CPU."""
    mean, variance = torch.zeros_like(like), torch.zeros_like(like)
    torch.nn.functional.batch_norm(x, mean, variance, training=True, momentum=1.0)
    return mean, variance


def _after_batch_norm(layer: Any, inputs: object, output: object) -> None:
    if layer.deyo_single_value:
        layer.training, layer.deyo_single_value = True, False
    elif layer.deyo_prior and getattr(layer, "deyo_source", None) is not None:
        layer.running_mean, layer.running_var = layer.deyo_source
        layer.deyo_source = None


def _keep_features(classifier: Any, inputs: tuple[Tensor, ...], keywords: dict[str, Tensor]) -> None:
    classifier.deyo_features = [*inputs, *keywords.values()][0]


def _after_model(classifier: str | None, model: nn.Module, inputs: object, logits: Tensor) -> None:
    checks.logits(logits, None, "The model")
    passes, rows = current(), len(logits)
    passes.forward_images += rows
    passes.features = None if classifier is None else vars(model.get_submodule(classifier)).pop("deyo_features", None)

    def count_backward(gradient: Tensor) -> None:
        passes.backward_images += rows

    if logits.requires_grad:
        logits.register_hook(count_backward)
