"""A stand-in for a CUDA device. It computes on the CPU, refuses to mix with it, and counts what a step would cost.

It calls itself "cuda" in Python, so the product's CUDA branches run as they are written. It cannot show what CUDA's
kernels do: their rounding, their speed, their memory, autocast or compilation.

Importing this changes PyTorch for good, and must come before the first backward pass. Give it a process of its own.
"""

import collections
import contextlib
import ctypes
import gc
import threading
import time
from unittest.mock import patch

import torch
from torch.optim.optimizer import _foreach_supported_types
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("standin")
DEVICE, CPU, NAME, aten = torch.device("standin", 0), torch.device("cpu"), "Stand-in", torch.ops.aten
PEAK_MEMORY = 3 * 2**20

COPIES = {aten.copy_, aten._to_copy}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}  # Their indices may lie on the host.
READS = {
    *(aten._local_scalar_dense, aten.equal, aten.allclose, aten._linalg_check_errors),  # The host needs a value,
    *(aten.nonzero, aten.masked_select, aten._unique2, aten.unique_dim, aten.bincount),  # or a size.
    *(aten._linalg_eigh, aten._linalg_svd),
}


class Usage:
    def __init__(self):
        self.operators = collections.Counter()  # What would be launched, by name. Views launch nothing.
        self.waits = collections.Counter()  # Each time that the host would wait for the device, by operator.
        self.pinned = 0  # Tensors made in pinned memory.
        self.seconds = 0.0  # CPU time spent in playing the device.


_counting: list[Usage] = []


@contextlib.contextmanager
def counting():
    _counting.append(usage := Usage())
    try:
        yield usage
    finally:
        _counting.remove(usage)


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    is_cuda = True

    def __new__(cls, inner):
        layout = inner.shape, inner.stride(), inner.storage_offset()
        self = cls._make_wrapper_subclass(cls, *layout, dtype=inner.dtype, device=DEVICE)
        self.inner = inner
        return self

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return _compute(operator, args, kwargs or {})

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, value):
        torch.Tensor.data.__set__(self, value)
        self.inner = value.inner

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"OnDevice({self.inner!r})"

    def __deepcopy__(self, memo):
        twin = OnDevice(self.inner.clone()).requires_grad_(self.requires_grad)
        memo[id(self)] = torch.nn.Parameter(twin, self.requires_grad) if isinstance(self, torch.nn.Parameter) else twin
        return memo[id(self)]


class _Generator:
    """The device's own. As on a GPU, a seed gives other numbers here than on the CPU."""

    def __init__(self):
        self.inner = torch.Generator()
        self.get_state, self.set_state = self.inner.get_state, self.inner.set_state

    def manual_seed(self, seed):
        self.inner.manual_seed(seed ^ 1)

    @contextlib.contextmanager
    def drawing(self):
        host = torch.get_rng_state()
        torch.set_rng_state(self.get_state())
        try:
            yield
        finally:
            self.set_state(torch.get_rng_state())
            torch.set_rng_state(host)


GENERATOR = _Generator()


def _tensors(values):
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def _mapped(function, value):
    if isinstance(value, list | tuple):
        return type(value)([_mapped(function, item) for item in value])
    return function(value) if isinstance(value, torch.Tensor) else value


def _unwrapped(value):
    return _mapped(lambda x: x.inner if isinstance(x, OnDevice) else x, value)


def _check_devices(operator, args, kwargs, on_host, indices):
    """CUDA's rules: only a scalar or an index may come from the host, and nothing may be written there."""
    strays = [x for x in on_host if x.ndim and not any(x is index for index in indices)]
    if strays or (operator._schema.is_mutable and args and any(args[0] is x for x in on_host)):
        raise RuntimeError(f"Expected all tensors to be on the same device, in {operator}.")
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"Expected a generator of the device, in {operator}.")


def _compute(operator, args, kwargs):
    started = time.process_time()
    if kwargs.get("pin_memory"):
        kwargs = kwargs | {"pin_memory": False}
        for usage in _counting:
            usage.pinned += 1
    tensors, target = list(_tensors([*args, *kwargs.values()])), kwargs.get("device")
    there = {id(x.inner): x for x in tensors if isinstance(x, OnDevice)}
    if not there and not (target and target.type == "cuda"):
        return operator(*args, **kwargs)

    kind, on_host = operator.overloadpacket, [x for x in tensors if not isinstance(x, OnDevice)]
    indices = list(_tensors(args[1])) if kind in INDEXING else []
    if there and kind not in COPIES:
        _check_devices(operator, args, kwargs, on_host, indices)
    stays = target.type == "cuda" if target else kind is not aten.copy_ or isinstance(args[0], OnDevice)
    waits = sum(not isinstance(index, OnDevice) or index.dtype == torch.bool for index in indices) + (kind in READS)
    if kind in COPIES and not (target and target.type == "meta"):
        non_blocking = kwargs.get("non_blocking") or any(x is True for x in args[2:])
        waits += not stays or (bool(on_host) and not non_blocking)  # The host cannot use a copy before it is there.

    kwargs = {key: _unwrapped(value) for key, value in kwargs.items() if key != "non_blocking"}
    draws = torch.Tag.nondeterministic_seeded in operator.tags
    with GENERATOR.drawing() if draws else contextlib.nullcontext():
        result = operator(*_unwrapped(args), **kwargs | ({"device": CPU} if target and stays else {}))
    if stays:
        changed = there if operator._schema.is_mutable else {}
        result = _mapped(lambda x: changed[id(x)] if id(x) in changed else OnDevice(x), result)
    for usage in _counting:
        usage.operators[kind.__name__] += not operator.is_view
        usage.waits[kind.__name__] += waits
        usage.seconds += time.process_time() - started
    return result


class _Operators(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return _compute(operator, args, kwargs or {})


def _renamed(value):
    return DEVICE if isinstance(value, str) and value in ("cuda", "cuda:0") else value


class _Functions(TorchFunctionMode):
    """Send "cuda" to the stand-in. Python's numbers and lists go round the dispatcher, so move them by hand."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        args, kwargs = list(args), {key: _renamed(value) for key, value in (kwargs or {}).items()}
        if function is torch.device and _renamed(args[0]) is DEVICE:
            return DEVICE
        if function in (torch.Tensor.to, torch._C._nn._parse_to):
            args = map(_renamed, args)
        elif function is torch.Tensor.cuda:
            return args[0].to(DEVICE, **kwargs)
        elif function is torch.Tensor.pin_memory:
            return torch.empty_like(args[0], pin_memory=True).copy_(args[0])
        elif function in (torch.tensor, torch.as_tensor) and (device := kwargs.pop("device", None)):
            return function(*args, **kwargs).to(device)
        elif function is torch.Tensor.new_tensor:
            return torch.tensor(args[1], dtype=kwargs.get("dtype", args[0].dtype)).to(args[0].device)
        elif function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and isinstance(args[0], OnDevice):
            parts = args[1] if isinstance(args[1], tuple) else (args[1],)
            args[1] = tuple(_as_index(part) if isinstance(part, list) else part for part in parts)
            args[2:] = [args[0].new_full((), x) if isinstance(x, int | float) else x for x in args[2:]]
        return function(*args, **kwargs)


def _as_index(values):
    return torch.tensor(values, dtype=None if values else torch.long)


@contextlib.contextmanager
def _in_this_thread():
    with torch.autograd.set_multithreading_enabled(False), _Functions(), _Operators():
        yield


@contextlib.contextmanager
def plugged_in():
    """Meanwhile this machine has one GPU, also for the threads that start."""
    start = threading.Thread.start

    def start_with_device(thread):
        thread.run = _in_this_thread()(thread.run)
        start(thread)

    answers = {"is_available": True, "device_count": 1, "current_device": 0, "get_device_name": NAME}
    answers |= {"max_memory_allocated": PEAK_MEMORY, "reset_peak_memory_stats": None, "empty_cache": None}
    answers |= {"synchronize": None, "is_current_stream_capturing": False}
    with contextlib.ExitStack() as stack:
        for name, answer in answers.items():  # `autospec` holds each call to the real function's signature.
            stack.enter_context(patch.object(torch.cuda, name, autospec=True, return_value=answer))
        stack.enter_context(patch.object(torch.cuda, "default_generators", (GENERATOR,)))
        stack.enter_context(patch.object(torch.cuda, "manual_seed_all", GENERATOR.manual_seed))
        stack.enter_context(patch.object(threading.Thread, "start", start_with_device))
        stack.enter_context(_in_this_thread())
        yield


def _call_it_cuda():
    """`torch.device` is written in C and takes no new attribute, so write to the dictionary behind the class."""
    real = torch.device.type.__get__
    (attributes,) = gc.get_referents(vars(torch.device))
    attributes["type"] = property(lambda device: "cuda" if real(device) == "standin" else real(device))
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(torch.device))


_call_it_cuda()
_foreach_supported_types.append(OnDevice)  # Optimizers then take the path that they take on a GPU.
