"""Setting up the process and its device for speed and for repeatable bits."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

from pipeline.models.threads import using_threads
from pipeline.worker.allocator import keep_freed_memory, release_freed_memory
from pipeline.worker.openmp import spin_only_on_free_cores


def device_for(use_gpu: bool) -> torch.device:
    return torch.device("cuda" if use_gpu and torch.cuda.is_available() else "cpu")


@contextmanager
def prepared_device(use_gpu: bool, threads: int, precision: str = "float32") -> Iterator[torch.device]:
    """Give the device for one job. Its memory is handed back afterwards, so the next job's peak is its own."""
    device = device_for(use_gpu)
    keep_freed_memory()
    if threads > 1:
        spin_only_on_free_cores()
    if device.type == "cuda":
        _make_repeatable(tf32=precision == "tf32")
        torch.cuda.reset_peak_memory_stats()
    try:
        with using_threads(threads):
            yield device
    finally:
        if device.type == "cuda":
            torch.cuda.empty_cache()
        release_freed_memory()


def _make_repeatable(tf32: bool) -> None:
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    # PyTorch allows TF32 in convolutions by default. Its 10-bit mantissa is more than rounding, so here it is opt-in.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32
    torch.backends.cudnn.benchmark = False
    torch.use_deterministic_algorithms(True, warn_only=True)
    # That mode would also fill every new tensor, a thousand more kernels in a step of ResNet-50.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    # With `warn_only`, the fused attention kernels keep a backward pass that is not repeatable.
    torch.backends.cuda.enable_flash_sdp(False)
    torch.backends.cuda.enable_mem_efficient_sdp(False)
    torch.backends.cuda.enable_cudnn_sdp(False)


def peak_memory_mb(device: torch.device) -> float:
    """Tensors on a GPU; on the CPU, the whole process, which `keep_freed_memory` holds at its peak."""
    used = torch.cuda.max_memory_allocated() if device.type == "cuda" else psutil.Process().memory_info().rss
    return used / 2**20


def wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize()


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"
