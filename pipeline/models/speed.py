"""Memory format, precision and compilation, applied to a network from outside so that no method knows of them."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from deyo.passes import is_library_hook
from deyo.state import HOOK_TABLES
from pipeline.data.preprocessing import Preprocessing
from pipeline.models import out_of_memory
from pipeline.models.linear import linear_by_onednn, onednn_wins


def run_as(network: nn.Module, kept_logits: Sequence[int] | None, precision: str, compile: bool = False) -> None:
    """Give a network its class subset and precision, whether a method calls it whole or calls one of timm's parts."""
    network.forward = forward = Forward(network, kept_logits, precision, compile)
    for name in ("forward_features", "forward_intermediates", "forward_head"):
        replaced = name in vars(network) and getattr(vars(network)[name], "func", None) is not Forward.part
        if inspect.isfunction(inspect.getattr_static(type(network), name, None)) and not replaced:
            vars(network)[name] = functools.partial(Forward.part, forward, name)


class Forward:
    """Stands in for a network's `forward`.

    It is an object and not a closure, so a deep copy of the network gets a `Forward` that runs the copy.
    """

    def __init__(self, network: nn.Module, kept_logits: Sequence[int] | None, precision: str, compile: bool) -> None:
        self.network, self.precision, self.compile = network, precision, compile
        self.device = next(network.parameters()).device
        self.kept_logits = None if kept_logits is None else torch.tensor(kept_logits, device=self.device)
        self.own_hooks, self.running = _hooks(network), False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        forward = type(self.network).forward
        # A compiled graph ignores hooks that were added later, so a pass with a method's own hooks is not compiled.
        if self.compile and args and _hooks(self.network) == self.own_hooks:
            forward = _compiled(forward)
            # Filters leave subsets of every size, and one graph must serve them all. The view takes the mark.
            args = (args[0].view_as(args[0]), *args[1:])
            torch._dynamo.maybe_mark_dynamic(args[0], 0)
        return self._run(forward, args, kwargs, gives_logits=True)

    def part(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        gives_logits = name == "forward_head" and not kwargs.get("pre_logits", len(args) > 1 and args[1] is True)
        return self._run(getattr(type(self.network), name), args, kwargs, gives_logits)

    def _run(self, function: Callable[..., Any], args: Any, kwargs: Any, gives_logits: bool) -> Any:
        if self.running:  # The network is calling one of its own parts.
            return function(self.network, *args, **kwargs)
        self.running = True
        try:
            if self.precision == "bf16":
                with torch.autocast(self.device.type, torch.bfloat16):
                    output = _in_float32(function(self.network, *args, **kwargs))
            else:
                output = function(self.network, *args, **kwargs)
        finally:
            self.running = False
        return output[:, self.kept_logits] if gives_logits and self.kept_logits is not None else output


def _in_float32(output: Any) -> Any:
    if type(output) in (list, tuple):
        return type(output)(map(_in_float32, output))
    return output.float() if isinstance(output, Tensor) and output.is_floating_point() else output


def _hooks(network: nn.Module) -> frozenset[int]:
    """The ids of the hooks that run inside the network's `forward`, apart from those that every method installs."""
    tables = [vars(nn.modules.module)[f"_global{name}"] for name in HOOK_TABLES]
    tables += [vars(module)[name] for module in network.modules() if module is not network for name in HOOK_TABLES]
    return frozenset(key for table in tables for key, hook in table.items() if not is_library_hook(hook))


@functools.cache
def _compiled(forward: Callable[..., Any]) -> Callable[..., Any]:
    # A worker meets many methods, and each needs its own graphs: with and without gradient, for one image or more.
    torch._dynamo.config.recompile_limit = 256
    return torch.compile(forward)


def speed_up(network: nn.Module, input_size: int, precision: str = "float32") -> None:
    """Change how a network computes on its present device, but not what."""
    # On a GPU the format serves tensor cores, which float32 does not use. It has been reported slower there.
    if next(network.parameters()).is_cpu or precision != "float32":
        _prefer_channels_last(network, input_size)
    for module in network.modules():
        if type(module) is nn.Linear and module.weight.is_cpu and onednn_wins():
            vars(module)["forward"] = functools.partial(linear_by_onednn, module)  # A deep copy rebinds a partial.


def _prefer_channels_last(network: nn.Module, input_size: int) -> None:
    """Convolutions follow their input's format. A network that cannot, as one that flattens with `view`, is let be."""
    hook = network.register_forward_pre_hook(_batch_to_channels_last)
    try:
        with torch.no_grad():
            network(next(network.parameters()).new_zeros(2, 3, input_size, input_size))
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
