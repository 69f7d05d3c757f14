"""Trying a network on the CPU before launch, and saying what each method adapts in it."""

from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import nn

import deyo
from deyo import gradient_settings
from deyo.defaults import layers_fall_back
from deyo.inspection import left_out_norms
from deyo.layers import adaptable_norms
from pipeline.data.dataset import Dataset
from pipeline.errors import InputError


def try_out(network: nn.Module, shape: tuple[int, int], dataset: Dataset) -> tuple[torch.Tensor, int]:
    """Check the network's output for one image. Return it, and how many numbers the layers computed."""
    sizes = []
    leaves = [module for module in network.modules() if not any(module.children())]
    hooks = [leaf.register_forward_hook(lambda _, __, out: sizes.append(getattr(out, "shape", ()))) for leaf in leaves]
    try:
        with torch.no_grad():
            logits = network(torch.zeros(1, 3, *shape))
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"it cannot take RGB images of size {list(shape)} ({error}). Check `input_size`.") from None
    for hook in hooks:
        hook.remove()
    if not isinstance(logits, torch.Tensor) or logits.dim() != 2:
        raise InputError("a model must return one tensor of logits, [images, classes].")
    if logits.shape[1] != dataset.model_outputs:
        raise InputError(
            f"the model has {logits.shape[1]} classes, and {dataset.name} needs {dataset.model_outputs}. Give a "
            "`checkpoint` with `kwargs: {num_classes: ...}`, or pack the data with the model's --classes."
        )
    return logits, sum(torch.Size(shape).numel() for shape in sizes)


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
    if strange := left_out_norms(method):
        kinds = ", ".join(dict.fromkeys(strange.values()))
        words.append(f"LEFT OUT, since `layers` cannot adapt {kinds}: {_some(list(strange))}")
    return "; ".join(words)


def surprises(kind: type[deyo.Method], network: nn.Module, given: Mapping[str, object]) -> Iterator[str]:
    """Where a setting does not do what its name suggests."""
    if words := layers_fall_back(kind, network, given):
        yield words
    refused = gradient_settings.refused(kind)
    for name in gradient_settings.own(kind):
        if name not in refused or (name == "optimizer" and kind.make_optimizer is deyo.Method.make_optimizer):
            yield f"`{name}` is the method's own setting, so only its own code acts on it"


def _some(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) <= 3 else f"{names[0]} to {names[-1]} ({len(names)} layers)"
