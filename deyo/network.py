"""The network as a method gets it: logits, features, class subset, precision, and the count of passes.

The wrapper takes the place of the model's `forward`, so the model keeps its class, attributes and parameters' names.
A deep copy of the model, such as a teacher, gets a wrapper of its own.
"""

import copy
import functools
import inspect
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from deyo import batchnorm, checks, passes
from deyo.architectures import classifier_name, first_layer, logits_of
from deyo.state import HOOK_TABLES
from deyo.zero_shot import ZeroShot

_TIMM_PARTS = ("forward_features", "forward_intermediates", "forward_head")


def run_as(model: nn.Module, kept_logits: Sequence[int] | None, precision: str, compile: bool = False) -> None:
    """Make a model return logits of these classes alone, computed in this precision. Move it to its device first."""
    if kept_logits is not None and isinstance(model, ZeroShot):  # Methods read the texts, and not only the logits.
        raise ValueError("A zero-shot classifier is not cut to some classes. Build it with their names alone.")
    network = Network.of(model)
    network.device = next(model.parameters(), torch.empty(0)).device
    network.kept_logits = None if kept_logits is None else torch.tensor(kept_logits, device=network.device)
    network.precision, network.compile = precision, compile


def copy_of(model: nn.Module, without: type | tuple[type, ...] = (), *, hooks: bool = True) -> nn.Module:
    """A frozen copy in evaluation mode, also of a model that keeps a computed tensor, as `weight_norm` does.

    Its modules of the types `without` become None. Without `hooks` it has none, and nothing that they refer to.
    """
    computed = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in [*vars(module).values(), *module.buffers(recurse=False)]
        if isinstance(value, Tensor) and not value.is_leaf
    }
    dropped = {id(module): None for module in model.modules() if isinstance(module, without)}
    tables = [] if hooks else [vars(module)[name] for module in model.modules() for name in HOOK_TABLES]
    copied = copy.deepcopy(model, computed | dropped | {id(table): type(table)() for table in tables})
    copied.eval()  # A model's own `train` need not return the model.
    copied.requires_grad_(False)
    return copied


class Network:
    """Stands in for a model's `forward`. It holds the model weakly, so a dropped model is freed at once."""

    kept_logits: Tensor | None = None
    device, precision, compile = torch.device("cpu"), "float32", False

    @classmethod
    def of(cls, model: nn.Module) -> "Network":
        """The model's wrapper. One that has none yet gets it now."""
        found = vars(model).get("forward")
        return found if isinstance(found, cls) else cls(model)

    def __init__(self, model: nn.Module) -> None:
        self.model: Callable[[], Any] = weakref.ref(model)
        self.deyo_inside = False
        self.first = first_layer(model)
        self.classifier = None if (name := classifier_name(model)) is None else model.get_submodule(name)
        for layer in model.modules():
            vars(layer)["deyo_inside"] = False  # An attribute steers a hook also in a compiled graph.
        for hooked, hook in ((self.first, _enter), (self.classifier, _keep_features)):
            if hooked is not None and hook not in hooked._forward_pre_hooks.values():
                hooked.register_forward_pre_hook(hook, with_kwargs=True)
        batchnorm.install_hooks(model)
        self.own_hooks = _hooks(model)
        parts = [name for name in _TIMM_PARTS if inspect.isfunction(inspect.getattr_static(type(model), name, None))]
        self.replaced = {name: vars(model)[name] for name in ("forward", *parts) if name in vars(model)}
        vars(model).update({name: functools.partial(Network.part, self, name) for name in parts}, forward=self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"model": self.model()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, model=weakref.ref(state["model"]))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """A whole pass, from images [B, 3, H, W] to logits [B, C]."""
        model, forward = self.model(), self._original("forward")
        if self.deyo_inside:  # It calls itself, as for a mirrored image.
            return forward(*args, **kwargs)
        hooked = _hooks(model) != self.own_hooks
        # A compiled graph would ignore the hooks that a method has added.
        if self.compile and args and not hooked and "forward" not in self.replaced:
            forward = functools.partial(_compiled(type(model).forward), model)
            # Filters leave subsets of every size, and one graph must serve them all. The view takes the mark.
            args = (args[0].view_as(args[0]), *args[1:])
            torch._dynamo.maybe_mark_dynamic(args[0], 0)
        counted = self._count([args, kwargs], hooked)
        logits, features = self._run(lambda: logits_of(forward(*args, **kwargs), model))
        checks.logits(logits, None, "The model")
        logits, step = self._cut(logits), passes.current()
        step.features = features
        if not torch._C._are_functorch_transforms_active():  # Such logits cannot be read outside their `vmap`.
            step.logits = logits.detach()
        if counted:
            counted.watch([logits, features])
        return logits

    def part(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """One of timm's functions that run a part of the model."""
        if self.deyo_inside:
            return self._original(name)(*args, **kwargs)
        is_head = name == "forward_head"
        counted = None if is_head else self._count([args, kwargs], by_layer=True)
        output, _ = self._run(lambda: self._original(name)(*args, **kwargs))
        if counted:
            counted.watch(output)
        return self._cut(output) if is_head and not kwargs.get("pre_logits", args[1:2] == (True,)) else output

    def _original(self, name: str) -> Callable[..., Any]:
        model = self.model()
        return self.replaced.get(name) or functools.partial(getattr(type(model), name), model)

    def _count(self, arguments: Any, by_layer: bool) -> passes.Pass | None:
        if self.first is not None and self.first.deyo_inside:  # A model around this one has counted the pass.
            return None
        return passes.Pass(len(passes.tensors_in(arguments)[0]), by_layer)

    def _run(self, work: Callable[[], Any]) -> tuple[Any, Tensor | None]:
        """The work's output in the stream's precision, and what the classifier was given meanwhile."""
        told = [vars(holder) for holder in (self, passes.current(), self.first, self.classifier) if holder is not None]
        before = [flags["deyo_inside"] for flags in told]
        try:
            for flags in told:
                flags["deyo_inside"] = True
            if self.precision == "bf16":
                with torch.autocast(self.device.type, torch.bfloat16):
                    output = _in_float32(work())
            else:
                output = work()
            return output, getattr(self.classifier, "deyo_features", None)
        finally:
            for flags, was_inside in zip(told, before, strict=True):
                flags["deyo_inside"] = was_inside
                if not was_inside:
                    flags.pop("deyo_features", None)

    def _cut(self, logits: Tensor) -> Tensor:
        return logits if self.kept_logits is None else logits[:, self.kept_logits]


def _enter(first: Any, inputs: tuple[Tensor, ...], keywords: dict[str, Tensor]) -> None:
    """Rows that enter the first layer are a pass, also where a method calls the layers one by one."""
    if not (first.deyo_inside or passes.current().deyo_inside):  # A pass may also hold a copy of the layer.
        passes.Pass(len([*inputs, *keywords.values()][0]), by_layer=True)


def _keep_features(classifier: Any, inputs: tuple[Tensor, ...], keywords: dict[str, Tensor]) -> None:
    if classifier.deyo_inside:
        classifier.deyo_features = [*inputs, *keywords.values()][0]


def _in_float32(output: Any) -> Any:
    if type(output) in (list, tuple):
        return type(output)(map(_in_float32, output))
    return output.float() if isinstance(output, Tensor) and output.is_floating_point() else output


def _hooks(model: nn.Module) -> set[int]:
    """The ids of the hooks that run inside the model's `forward`."""
    found = {key for name in HOOK_TABLES for key in vars(nn.modules.module)[f"_global{name}"]}
    layers = list(model._modules.values())
    for layer in layers:  # Every pass asks, and `modules()` takes several times as long.
        if layer is not None:
            layers += layer._modules.values()
            found.update(
                layer._forward_pre_hooks, layer._forward_hooks, layer._backward_pre_hooks, layer._backward_hooks
            )
    return found


@functools.cache
def _compiled(forward: Callable[..., Any]) -> Callable[..., Any]:
    # A worker meets many methods, and each needs its own graphs: with and without gradient, for one image or more.
    torch._dynamo.config.recompile_limit = 256
    return torch.compile(forward)
