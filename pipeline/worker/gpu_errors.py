"""Telling the pool which of a GPU's errors call for more than another attempt."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from cluster import NeedsWholeGpu, Spoiled
from pipeline.models.out_of_memory import on_the_gpu


@contextmanager
def told_to_the_pool(shared_device: bool) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"
        out_of_memory = on_the_gpu(error)
        if out_of_memory and shared_device:
            raise NeedsWholeGpu(reason) from error
        if ("CUDA error" in reason and not out_of_memory) or not _gpu_answers():
            raise Spoiled(reason) from error
        raise


def _gpu_answers() -> bool:
    """After an illegal access or a failed assertion in a kernel, every CUDA call in the process fails."""
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True
