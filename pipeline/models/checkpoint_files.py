"""Loading a user's checkpoint, as training frameworks save it. Nothing in the file is executed."""

import json
import pickle
import shlex
import zipfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.errors import InputError
from pipeline.models.state_dicts import from_bytes

State = dict[str, Tensor]

# Where a file holds several state dicts, the first of these keys is taken.
_WRAPPERS = ("state_dict", "model_state_dict", "model", "net", "model_dict", "algorithm")


class _Skipped:
    """Stands in for each object that is saved beside the weights, such as argparse's Namespace."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def load_checkpoint(network: nn.Module, path: Path, new_head: bool = False) -> str:
    """Load every weight or refuse, and say in words what was taken.

    With `new_head`, a timm classifier of another size keeps its fresh weights.
    """
    (stored, wrapper), own = _read(path), network.state_dict()
    head = getattr(network, "pretrained_cfg", {}).get("classifier")
    prefix = _prefix(stored, own)
    state = {name.removeprefix(prefix): value for name, value in stored.items() if name.startswith(prefix)}
    for part in ("weight", "bias") if prefix else ():  # DomainBed and WILDS keep the classifier beside the backbone.
        if f"{head}.{part}" in own and f"classifier.{part}" in stored:
            state.setdefault(f"{head}.{part}", stored[f"classifier.{part}"])
    # They also save each tensor under a second name. Any other tensor left over may belong to the network.
    taken = {value.data_ptr() for value in state.values()}
    beside = [name for name, value in stored.items() if value.data_ptr() not in taken]

    misfits = [name for name in own if name in state and state[name].shape != own[name].shape]
    fresh = misfits if new_head and head and all(name.startswith(head) for name in misfits) else []
    shapes = [f"{name} {list(state[name].shape)}, not {list(own[name].shape)}" for name in misfits if not fresh]
    optional = {name for name in own if name.endswith("num_batches_tracked")}
    optional.update(getattr(network, "optional_tensors", ()))
    problems = {
        "of another shape": shapes,
        "missing": [name for name in own if name not in state and name not in optional],
        "unexpected": [name for name in state if name not in own],
    }
    if found := [f"{len(names)} {kind} (first: {names[0]})" for kind, names in problems.items() if names]:
        raise InputError(
            f"the checkpoint {path} does not fit the model. Its tensors{prefix and f' under the prefix {prefix!r}'}: "
            f"{'; '.join(found)}. Check the model's `name` and `kwargs`, such as num_classes."
        )
    if beside:
        keep = f"{{k: v for k, v in m.items() if k.startswith({json.dumps(prefix)})}}"
        raise InputError(
            f"the checkpoint {path} has the model's tensors under the prefix {prefix!r}, and {len(beside)} others "
            f"(first: {beside[0]}). If the model does not need those, and you trust the file, drop them:\n"
            f"{_conversion(path, keep, wrapper)}"
        )
    network.load_state_dict(own | {name: value for name, value in state.items() if name not in fresh})
    places = (wrapper and f", key {wrapper!r}") + (prefix and f", prefix {prefix!r}")
    left = f"; left fresh: {', '.join(fresh)}" if fresh else ""
    return f"{len(state) - len(fresh)} of {len(own)} tensors from {path.name}{places}{left}"


def _read(path: Path) -> tuple[State, str]:
    """Safetensors or a torch file, whatever it is called: the state dict, and the key that it lay under."""
    if not path.is_file():
        raise InputError(f"the checkpoint {path} does not exist.")
    with path.open("rb") as file:
        start = file.read(9)
    pickled = InputError(
        f"{path} holds pickled objects, and loading it would run code. If you trust it, convert it:\n"
        + _conversion(path, 'm.state_dict() if hasattr(m, "state_dict") else m')
    )
    try:
        stored = from_bytes(path.read_bytes()) if start[8:] == b"{" else _unpickled(path)
    except Exception as error:
        if isinstance(error, pickle.UnpicklingError) and start.startswith((b"PK", b"\x80")):
            raise pickled from None
        raise InputError(f"{path} is cut short, or is neither safetensors nor a torch state dict: {error}") from None
    if _is_state(stored):
        return dict(stored), ""
    items = stored if isinstance(stored, Mapping) else {"model": stored}
    keys = [key for key, value in items.items() if _is_state(value)]
    if known := [key for key in _WRAPPERS if key in keys]:
        return dict(items[known[0]]), known[0]
    if any(isinstance(items.get(key), _Skipped) for key in _WRAPPERS):
        raise pickled
    others = f" It has tensors under {keys[0]!r}. To take those:\n{_conversion(path, 'm', keys[0])}" if keys else ""
    raise InputError(f"{path} holds no state dict, neither by itself nor under one of: {', '.join(_WRAPPERS)}.{others}")


def _unpickled(path: Path) -> Any:
    names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
    with torch.serialization.safe_globals([(_Skipped, name) for name in names]):
        return torch.load(path, "cpu", weights_only=True)


def _is_state(value: Any) -> bool:
    return isinstance(value, Mapping) and bool(value) and all(isinstance(item, Tensor) for item in value.values())


def _prefix(stored: State, own: State) -> str:
    """What stands before the network's own names in the file, such as "module." or "model."."""
    found: Counter[str] = Counter()
    for name in stored:
        starts = [0, *(position + 1 for position, letter in enumerate(name) if letter == ".")]
        found.update(name[:start] for start in starts if name[start:] in own)
    best = max(found, key=lambda prefix: (found[prefix], -len(prefix)), default="")
    return best if 2 * found[best] > len(own) or all(name.startswith(best) for name in stored) else ""


def _conversion(path: Path, weights: str, key: str = "") -> str:
    """A shell command that saves the expression `weights` of `m`, which is what the file holds under its key."""
    code = (
        f'import torch; m = torch.load({json.dumps(str(path), ensure_ascii=False)}, "cpu", weights_only=False); '
        f"m = next((m[k] for k in {json.dumps([key] if key else _WRAPPERS)} if isinstance(m, dict) and k in m), m); "
        f'torch.save({weights}, "weights.pt")'
    )
    return f"  python -c {shlex.quote(code)}"
