"""Memory formats and kernels, applied to a network from outside so that no method knows of them."""

import functools

import torch
from torch import Tensor, nn

from pipeline.data.preprocessing import Preprocessing
from pipeline.models import out_of_memory
from pipeline.models.onednn import linear_by_onednn, onednn_wins


def speed_up(network: nn.Module, size: int | tuple[int, int], precision: str = "float32") -> None:
    """Change how a network computes on its present device, but not what."""
    # On a GPU the format serves tensor cores, which float32 does not use. It has been reported slower there.
    like = next(network.parameters(), torch.empty(0))
    if like.is_cpu or precision != "float32":
        _prefer_channels_last(network, like.new_zeros(2, 3, *((size, size) if isinstance(size, int) else size)))
    for module in network.modules():
        if type(module) is nn.Linear and module.weight.is_cpu and onednn_wins():
            vars(module)["forward"] = functools.partial(linear_by_onednn, module)  # A deep copy rebinds a partial.


def _prefer_channels_last(network: nn.Module, batch: Tensor) -> None:
    """Convolutions follow their input's format. A network that cannot, as one that flattens with `view`, is let be."""
    hook = network.register_forward_pre_hook(_batch_to_channels_last)
    try:
        with torch.no_grad():
            network(batch)
    except RuntimeError as error:
        hook.remove()
        # A lack of memory says nothing of the format, and must not decide a stream's bits.
        if out_of_memory.on_the_gpu(error) or out_of_memory.on_the_host(error):
            raise


def _batch_to_channels_last(network: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """A single image keeps its format: its convolutions would gain nothing, and GroupNorm would take twice as long."""
    if not inputs or inputs[0].ndim != 4 or len(inputs[0]) == 1:
        return inputs
    return (inputs[0].contiguous(memory_format=torch.channels_last), *inputs[1:])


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
