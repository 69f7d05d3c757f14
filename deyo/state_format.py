"""Write the values that a method made along the way as JSON and named tensors, and read them back."""

import collections
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "Size": torch.Size}
_MAPPINGS: dict[str, Any] = {"dict": dict, "OrderedDict": collections.OrderedDict, "Counter": collections.Counter}
_FACTORIES: dict[str, Any] = {"list": list, "dict": dict, "set": set, "int": int, "float": float}


class Writer:
    """Collects tensors. The `known` objects exist in every fresh instance, so their names are enough."""

    def __init__(self, known: Mapping[str, Any], device: torch.device) -> None:
        self.known, self.device = known, device
        self.names = {id(value): name for name, value in known.items()}
        self.tensors: dict[str, Tensor] = {}
        self.written: dict[int, tuple[int, object]] = {}

    def keep(self, name: str, tensor: Tensor) -> str:
        self.tensors[name] = tensor.detach().clone(memory_format=torch.contiguous_format)
        return name

    def write(self, name: str, value: Any, key: object = "") -> Any:
        """Return JSON for `value`, which lies under `key` in the thing called `name`."""
        if value is None or type(value) in (bool, int, float, str):
            return value
        if id(value) in self.names:
            return {"known": self.names[id(value)]}
        if id(value) in self.written:  # Two names for one list must still be one list after loading.
            return {"again": self.written[id(value)][0]}
        node = self._describe(f"{name}.{self.names.get(id(key), key)}".strip("."), value)
        self.written[id(value)] = (len(self.written), value)
        return {**node, "number": self.written[id(value)][0]}

    def _describe(self, name: str, value: Any) -> dict[str, Any]:
        kind = type(value)
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
            return {"numpy": self._keep_new(name, torch.from_numpy(np.array(value))), "scalar": kind is not np.ndarray}
        if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
            return {
                "tensor": self._keep_new(name, value),
                # The memory format decides which kernels run, and so the last bit.
                "strides": torch.empty_like(value, device="meta").stride(),
                "on_host": value.device != self.device,
                "learns": value.is_leaf and value.requires_grad,
            }
        if kind in _SEQUENCES.values() or kind is collections.deque:
            items = [self.write(name, item, index) for index, item in enumerate(value)]
            return {"sequence": kind.__name__, "items": items, "maxlen": getattr(value, "maxlen", None)}
        if kind in _MAPPINGS.values() or getattr(value, "default_factory", None) in _FACTORIES.values():
            items = [[self.write(name, key), self.write(name, item, key)] for key, item in value.items()]
            factory = getattr(value, "default_factory", dict).__name__
            return {"mapping": kind.__name__, "items": items, "factory": factory}
        raise TypeError(
            f"self.{name} is a {kind.__name__} that was made after setup(), so it cannot be saved and a resumed stream "
            "would differ. Make modules, parameters, optimizers and other objects in setup(). Tensors, arrays, "
            "numbers, text, and lists and dicts of them may appear at any time."
        )

    def _keep_new(self, name: str, tensor: Tensor) -> str:
        while name in self.tensors or name in self.known or name == "outline":
            name += "'"
        return self.keep(name, tensor)


class Reader:
    """The inverse of `Writer`."""

    def __init__(self, known: Mapping[str, Any], device: torch.device, tensors: Mapping[str, Tensor]) -> None:
        self.known, self.device, self.tensors = known, device, tensors
        self.made: dict[int, Any] = {}

    def read(self, node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        if "known" in node:
            return self.known[node["known"]]
        if "again" in node:
            return self.made[node["again"]]
        self.made[node["number"]] = self._make(node)
        return self.made[node["number"]]

    def _make(self, node: dict[str, Any]) -> Any:
        if "numpy" in node:
            array = self.tensors[node["numpy"]].cpu().numpy().copy()
            return array[()] if node["scalar"] else array
        if "tensor" in node:
            saved, device = self.tensors[node["tensor"]], "cpu" if node["on_host"] else self.device
            tensor = torch.empty_strided(saved.shape, node["strides"], dtype=saved.dtype, device=device)
            return tensor.copy_(saved).requires_grad_(node["learns"])
        if "sequence" in node:
            items = [self.read(item) for item in node["items"]]
            kind = node["sequence"]
            return collections.deque(items, node["maxlen"]) if kind == "deque" else _SEQUENCES[kind](items)
        pairs = {self.read(key): self.read(item) for key, item in node["items"]}
        kind = node["mapping"]
        return (
            _MAPPINGS[kind](pairs) if kind in _MAPPINGS else collections.defaultdict(_FACTORIES[node["factory"]], pairs)
        )
