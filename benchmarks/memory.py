"""The most memory that each method's tensors take at once, counted on the CPU. It needs no card.

python -m benchmarks.memory [METHOD]...

The methods take real steps at full size. But an operator on a large tensor is not computed: it only allocates its
results, and pages that nothing touches cost the CPU nothing. Small tensors are real, for the filters to read.
"""

import copy
import sys
import weakref
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import deyo
from benchmarks.longest_path import Unsuited, eager, images_a_step
from deyo.catalogue import FOR_ANY_MODEL
from pipeline.models.cifar import CIFAR_NETWORKS

LARGE = 2**22  # Bytes.
IMAGENET = {"ResNet-50-BN": "resnet50", "ResNet-50-GN": "resnet50_gn", "ViT-B/16": "vit_base_patch16_224"}
# The methods of the bundled CIFAR grids.
CIFAR = {"source": {}, "bn": {}, "tent": {"optimizer": "adam", "layers": "all"}, "cotta": {"optimizer": "adam"}}


class Counter(TorchDispatchMode):
    """Follows the bytes of all tensors that are made meanwhile. It skips the arithmetic on those above `large`."""

    def __init__(self, large: float = LARGE) -> None:
        super().__init__()
        self.large, self.peak, self.held = large, 0, 0
        self.known: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        large = any(storage.nbytes() > self.large for storage in _storages((args, kwargs)))
        try:
            skip = large and not operator.is_view and torch.Tag.inplace_view not in operator.tags
            results = self.allocate(operator, args, kwargs) if skip else operator(*args, **kwargs)
        except RuntimeError:  # The meta device cannot give a result whose shape depends on the values.
            results = operator(*args, **kwargs)
        for storage in _storages(results):
            if storage not in self.known:
                self.known.add(storage)
                self.add(storage.nbytes())
                weakref.finalize(storage, self.add, -storage.nbytes())
        return results

    def add(self, size: int) -> None:
        self.held += size
        self.peak = max(self.peak, self.held)

    def allocate(self, operator: Any, args: Any, kwargs: Any) -> Any:
        """The operator's results, in the shapes that the meta device gives them."""
        originals: dict[torch.UntypedStorage, Tensor] = {}

        def hollow(tensor: Tensor) -> Tensor:
            twin = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
            originals[twin.untyped_storage()] = tensor
            return twin

        def filled(twin: Tensor) -> Tensor:
            if (given := originals.get(twin.untyped_storage())) is not None:  # Changed in place, or reshaped.
                return given if given.shape == twin.shape else given.view(twin.shape)
            tensor = torch.empty_strided(twin.shape, twin.stride(), dtype=twin.dtype)
            if tensor.nbytes > self.large:
                return tensor
            draws = torch.Generator().manual_seed(0)  # A method may check that two ways to a value agree.
            return tensor.uniform_(generator=draws) if tensor.is_floating_point() else tensor.zero_()

        args, kwargs = tree_map_only(Tensor, hollow, (args, kwargs))
        if "device" in kwargs:
            kwargs["device"] = "meta"
        return tree_map_only(Tensor, filled, operator(*args, **kwargs))


def _storages(values: Any) -> list[torch.UntypedStorage]:
    return [value.untyped_storage() for value in tree_leaves(values) if isinstance(value, Tensor) and value.is_cpu]


def peak(name: str, network: nn.Module, batch: int, side: int, large: float = LARGE, **settings: Any) -> int:
    """In bytes: a worker's network, the method's copy of it, its study of clean images, and two steps."""
    with Counter(large) as counter, sdpa_kernel(SDPBackend.MATH), deyo.seeded(0):  # A GPU worker's attention is plain.
        network = copy.deepcopy(network)
        method = eager(name, network, batch, **settings)
        images = method.normalise(torch.randint(256, (batch, 3, side, side), dtype=torch.uint8))
        method.prepare([(images, torch.zeros(batch, dtype=torch.long))], at_most=batch)
        for _ in range(2):  # The second step has the optimizer's state.
            method(images[: images_a_step(name, method)])
    return counter.peak


def table(methods: dict[str, dict[str, Any]], networks: dict[str, nn.Module], batch: int, side: int) -> None:
    print(f"| GiB at batch {batch} | {' | '.join(networks)} |\n|---|{'---|' * len(networks)}")
    for name, settings in methods.items():
        cells = []
        for network in networks.values():
            try:
                cells.append(f"{peak(name, network, batch, side, **settings) / 2**30:.1f}")
            except Unsuited:
                cells.append("–")
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
    print()


if __name__ == "__main__":
    torch.set_num_threads(1)
    names = sys.argv[1:] or list(FOR_ANY_MODEL)
    table({name: {} for name in names}, {label: timm.create_model(name) for label, name in IMAGENET.items()}, 64, 224)
    networks = {f"`{name}`": build() for name, build in CIFAR_NETWORKS.items()}
    table({name: settings for name, settings in CIFAR.items() if name in names}, networks, 200, 32)
