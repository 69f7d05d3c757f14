"""Linear layers as 1x1 convolutions.

PyTorch gives matrix products to MKL and convolutions to oneDNN, which is up to twice as fast on AMD's processors.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.environment import environment


def onednn_wins() -> bool:
    """It loses on Intel's processors. A timing could decide otherwise each time, and so change a stream's bits."""
    return environment()["cpu"].startswith("AMD ") and bool(torch.backends.mkldnn.is_available())


def linear_by_onednn(layer: nn.Linear, x: Tensor) -> Tensor:
    """Stands in for a linear layer's `forward`, and changes it for tokens [B, ..., D] alone."""
    if x.dim() < 3 or not x.numel():
        return nn.functional.linear(x, layer.weight, layer.bias)
    if layer.weight.requires_grad or (layer.bias is not None and layer.bias.requires_grad):
        return _convolve(nn.functional.conv2d, x, layer.weight, layer.bias)
    product: Tensor = _Frozen.apply(x, layer.weight, layer.bias)
    return product


def _convolve(convolution: Callable[..., Tensor], x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    row = x.reshape(1, 1, -1, x.shape[-1]).permute(0, 3, 1, 2)
    # The dilation means nothing to a 1x1 kernel, but keeps PyTorch from sending this one back to MKL.
    product = convolution(row, weight[:, :, None, None], bias, dilation=2)
    return product.permute(0, 2, 3, 1).contiguous().view(*x.shape[:-1], -1)


class _Frozen(torch.autograd.Function):
    """A convolution keeps its input for the weight's gradient, wanted or not. That is a third of a ViT's memory."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return _convolve(nn.functional.conv2d, x, weight, bias).detach()  # No view, so that it may be changed in place.

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        context.save_for_backward(inputs[1])

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (weight,) = context.saved_tensors
        return _convolve(nn.functional.conv_transpose2d, gradient, weight.to(gradient.dtype)), None, None
