"""Building a model's network, and giving it the weights that it starts from."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import nn

from pipeline.digests import digest_of
from pipeline.errors import InputError
from pipeline.models import checkpoints
from pipeline.models.libraries import library_of
from pipeline.models.state_dicts import to_bytes
from pipeline.models.threads import using_threads
from pipeline.plan.stream import Blueprint, Fetch, Model


@contextmanager
def built(model: Blueprint, fetch: Fetch, from_hub: bool = False, seed: int = 0) -> Iterator[nn.Module]:
    """Give the network, seeded and in evaluation mode. Use a plug-in's network inside the `with` block."""
    library = library_of(model, fetch)
    with library.imported():
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(model.recipe.seed if model.recipe else seed)
            network = library.build(from_hub)
        if "forward" in vars(network):  # The pipeline puts its own there.
            raise InputError(f"{model.name} replaces its network's `forward`. Wrap the network in a Module instead.")
        network.eval()  # It need not return the network.
        yield network


def load_checkpoint(model: Blueprint, network: nn.Module, fetch: Fetch) -> checkpoints.Loaded:
    convert = library_of(model, fetch).converted
    return checkpoints.load(network, Path(str(model.checkpoint)), model.checkpoint_key, bool(model.recipe), convert)


def is_cached(model: Blueprint) -> bool:
    return library_of(model, dict[str, bytes]().__getitem__).is_cached()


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
                load_checkpoint(model, network, fetch)
            library_of(model, fetch).complete(network)
            return to_bytes(network.state_dict())
    except Exception as error:
        if isinstance(error, InputError) or not model.from_hub:
            raise
        raise InputError(
            f"the weights {model.pinned_name} cannot be had ({type(error).__name__}: {str(error)[:200]}).\n"
            f"No others are used in their place. Download them where you can, and {library_of(model, fetch).way_out}"
        ) from None
