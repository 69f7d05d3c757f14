"""State dicts as the safetensors that we store and send."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import safetensors.torch
from torch import Tensor, nn

State = dict[str, Tensor]


def to_bytes(state: Mapping[str, Tensor]) -> bytes:
    # safetensors refuses tied weights, so each gets a copy.
    dense = {name: value.detach().to("cpu", copy=True).contiguous() for name, value in state.items()}
    return safetensors.torch.save(dense)


def from_bytes(data: bytes) -> dict[str, Tensor]:
    return safetensors.torch.load(data)


def load_weights(network: nn.Module, state: Mapping[str, Tensor], strict: bool = True) -> Any:
    """Load tensors that have today's names. Without their versions, some layers take them for old ones, or refuse."""
    versioned: Any = OrderedDict(state)
    versioned._metadata = getattr(network.state_dict(), "_metadata", None)
    return network.load_state_dict(versioned, strict)


def fitting(state: State, network: nn.Module) -> State:
    """`state`, but with the network's own classifier if that has another number of classes."""
    own = network.state_dict()
    other = [name for name, value in state.items() if name in own and value.shape != own[name].shape]
    counts = {(len(state[name]), len(own[name])) for name in other if state[name].shape[1:] == own[name].shape[1:]}
    is_classifier = len(counts) == 1 and all(state[name].shape[1:] == own[name].shape[1:] for name in other)
    return state | {name: own[name] for name in other} if is_classifier and len(other) <= 4 else state
