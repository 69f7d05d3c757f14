"""Reading the state dicts in a user's file, as training frameworks save them. Nothing in the file is executed."""

import json
import pickle
import shlex
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pipeline.errors import InputError
from pipeline.models.state_dicts import State, from_bytes

MAX_DEPTH = 4


class _Skipped:
    """Stands in for each object that is saved beside the weights, such as argparse's Namespace."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def state_dicts(path: Path) -> dict[str, State]:
    """Every mapping of tensors in safetensors or a torch file, by the dotted keys that lead to it."""
    if not path.is_file():
        raise InputError(f"the checkpoint {path} does not exist.")
    with path.open("rb") as file:
        start = file.read(9)
    try:
        stored = from_bytes(path.read_bytes()) if start[8:] == b"{" else _unpickled(path)
    except Exception as error:
        if isinstance(error, pickle.UnpicklingError) and start.startswith((b"PK", b"\x80")):
            raise _pickled(path) from None
        raise InputError(f"{path} is cut short, or is neither safetensors nor a torch state dict: {error}") from None
    if found := dict(_within(stored, ())):
        return found
    if any(isinstance(value, _Skipped) for value in (stored.values() if isinstance(stored, Mapping) else [stored])):
        raise _pickled(path)
    raise InputError(f"{path} holds no state dict.")


def _within(value: Any, keys: tuple[str, ...]) -> Iterator[tuple[str, State]]:
    # An optimizer's state lies under numbers, and is passed over.
    if isinstance(value, Mapping) and len(keys) < MAX_DEPTH and all(isinstance(key, str) for key in value):
        tensors = {name: item for name, item in value.items() if isinstance(item, Tensor)}
        if 2 * len(tensors) > len(value):
            tensors.pop("n_averaged", None)  # PyTorch's AveragedModel counts its updates beside the weights.
            yield ".".join(keys), tensors
        for key, item in value.items():
            yield from _within(item, (*keys, key))


def _unpickled(path: Path) -> Any:
    names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
    with torch.serialization.safe_globals([(_Skipped, name) for name in names]):
        return torch.load(path, "cpu", weights_only=True)


def _pickled(path: Path) -> InputError:
    """Its command keeps every model and state dict of the file, so that it chooses none for the user."""
    code = (
        f'import torch; m = torch.load({json.dumps(str(path), ensure_ascii=False)}, "cpu", weights_only=False); '
        'plain = lambda x: plain(x.state_dict()) if hasattr(x, "state_dict") else x if torch.is_tensor(x) else '
        '{k: plain(v) for k, v in x.items()} if hasattr(x, "items") else None; torch.save(plain(m), "weights.pt")'
    )
    return InputError(
        f"{path} holds pickled objects, and loading it would run code. If you trust it, convert it:\n"
        f"  python -c {shlex.quote(code)}"
    )
