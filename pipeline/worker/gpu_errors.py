"""A GPU that fails during a job: one that is full, or one that a CUDA error has spoiled."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from cluster import NeedsWholeGpu, Spoiled
from pipeline.models.out_of_memory import on_the_gpu


@contextmanager
def classifying_gpu_errors(shared_device: bool) -> Iterator[None]:
    """Where another attempt would not do, tell the pool that the job needs a whole GPU, or a new process."""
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
