"""Which statistics BatchNorm normalises with.

Layers are hooked and never replaced, since some hold an activation. Every method installs the same hooks and steers
them by attributes, because torch.compile notices a changed attribute but not a new hook.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase

from deyo.passes import current


def batch_norms(model: nn.Module) -> list[Any]:
    """PyTorch's BatchNorm layers, and those that are frozen or written by hand."""
    return [module for module in model.modules() if is_batch_norm(module)]


def is_batch_norm(module: nn.Module) -> bool:
    if isinstance(module, _NormBase):  # InstanceNorm may have running statistics too.
        return isinstance(module, _BatchNorm)
    statistics = (module._buffers.get(name) for name in ("running_mean", "running_var"))
    return all(values is not None and values.ndim == 1 for values in statistics)


def install_hooks(model: nn.Module) -> None:
    for layer in batch_norms(model):
        if "deyo_prior" not in vars(layer):
            vars(layer).update(deyo_prior=0.0, deyo_momentum=1.0, deyo_paused=False)
            layer.register_forward_pre_hook(_before_batch_norm)
            layer.register_forward_hook(_after_batch_norm, always_call=True)


def use_batch_statistics(model: nn.Module, prior: float = 0.0) -> None:
    """Make a method's model normalise with (prior · source + current) / (prior + 1), in mean and variance.

    With no prior this is ordinary BatchNorm in training, except that the source statistics stay as they are. With one,
    the current statistics carry no gradient and their variance is the unbiased one, as in MEMO.
    """
    vars(model)["deyo_adapts_statistics"] = True
    for layer in batch_norms(model):
        mixes = prior > 0 and layer.running_mean is not None
        # Not `train()`, which would also switch on the dropout inside timm's BatchNormAct2d.
        vars(layer).update(training=not mixes, track_running_stats=False, deyo_prior=prior if mixes else 0.0)
        vars(layer).update(deyo_momentum=1.0)


def use_source_statistics(model: nn.Module) -> None:
    """Make a method's model normalise as in evaluation."""
    vars(model)["deyo_adapts_statistics"] = False
    for layer in batch_norms(model):
        vars(layer).update(training=False, deyo_prior=0.0, deyo_momentum=1.0)


def use_moving_statistics(model: nn.Module, momentum: float) -> None:
    """Make each pass of a method's model move its running statistics, and normalise with the moved ones, as in RoTTA.

    They keep the share `momentum`, so 1 holds them where they are. The batch's share has a gradient, and its variance
    is the biased one. The source's statistics are overwritten.
    """
    vars(model)["deyo_adapts_statistics"] = True
    for layer in batch_norms(model):
        if layer.running_mean is None:
            raise ValueError("This method moves BatchNorm's running statistics, and a layer of this model has none.")
        vars(layer).update(training=False, deyo_prior=0.0, deyo_momentum=float(momentum))


def _before_batch_norm(layer: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
    x = inputs[0]
    if layer.deyo_momentum < 1:
        return (_moving(layer, x, layer.deyo_momentum), *inputs[1:])
    if x.numel() == x.shape[1]:  # One value per channel has no variance, so the source statistics stand in.
        if layer.training:
            layer.training, layer.deyo_paused = False, True
            current().met_single_value = True
    elif layer.deyo_prior:
        source_mean, source_variance, prior = layer.running_mean, layer.running_var, layer.deyo_prior
        mean, variance = _statistics(x.detach(), source_mean)
        layer.deyo_source = (source_mean, source_variance)
        layer.running_mean = (prior * source_mean + mean) / (prior + 1)
        layer.running_var = (prior * source_variance + variance) / (prior + 1)
    elif layer.training and not isinstance(layer, _BatchNorm):  # It knows only its running statistics.
        layer.deyo_source = (layer.running_mean, layer.running_var)
        layer.training, layer.deyo_paused = False, True
        return (_moving(layer, x, momentum=0), *inputs[1:])
    return None


def _moving(layer: Any, x: Tensor, momentum: float) -> Tensor:
    """Move the layer's statistics. It treats them as constants, so return an `x` that carries their gradient."""
    others, by_channel = [0, *range(2, x.ndim)], [-1, *[1] * (x.ndim - 2)]
    exact = x.to(layer.running_mean.dtype)
    variance, mean = torch.var_mean(exact, others, correction=0)
    mean = mean.lerp(layer.running_mean, momentum)
    variance = variance.lerp(layer.running_var, momentum)
    layer.running_mean, layer.running_var = mean.detach(), variance.detach()
    if not x.requires_grad:
        return x
    eps = getattr(layer, "eps", 1e-5)
    scale = ((layer.running_var + eps) / (variance + eps)).sqrt()  # Exactly 1, and the shift exactly 0.
    shift = layer.running_mean - mean * scale
    return torch.addcmul(shift.view(by_channel), exact, scale.view(by_channel)).to(x.dtype)


def _statistics(x: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean and unbiased variance, by BatchNorm's own kernel: `var_mean` is far slower on a CPU."""
    mean, variance = torch.zeros_like(like), torch.zeros_like(like)
    torch.nn.functional.batch_norm(x, mean, variance, training=True, momentum=1.0)
    return mean, variance


def _after_batch_norm(layer: Any, inputs: object, output: object) -> None:
    if layer.deyo_paused:
        layer.training, layer.deyo_paused = True, False
    if getattr(layer, "deyo_source", None) is not None:
        layer.running_mean, layer.running_var = layer.deyo_source
        layer.deyo_source = None
