"""Trying a network on the CPU before launch, and saying what each method adapts in it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import nn

import deyo
from deyo import checks
from deyo.architectures import logits_of
from deyo.norms import adaptable_norms
from deyo.settings import Schema
from pipeline.data.dataset import Dataset
from pipeline.errors import InputError


def try_out(
    network: nn.Module, shape: tuple[int, int], dataset: Dataset, outputs: int | None = None
) -> tuple[torch.Tensor, int]:
    """Check the network's output for one image. Return it, and how many numbers the layers computed."""
    sizes = []
    leaves = [module for module in network.modules() if not any(module.children())]
    hooks = [leaf.register_forward_hook(lambda _, __, out: sizes.append(getattr(out, "shape", ()))) for leaf in leaves]
    try:
        logits = _first_output(network, shape, sizes.clear)
    except (RuntimeError, AssertionError, ValueError) as error:
        raise InputError(f"it cannot take RGB images of size {list(shape)} ({error}). Check `input_size`.") from None
    for hook in hooks:
        hook.remove()
    if not isinstance(logits, torch.Tensor) or logits.dim() != 2:
        raise InputError("a model must return one tensor of logits, [images, classes], or an object with `.logits`.")
    if logits.shape[1] != (outputs or dataset.model_outputs):
        training = (
            "Train it on the training split with `train: {epochs: 20}`. Or give" if dataset.training_part() else "Give"
        )
        raise InputError(
            f"the model has {logits.shape[1]} classes, and {dataset.name} needs {dataset.model_outputs}. {training} a "
            "`checkpoint` with `kwargs: {num_classes: ...}`, or pack the data with the model's --classes."
        )
    try:
        checks.no_probabilities(logits, "it")
    except ValueError as error:
        raise InputError(str(error)) from None
    return logits[:1], sum(torch.Size(shape).numel() for shape in sizes) // len(logits)


def logits_on_noise(network: nn.Module, shape: tuple[int, int]) -> Any:
    with deyo.seeded("noise"):
        return _first_output(network, shape, lambda: None, torch.randn)


@torch.no_grad()
def _first_output(
    network: nn.Module, shape: tuple[int, int], forget: Callable[[], None], fill: Any = torch.zeros
) -> Any:
    try:
        return logits_of(network(fill(1, 3, *shape)), network)
    except ValueError:  # BatchNorm without running statistics may need two images.
        forget()
        return logits_of(network(fill(2, 3, *shape)), network)


def depends_on_more_than_the_image(network: nn.Module, shape: tuple[int, int]) -> bool:
    """Whether an image's logits change with the rest of its batch or by chance, even in evaluation mode."""
    source = deyo.Source(network)
    image, other = torch.randn(2, 3, *shape, generator=torch.Generator().manual_seed(0))
    try:
        alone, together = source(image[None].clone())[0], source(torch.stack([3 * other + 2, image]))[1]
    except Exception:  # It takes only some sizes of batch.
        return True
    return bool((alone - together).abs().max() > 1e-6 + 1e-3 * alone.abs().max())  # Far more than rounding.


def learning(method: deyo.Method) -> str:
    """How many tensors a method adapts, and which norm layers it does not."""
    if not method.learning:
        return "nothing learns"
    tensors = set(method.model.parameters())
    own = len(set(method.learning) - tensors)
    share = f"{len(method.learning) - own} of {len(tensors)} tensors learn"
    words = [f"{share}, and {own} of the method's own" if own else share]
    norms = adaptable_norms(method.model).items()
    if frozen := [name for name, norm in norms if not any(p.requires_grad for p in norm.parameters())]:
        words.append(f"norm layers that do not: {_some(frozen)}")
    return "; ".join(words)


def surprises(schema: Schema, network: nn.Module, given: Mapping[str, object]) -> Iterator[str]:
    """Where a setting does not do what its name suggests."""
    if words := schema.layers_fall_back(network, given):
        yield words
    for name in schema.taken_over:
        yield f"`{name}` is the method's own setting, so only its own code acts on it"


def _some(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) <= 3 else f"{names[0]} to {names[-1]} ({len(names)} layers)"
