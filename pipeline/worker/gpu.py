"""Whether torch can compute on the job's GPU, and what to install if it cannot."""

import os

import torch

from cluster import Link, NeedsWholeGpu, Unfit
from pipeline.models.out_of_memory import on_the_gpu

_WHAT_TO_INSTALL = (
    "The default torch wheel is built for CUDA 13. It needs NVIDIA driver 580 or later, and has no kernels for cards "
    "older than Turing, such as the V100 and P100. For an older driver or card, install torch and torchvision for "
    "CUDA 12.6, which PyTorch publishes up to torch 2.14."
)


class GpuTaken(RuntimeError):
    """Another process has filled the card, or has it to itself. A later attempt may work."""


def require_gpu(link: Link) -> None:
    """Raise `Unfit` if the job should have a GPU and torch cannot compute on it. The CPU might take days."""
    if not link.gpus or (link.gpu_optional and not gpu_granted() and not torch.cuda.is_available()):
        return
    try:
        fault = gpu_fault()
    except GpuTaken as error:
        if link.shared_device:
            raise NeedsWholeGpu(str(error)) from error
        raise
    if fault:
        raise Unfit(f"torch {torch.__version__} cannot use a GPU: {fault} To use the CPU, set `gpus_per_worker: 0`.")


def gpus_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def gpu_granted() -> bool:
    """By Slurm, say."""
    return "CUDA_VISIBLE_DEVICES" in os.environ and not gpus_hidden()


def gpu_fault() -> str | None:
    """Why torch cannot compute on a GPU here, and what to install. None if it can. Raises `GpuTaken`."""
    try:
        # A kernel has to run, since torch calls a card available even when it has no kernels for it.
        torch.ones(1, device="cuda").add(1).item()
    except AssertionError:
        return f"it was built without CUDA. Install a CUDA build. {_WHAT_TO_INSTALL}"
    except RuntimeError as error:
        cause = str(error).splitlines()[0].rstrip(".")
        if on_the_gpu(error) or "busy or unavailable" in cause:  # The latter from a card in exclusive-process mode.
            raise GpuTaken(f"{cause}. Another process seems to hold the card: see nvidia-smi.") from error
        return f"{cause}. {_WHAT_TO_INSTALL}"
    return None
