"""The count of the rows that go through a method's model and its copies, forward and backward."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch._functorch.pyfunctorch import VmapInterpreter, retrieve_all_functorch_interpreters
from torch.utils.hooks import RemovableHandle

COUNTS = ("forward_images", "backward_images", "forward_texts", "backward_texts")


@dataclasses.dataclass
class Passes:
    """What went through the model and its copies during one step."""

    forward_images: int = 0
    backward_images: int = 0
    forward_texts: int = 0
    backward_texts: int = 0
    met_single_value: bool = False
    frozen: bool = False  # The batch is a missed one.
    ended: bool = False
    deyo_inside: bool = False  # A pass is running.
    images: Tensor | None = None  # The latest batch that the method was given.
    originals: list[Tensor] | None = None  # Its images at their own sizes.
    logits: Tensor | None = None  # These two are of the latest whole pass.
    features: Tensor | None = None
    latest: "Pass | None" = None
    layer_hook: RemovableHandle | None = None

    def add(self, other: "Passes") -> None:
        for name in COUNTS:
            setattr(self, name, getattr(self, name) + getattr(other, name))

    def count_backward(self, *, images: int = 0, texts: int = 0) -> None:
        if self.ended:
            raise ValueError(
                "A gradient went back through the pass of an earlier batch. A graph cannot be saved, so a resumed "
                "stream would differ. Detach what you keep. To add up gradients, call backward() in each step, and "
                "self.optimizer.step() when it is time."
            )
        self.backward_images += images
        self.backward_texts += texts


_CURRENT: ContextVar[Passes | None] = ContextVar("passes", default=None)


def current() -> Passes:
    return _CURRENT.get() or Passes()


@contextlib.contextmanager
def watching() -> Iterator[Passes]:
    token = _CURRENT.set(passes := Passes())
    try:
        yield passes
    finally:
        if passes.layer_hook:
            passes.layer_hook.remove()
        # Hooks on these refer to `passes`, and a cycle would keep them all.
        passes.images = passes.originals = passes.logits = passes.features = passes.latest = None
        passes.ended = True
        _CURRENT.reset(token)


class Pass:
    """Counts forward once, and backward whenever a gradient comes back through any tensor that it watches."""

    def __init__(self, rows: int, by_layer: bool) -> None:
        """`by_layer` watches every layer's output, for a method that may take its loss from any of them."""
        self.copies = _vmapped_copies()
        self.passes, self.rows, self.backward_call = current(), rows * self.copies, -1
        self.passes.forward_images += self.rows
        self.passes.latest = self
        if by_layer and _CURRENT.get() and not self.passes.layer_hook:
            # Hooks on the layers themselves would slow every other pass, and turn off some of PyTorch's fused kernels.
            self.passes.layer_hook = nn.modules.module.register_module_forward_hook(_after_layer)

    def watch(self, outputs: Any) -> None:
        for output in tensors_in(outputs):
            hidden = self.copies > 1 and output.grad_fn is None  # What `vmap` wraps may have a graph.
            tensor = torch.func.debug_unwrap(output) if hidden else output
            if tensor.grad_fn is not None:
                tensor.grad_fn.metadata["deyo_pass"] = self  # type: ignore[index]
                tensor.register_hook(self._count_backward)

    def _count_backward(self, gradient: Tensor) -> None:
        if (call := torch._C._current_graph_task_id()) != self.backward_call:
            self.backward_call = call
            self.passes.count_backward(images=self.rows)


def _vmapped_copies() -> int:
    """Inside `torch.vmap` a pass sees the rows of one slice, and does the work of all."""
    levels = [] if torch.compiler.is_compiling() else retrieve_all_functorch_interpreters()
    return math.prod(level.batch_size() for level in levels if isinstance(level, VmapInterpreter))


def count_texts(vectors: Tensor, forward: int, backward: int) -> None:
    """Count a pass through the text tower now, and again whenever a gradient comes back through its `vectors`."""
    passes = current()
    passes.forward_texts += forward
    if vectors.requires_grad:
        vectors.register_hook(lambda _: passes.count_backward(texts=backward))


@contextlib.contextmanager
def outside_image_passes() -> Iterator[None]:
    """The layers that run meanwhile are no part of the latest pass of images."""
    passes = current()
    latest, passes.latest = passes.latest, None
    try:
        yield
    finally:
        passes.latest = latest


def _after_layer(layer: nn.Module, inputs: object, outputs: Any) -> None:
    if "deyo_inside" in vars(layer) and (latest := current().latest):
        for tensor in tensors_in(outputs):
            (_continued_by(tensor) or latest).watch(tensor)


def _continued_by(tensor: Tensor) -> Pass | None:
    """The pass that a layer's output was computed from. A method may take several through the layers in turns."""
    nodes: list[Any] = [tensor.grad_fn] if tensor.grad_fn else []
    seen = set(nodes)
    for node in nodes:
        if found := node.metadata.get("deyo_pass"):
            return found  # type: ignore[no-any-return]
        nodes += (earlier := [before for before, _ in node.next_functions if before and before not in seen])
        seen.update(earlier)
    return None


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return [tensor for item in items for tensor in tensors_in(item)]
    return [value] if isinstance(value, Tensor) else []
