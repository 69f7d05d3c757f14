"""Building a model's network, and giving it the weights that it starts from."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import timm
import torch
from huggingface_hub import try_to_load_from_cache
from torch import nn

from pipeline.digests import digest_of
from pipeline.errors import InputError
from pipeline.models.checkpoint_files import load_checkpoint
from pipeline.models.cifar import CIFAR_NETWORKS
from pipeline.models.state_dicts import to_bytes
from pipeline.models.threads import using_threads
from pipeline.plan.stream import Blueprint, Fetch, Model
from pipeline.plugins.loading import loaded, with_local_files


@contextmanager
def built(model: Blueprint, fetch: Fetch, from_hub: bool = False) -> Iterator[nn.Module]:
    """Give the network, seeded and in evaluation mode. Use a plug-in's network inside the `with` block."""
    with loaded(model.plugin, fetch) if model.plugin else nullcontext() as build:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(model.recipe.seed if model.recipe else 0)
            if build:
                network = build(**with_local_files(model, model.kwargs, fetch))
            elif model.architecture in CIFAR_NETWORKS:
                network = CIFAR_NETWORKS[model.architecture](**model.kwargs)
            else:
                network = timm.create_model(str(model.architecture), pretrained=from_hub, **model.kwargs)
        if not isinstance(network, nn.Module):
            raise InputError(f"{model.name} returned {type(network).__name__}, not a torch.nn.Module.")
        if "forward" in vars(network):  # The pipeline puts its own there.
            raise InputError(f"{model.name} replaces its network's `forward`. Wrap the network in a Module instead.")
        yield network.eval()


def is_cached(model: Model) -> bool:
    """Whether the hub's weights are on this machine already."""
    config = timm.models.get_pretrained_cfg(model.architecture or "")
    if config is None or not config.hf_hub_id:
        return False
    names = [config.hf_hub_filename or "model.safetensors", "pytorch_model.bin"]
    return any(isinstance(try_to_load_from_cache(config.hf_hub_id, name), str) for name in names)


def file_digest(path: Path) -> str:
    if not path.is_file():
        raise InputError(f"the checkpoint {path} does not exist.")
    return digest_of(path)


@using_threads(1)
def starting_weights(model: Model, fetch: Fetch) -> bytes:
    """The model's weights as safetensors. For a model with a recipe, those that its training starts from."""
    try:
        with built(model, fetch, from_hub=model.from_hub) as network:
            if model.checkpoint:
                if file_digest(Path(model.checkpoint)) != model.checkpoint_digest:
                    raise InputError(f"{model.checkpoint} has changed since this run was planned. Run the grid again.")
                load_checkpoint(network, Path(model.checkpoint), new_head=model.recipe is not None)
            return to_bytes(network.state_dict())
    except Exception as error:
        if not model.from_hub:
            raise
        raise InputError(
            f"the weights {model.architecture} cannot be had ({type(error).__name__}: {str(error)[:200]}).\n"
            "No others are used in their place. Download them where you can, and name the file in the grid: "
            f"{{name: {model.name}, checkpoint: model.safetensors}}"
        ) from None
