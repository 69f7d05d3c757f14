"""Save and restore all that a method has changed since it was built, without being told where to look.

A snapshot notes every tensor, container and object that the method can reach. A state is the difference from it: the
changed tensors, and one more tensor with a JSON outline of everything else. So frozen weights and settings stay out,
nothing is pickled, and a plain attribute is as safe as a buffer.
"""

import collections
import contextlib
import copy
import enum
import hashlib
import json
import queue
import random
import sys
import types
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from deyo.state_format import Reader, Writer

OUTLINE = "outline"
FORMAT = 1
HOOK_TABLES = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")

_CONTAINERS = (dict, list, set, collections.deque)
_MODULE_TABLES = ("_parameters", "_buffers", "_modules")
# Hooks, and a `forward` set from outside to compile the model, are how it runs and not what it has learnt.
_MODULE_MACHINERY = {*vars(nn.Module()), "forward", "_compiled_call_impl"} - {"training", *_MODULE_TABLES}
_MODULE_MACHINERY |= {"_snapshot", "_classifier_check"}
_HIDDEN_STATE = (torch.Generator, random.Random, np.random.RandomState, np.random.Generator, queue.Queue, Iterator)


class Snapshot:
    """A method as it was when built. It does not refer to the method, so a dropped method is freed at once."""

    def __init__(self, root: nn.Module, device: torch.device, learning: Mapping[str, Tensor]) -> None:
        digest = hashlib.sha256(repr([(name, [*p.shape]) for name, p in learning.items()]).encode()).hexdigest()[:8]
        self.signature = f"{type(root).__name__} with {len(learning)} learning parameters ({digest})"
        self.device = device
        self.objects, self.entries = _reach(root)
        self.tensors: dict[str, Tensor] = {}
        for name, value in self.objects.items():
            if name not in self.entries:
                self.tensors[name] = self._copy(name, _as_tensor(value))
        self.hooks = _hook_counts(self.objects)
        del self.objects[""]
        self.learns = {name: _as_tensor(self.objects[name]).requires_grad for name in self.tensors}
        self.initial = {value: self.tensors[name] for name, value in self.objects.items() if isinstance(value, Tensor)}

    def changes(self, root: nn.Module) -> dict[str, Tensor]:
        """Return copies of what differs from the snapshot."""
        objects = {"": root, **self.objects}
        writer = Writer(objects, self.device)
        changed, toggled, gradients, entries = [], [], {}, {}
        for name, initial in self.tensors.items():
            tensor = _as_tensor(self.objects[name])
            if not _equal(tensor, initial):
                changed.append(writer.keep(name, tensor))
            if tensor.is_leaf and tensor.requires_grad != self.learns[name]:
                toggled.append(name)
            if tensor.is_leaf and tensor.grad is not None:
                gradients[name] = writer.write(f"{name}.grad", tensor.grad)
        for name, before in self.entries.items():
            now = _entries(objects[name])
            if not _same_entries(now, before):
                entries[name] = _write_entries(writer, name, before, now, isinstance(objects[name], _CONTAINERS))
        outline = {
            "format": FORMAT,
            "signature": self.signature,
            "changed": changed,
            "toggled": toggled,  # Their `requires_grad` has changed.
            "hooks": {name: count for name, count in _hook_counts(objects).items() if count != self.hooks[name]},
            "gradients": gradients,
            "entries": entries,
        }
        return {**writer.tensors, OUTLINE: torch.frombuffer(bytearray(json.dumps(outline).encode()), dtype=torch.uint8)}

    @torch.no_grad()
    def restore(self, root: nn.Module, state: Mapping[str, Tensor] | None = None) -> None:
        """Go back to the snapshot, and from there to `state`. A state that does not fit changes nothing."""
        objects = {"": root, **self.objects}
        tensors, toggled, gradients, entries = ({}, set(), {}, {}) if state is None else self._read(objects, state)
        for name, initial in self.tensors.items():
            tensor, wanted = _as_tensor(self.objects[name]), tensors.get(name, initial)
            if tensor.shape != wanted.shape:
                tensor.data = wanted.to(tensor.device, copy=True)
            elif name in tensors or not _equal(tensor, wanted):
                tensor.copy_(wanted)
            if not tensor.is_leaf and not self.learns[name] and tensor._base is None:
                tensor.detach_()  # A sum that was kept in place has taken on the graph of its terms.
            if tensor.is_leaf:
                tensor.requires_grad_(not self.learns[name] if name in toggled else self.learns[name])
                tensor.grad = gradients.get(name)
        for name, before in self.entries.items():
            _fill(objects[name], entries.get(name, before))

    def _read(
        self, objects: dict[str, Any], state: Mapping[str, Tensor]
    ) -> tuple[dict[str, Tensor], set[str], dict[str, Tensor], dict[str, Any]]:
        if OUTLINE not in state:
            raise ValueError("This is not a method's state. Pass all that a method's state_dict() returned.")
        outline = json.loads(state[OUTLINE].cpu().numpy().tobytes())
        if outline["format"] > FORMAT:
            raise ValueError("This state was saved by a newer release of deyo. Upgrade to load it.")
        if outline["signature"] != self.signature:
            raise ValueError(
                f"This state was saved by {outline['signature']}, and this is {self.signature}. "
                "Build the same method on the same model with the same layers."
            )
        hooks = _hook_counts(objects)
        if differing := [name for name, count in outline.get("hooks", {}).items() if hooks.get(name) != count]:
            raise ValueError(
                f"The hooks on self.{differing[0]} changed after setup(). Hooks cannot be saved, so this method would "
                "continue differently. Register them in setup(), or remove them within the step."
            )
        reader, toggled = Reader(objects, self.device, state), set(outline.get("toggled", ()))
        try:
            # In the order of writing, since a later value may refer to an earlier one.
            gradients = {name: reader.read(node) for name, node in outline["gradients"].items()}
            entries = {
                name: _read_entries(reader, self.entries[name], node) for name, node in outline["entries"].items()
            }
            if strangers := {*outline["changed"], *toggled, *gradients} - self.tensors.keys():
                raise KeyError(min(strangers))
            return {name: state[name] for name in outline["changed"]}, toggled, gradients, entries
        except KeyError as error:
            raise ValueError(f"This state does not fit the method: one of them lacks {error}.") from None

    def _copy(self, name: str, tensor: Tensor) -> Tensor:
        twin = self.tensors.get("model." + name.partition(".")[2])  # A teacher starts as the model: keep one copy.
        return twin if twin is not None and _equal(twin, tensor) else tensor.detach().clone()


@contextlib.contextmanager
def unchanged(root: nn.Module, *, by_value: bool = False) -> Iterator[list[str]]:
    """Undo what a block does to a method's attributes, containers, buffers and arrays, without waiting for the device.

    Other tensors may be large, and are not copied. The list gets the names of those that the block changed in place.
    A write through `.data` shows only `by_value`, which reads every tensor on the CPU twice.
    """
    objects, entries = _reach(root)
    arrays = [(value, value.copy()) for value in objects.values() if isinstance(value, np.ndarray)]
    tensors = {name: value for name, value in objects.items() if isinstance(value, Tensor) and not value.is_inference()}
    stamps, spoilt = {name: _stamp(tensor, by_value) for name, tensor in tensors.items()}, list[str]()
    learns = {tensor: tensor.requires_grad for tensor in tensors.values() if isinstance(tensor, nn.Parameter)}
    try:
        for module in objects.values():
            if isinstance(module, nn.Module):
                module._buffers.update({key: kept.clone() for key, kept in module._buffers.items() if kept is not None})
        yield spoilt
    finally:
        for name, before in entries.items():
            _fill(objects[name], before)
        for array, values in arrays:
            array[...] = values
        for parameter, did_learn in learns.items():
            parameter.requires_grad = did_learn
    spoilt += [name for name, tensor in tensors.items() if _stamp(tensor, by_value) != stamps[name]]


def _stamp(tensor: Tensor, by_value: bool) -> object:
    if not (by_value and tensor.is_cpu):
        return tensor._version
    values = tensor.detach().clone(memory_format=torch.contiguous_format).view(-1)
    return tensor._version, zlib.crc32(values.view(torch.uint8).numpy().data)


def copy_class_attributes(method: nn.Module) -> None:
    """Give a method its own copy of each container in its class's body, which would carry one stream into the next."""
    for name in dir(type(method)):
        value = getattr(type(method), name, None)
        if not name.startswith("__") and isinstance(value, (*_CONTAINERS, Tensor, np.ndarray)):
            vars(method)[name] = copy.deepcopy(value)


def _reach(root: nn.Module) -> tuple[dict[str, Any], dict[str, dict[Any, Any]]]:
    """By name, all that a method can reach and change; and the entries of those that are not tensors or arrays."""
    objects: dict[str, Any] = {}
    entries: dict[str, dict[Any, Any]] = {}
    _visit("", root, objects, entries, set())
    return objects, entries


def _visit(name: str, value: Any, objects: dict[str, Any], entries: dict[str, dict[Any, Any]], seen: set[int]) -> None:
    if isinstance(value, tuple):
        for index, item in enumerate(value):
            _visit(f"{name}.{index}", item, objects, entries, seen)
    elif id(value) not in seen and _can_change(name, value):
        seen.add(id(value))
        while name in objects or name == OUTLINE:
            name += "'"
        objects[name] = value
        if isinstance(value, Tensor | np.ndarray):
            return
        entries[name] = _entries(value)
        # A module's tables go first, and under its own name, so that a weight is called what PyTorch calls it.
        tables = _MODULE_TABLES if isinstance(value, nn.Module) else ()
        children = [item for table in tables for item in vars(value)[table].items()]
        for index, (key, child) in enumerate([*children, *entries[name].items()]):
            _visit(f"{name}.{key if isinstance(key, str | int) else index}".lstrip("."), child, objects, entries, seen)


def _hook_counts(objects: dict[str, Any]) -> dict[str, int]:
    modules = {name: vars(value) for name, value in objects.items() if isinstance(value, nn.Module)}
    return {name: sum(len(module.get(table, ())) for table in HOOK_TABLES) for name, module in modules.items()}


def _can_change(name: str, value: Any) -> bool:
    if isinstance(value, (Tensor, nn.Module, types.SimpleNamespace, *_CONTAINERS)):
        return True
    if isinstance(value, str | int | float | type | enum.Enum | None):
        return False
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biufc" and value.flags.writeable
    module = type(value).__module__
    foreign = module.partition(".")[0] in sys.stdlib_module_names or module.startswith("torch._")
    has_slots = bool(getattr(value, "__slots__", None))
    if isinstance(value, _HIDDEN_STATE) or (has_slots and not foreign):
        raise ValueError(
            f"self.{name} is a {type(value).__name__}, whose state cannot be saved, so a resumed stream would differ. "
            "Keep tensors, numbers, lists and ordinary objects, and draw from the global generators, which are "
            "seeded for every step."
        )
    return not foreign and hasattr(value, "__dict__")


def _as_tensor(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else torch.from_numpy(value)


def _equal(a: Tensor, b: Tensor) -> bool:
    return a.dtype == b.dtype and a.device == b.device and torch.equal(a, b)


def _same(a: object, b: object) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, int | float | str) and a == b)


def _same_entries(a: dict[Any, Any], b: dict[Any, Any]) -> bool:
    return len(a) == len(b) and all(map(_same, a, b)) and all(map(_same, a.values(), b.values()))


def _entries(holder: Any) -> dict[Any, Any]:
    if isinstance(holder, dict):
        return dict(holder)
    if isinstance(holder, set):
        return {item: item for item in holder}
    if isinstance(holder, _CONTAINERS):
        return dict(enumerate(holder))
    machinery = _MODULE_MACHINERY if isinstance(holder, nn.Module) else ()
    return {key: value for key, value in vars(holder).items() if key not in machinery}


def _write_entries(writer: Writer, name: str, before: dict[Any, Any], now: dict[Any, Any], ordered: bool) -> Any:
    """Rows of [key, new value], or [key] for an old value. Only a container needs those, for its order.

    An object's other attributes go unmentioned, so its state still loads when a later release has one more.
    """
    rows = []
    for key, value in now.items():
        if key not in before or not _same(value, before[key]):
            rows.append([writer.write(name, key), writer.write(name, value, key)])
        elif ordered:
            rows.append([writer.write(name, key)])
    return {"rows": rows} if ordered else {"rows": rows, "removed": [key for key in before if key not in now]}


def _read_entries(reader: Reader, before: dict[Any, Any], node: Any) -> dict[Any, Any]:
    entries = {key: value for key, value in before.items() if key not in node["removed"]} if "removed" in node else {}
    for written_key, *new in node["rows"]:
        key = reader.read(written_key)
        entries[key] = reader.read(*new) if new else before[key]
    return entries


def _fill(holder: Any, entries: dict[Any, Any]) -> None:
    now = _entries(holder)
    if _same_entries(now, entries):
        return
    if isinstance(holder, list | set | collections.deque):
        holder.clear()
        (holder.update if isinstance(holder, set) else holder.extend)(entries.values())
        return
    table = holder if isinstance(holder, dict) else vars(holder)
    for key in now:
        del table[key]
    for key, value in entries.items():
        table[key] = value
