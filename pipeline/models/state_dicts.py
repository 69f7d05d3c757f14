"""State dicts as the safetensors that we store and send."""

from collections.abc import Mapping

import safetensors.torch
from torch import Tensor


def to_bytes(state: Mapping[str, Tensor]) -> bytes:
    # safetensors refuses tied weights, so each gets a copy.
    dense = {name: value.detach().to("cpu", copy=True).contiguous() for name, value in state.items()}
    return safetensors.torch.save(dense)


def from_bytes(data: bytes) -> dict[str, Tensor]:
    return safetensors.torch.load(data)
