"""Hooks on a method's model: which statistics BatchNorm uses, the features, and the count of passes.

Layers are hooked and never replaced, since some hold an activation. The hooks are plain functions, so a deep copy of
the model reports like the original. Every method installs the same ones and steers them by attributes, because
torch.compile notices a changed attribute but not a new hook.
"""

import contextlib
import dataclasses
import functools
import inspect
import weakref
from collections.abc import Callable, Iterator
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
        passes.features = passes.images = None  # The features' hook refers to `passes`, and a cycle would keep both.
        _CURRENT.reset(token)


def install_hooks(model: nn.Module) -> None:
    if getattr(model, "deyo_hooked", False):  # One method's adapted model may be the next one's source.
        return
    vars(model)["deyo_hooked"] = True
    for layer in batch_norms(model):
        vars(layer).update(deyo_prior=0.0, deyo_momentum=1.0, deyo_single_value=False)
        layer.register_forward_pre_hook(_before_batch_norm)
        layer.register_forward_hook(_after_batch_norm, always_call=True)
    classifier = classifier_name(model)
    if classifier is not None:
        model.get_submodule(classifier).register_forward_pre_hook(_keep_features, with_kwargs=True)
    vars(model)["deyo_inside"] = False
    model.register_forward_pre_hook(_enter)
    model.register_forward_hook(_leave, always_call=True)
    model.register_forward_hook(functools.partial(_after_model, classifier))
    for name in ("forward_features", "forward_intermediates"):  # timm's passes that stop before the classifier.
        if inspect.isfunction(inspect.getattr_static(type(model), name, None)):
            # Inside a partial, which a snapshot does not take for state.
            vars(model)[name] = functools.partial(_CountedPart(model, name, vars(model).get(name)))


def is_library_hook(hook: object) -> bool:
    """Whether `install_hooks` put this hook on one of the model's layers."""
    return hook in (_before_batch_norm, _after_batch_norm, _keep_features)


def use_batch_statistics(model: nn.Module, prior: float = 0.0) -> None:
    """Make a method's model normalise with (prior · source + current) / (prior + 1), in mean and variance.

    With no prior this is ordinary BatchNorm in training, except that the source statistics stay as they are. With one,
    the current statistics carry no gradient and their variance is the unbiased one, as in MEMO.
    """
    for layer in batch_norms(model):
        mixes = prior > 0 and layer.running_mean is not None
        # Not `train()`, which would also switch on the dropout inside timm's BatchNormAct2d.
        vars(layer).update(training=not mixes, track_running_stats=False, deyo_prior=prior if mixes else 0.0)
        vars(layer).update(deyo_momentum=1.0)


def use_source_statistics(model: nn.Module) -> None:
    """Make a method's model normalise as in evaluation."""
    for layer in batch_norms(model):
        vars(layer).update(training=False, deyo_prior=0.0, deyo_momentum=1.0)


def use_moving_statistics(model: nn.Module, momentum: float) -> None:
    """Make each pass of a method's model move its running statistics, and normalise with the moved ones, as in RoTTA.

    They keep the share `momentum`, so 1 holds them where they are. The batch's share has a gradient, and its variance
    is the biased one. The source's statistics are overwritten.
    """
    for layer in batch_norms(model):
        if layer.running_mean is None:
            raise ValueError("This method moves BatchNorm's running statistics, and a layer of this model has none.")
        vars(layer).update(training=False, deyo_prior=0.0, deyo_momentum=float(momentum))


def _before_batch_norm(layer: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
    x = inputs[0]
    if layer.deyo_momentum < 1:
        return (_moving(layer, x), *inputs[1:])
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
    return None


def _moving(layer: Any, x: Tensor) -> Tensor:
    """Move the layer's statistics. It treats them as constants, so return an `x` that carries their gradient."""
    others, by_channel = [0, *range(2, x.ndim)], [-1, *[1] * (x.ndim - 2)]
    exact = x.to(layer.running_mean.dtype)
    variance, mean = torch.var_mean(exact, others, correction=0)
    mean = mean.lerp(layer.running_mean, layer.deyo_momentum)
    variance = variance.lerp(layer.running_var, layer.deyo_momentum)
    layer.running_mean, layer.running_var = mean.detach(), variance.detach()
    if not x.requires_grad:
        return x
    scale = ((layer.running_var + layer.eps) / (variance + layer.eps)).sqrt()  # Exactly 1, and the shift exactly 0.
    shift = layer.running_mean - mean * scale
    return torch.addcmul(shift.view(by_channel), exact, scale.view(by_channel)).to(x.dtype)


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


def _enter(model: nn.Module, inputs: object) -> None:
    vars(model)["deyo_inside"] = True


def _leave(model: nn.Module, inputs: object, output: object) -> None:
    vars(model)["deyo_inside"] = False


def _after_model(classifier: str | None, model: nn.Module, inputs: object, logits: Tensor) -> None:
    checks.logits(logits, None, "The model")
    features = None if classifier is None else vars(model.get_submodule(classifier)).pop("deyo_features", None)
    current().features = features
    _count(len(logits), [logits, features])


class _CountedPart:
    """Stands in for one of a model's functions. It holds the model weakly, so a dropped model is freed at once."""

    def __init__(self, model: nn.Module, name: str, replaced: Callable[..., Any] | None) -> None:
        self.model, self.name, self.replaced = weakref.ref(model), name, replaced

    def __reduce__(self) -> tuple[Any, ...]:
        return _CountedPart, (self.model(), self.name, self.replaced)  # A deep copy then runs the model's copy.

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        model: Any = self.model()
        part = self.replaced or functools.partial(getattr(type(model), self.name), model)
        if model.deyo_inside:  # The pass that called this part is already counted.
            return part(*args, **kwargs)
        _enter(model, args)
        try:
            output = part(*args, **kwargs)
        finally:
            _leave(model, args, None)
        _count(len(_tensors_in([args, kwargs])[0]), output)
        return output


def _count(rows: int, outputs: Any) -> None:
    """Count one forward pass now, and one backward pass whenever a gradient comes back through any of its outputs."""
    passes = current()
    passes.forward_images += rows

    def count_backward(gradient: object) -> None:
        passes.backward_images += rows

    if computed := [tensor for tensor in _tensors_in(outputs) if tensor.grad_fn is not None]:
        torch.autograd.graph.register_multi_grad_hook(computed, count_backward, mode="any")


def _tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return [tensor for item in items for tensor in _tensors_in(item)]
    return [value] if isinstance(value, Tensor) else []
