"""Memory format, precision and compilation, applied to a network from outside so that no method knows of them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.data.preprocessing import Preprocessing
from pipeline.models.linear import linear_by_onednn


class Forward:
    """Stands in for a network's `forward`.

    An object and not a closure, so that a method's deep copy of the network gets one that runs the copy.
    """

    def __init__(self, network: nn.Module, kept_logits: Sequence[int] | None, precision: str, compile: bool) -> None:
        self.network, self.precision, self.compile = network, precision, compile
        device = next(network.parameters()).device
        self.kept_logits = None if kept_logits is None else torch.tensor(kept_logits, device=device)

    def __call__(self, images: Tensor) -> Tensor:
        forward = type(self.network).forward
        if self.compile:
            forward = _compiled(forward)
            # Filters leave subsets of every size, and one graph must serve them all. The view takes the mark.
            torch._dynamo.maybe_mark_dynamic(images := images.view_as(images), 0)
        if self.precision == "bf16":
            with torch.autocast(images.device.type, torch.bfloat16):
                logits: Tensor = forward(self.network, images).float()
        else:
            logits = forward(self.network, images)
        return logits if self.kept_logits is None else logits[:, self.kept_logits]


@functools.cache
def _compiled(forward: Callable[..., Any]) -> Callable[..., Any]:
    # A worker meets many methods, and each needs its own graphs: with and without gradient, for one image or more.
    torch._dynamo.config.recompile_limit = 256
    return torch.compile(forward)


def speed_up(network: nn.Module, input_size: int) -> None:
    """Change how a network computes on its present device, but not what."""
    _prefer_channels_last(network, input_size)
    for module in network.modules():
        if type(module) is nn.Linear and module.weight.is_cpu and torch.backends.mkldnn.is_available():
            vars(module)["forward"] = functools.partial(linear_by_onednn, module)  # A deep copy rebinds a partial.


def _prefer_channels_last(network: nn.Module, input_size: int) -> None:
    """Convolutions follow their input's format. A network that cannot, as one that flattens with `view`, is let be."""
    hook = network.register_forward_pre_hook(_batch_to_channels_last)
    try:
        with torch.no_grad():
            network(next(network.parameters()).new_zeros(2, 3, input_size, input_size))
    except RuntimeError:
        hook.remove()


def _batch_to_channels_last(network: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """A single image keeps its format: its convolutions would gain nothing, and GroupNorm would take twice as long."""
    return tuple(x.contiguous(memory_format=torch.channels_last) if len(x) > 1 else x for x in inputs)


class Normaliser:
    """From uint8 [B, 3, H, W] on the host to what a method sees. The bytes travel, and become floats on the device."""

    def __init__(self, preprocessing: Preprocessing, device: torch.device) -> None:
        self.mean = torch.tensor(preprocessing.mean, device=device).view(3, 1, 1)
        self.std = torch.tensor(preprocessing.std, device=device).view(3, 1, 1)

    def __call__(self, pixels: Tensor) -> Tensor:
        pixels = pixels.to(self.mean.device, non_blocking=True)
        # Methods get the ordinary memory format, in which a user's `images.view(...)` works.
        images = pixels.to(torch.float32, memory_format=torch.contiguous_format)
        return images.div_(255).sub_(self.mean).div_(self.std)
