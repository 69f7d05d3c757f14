"""State dicts as files: users' checkpoints, and the safetensors that we store and send."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from pipeline.errors import InputError

_WRAPPERS = ("state_dict", "model_state_dict", "model", "net")
_PREFIXES = ("module.", "_orig_mod.")  # Left by DataParallel and by torch.compile.


def to_bytes(state: Mapping[str, Tensor]) -> bytes:
    # The copy parts tied weights, which safetensors refuses.
    dense = {name: value.detach().to("cpu", copy=True).contiguous() for name, value in state.items()}
    return safetensors.torch.save(dense)


def from_bytes(data: bytes) -> dict[str, Tensor]:
    return safetensors.torch.load(data)


def read_checkpoint(path: Path) -> dict[str, Tensor]:
    """Read safetensors or a torch state dict, whatever the file is called. Nothing in it is executed."""
    if not path.is_file():
        raise InputError(f"the checkpoint {path} does not exist.")
    with path.open("rb") as file:
        is_safetensors = (start := file.read(9))[8:] == b"{"
    try:
        state: Any = from_bytes(path.read_bytes()) if is_safetensors else torch.load(path, "cpu", weights_only=True)
    except Exception as error:
        if isinstance(error, pickle.UnpicklingError) and start.startswith((b"PK", b"\x80")):
            raise InputError(
                f"{path} holds pickled objects, and loading it would run code. If you trust it, convert it:\n"
                f"  python -c \"import torch; m = torch.load({str(path)!r}, 'cpu', weights_only=False); "
                f"torch.save(m.state_dict() if hasattr(m, 'state_dict') else m['state_dict'], 'weights.pt')\""
            ) from None
        raise InputError(f"{path} is cut short, or is neither safetensors nor a torch state dict: {error}") from None
    if isinstance(state, Mapping):
        state = next((state[key] for key in _WRAPPERS if isinstance(state.get(key), Mapping)), state)
    if not isinstance(state, Mapping) or not state or not all(isinstance(value, Tensor) for value in state.values()):
        raise InputError(f"{path} holds no state dict, neither by itself nor under one of: {', '.join(_WRAPPERS)}.")
    while prefix := next((prefix for prefix in _PREFIXES if all(name.startswith(prefix) for name in state)), None):
        state = {name.removeprefix(prefix): value for name, value in state.items()}
    return dict(state)


def load_checkpoint(network: nn.Module, path: Path, new_head: bool = False) -> None:
    """Load every weight or refuse. With `new_head`, a timm classifier of another size keeps its fresh weights."""
    state, own = read_checkpoint(path), network.state_dict()
    misfits = [name for name in own if name in state and state[name].shape != own[name].shape]
    head = getattr(network, "pretrained_cfg", {}).get("classifier")
    if new_head and head and all(name.startswith(head) for name in misfits):
        state, misfits = state | {name: own[name] for name in misfits}, []
    problems = {
        "of another shape": [f"{name} {list(state[name].shape)}, not {list(own[name].shape)}" for name in misfits],
        "missing": [name for name in own if name not in state and not name.endswith("num_batches_tracked")],
        "unexpected": [name for name in state if name not in own],
    }
    if found := [f"{len(names)} {kind} (first: {names[0]})" for kind, names in problems.items() if names]:
        raise InputError(
            f"the checkpoint {path} does not fit the model. Its tensors: {'; '.join(found)}. "
            "Check the model's `name` and `kwargs`, such as num_classes."
        )
    network.load_state_dict(own | state)
