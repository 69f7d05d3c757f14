"""How a contestant says that it has made a step. As a plug-in, this file gives Tent and DeYO that do so."""

import json
import os
import resource
import socket
import sys

import torch
from torch import Tensor

import deyo


def report(position: int, **counts: int) -> None:
    """`position` is the number of images so far."""
    step = {"position": position, "process": os.getpid(), "peak": _peak(), **counts}
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line:
        line.sendto(json.dumps(step).encode(), os.environ["BENCHMARK_REPORTS"])


def _peak() -> int:
    """Of the tensors on a GPU, or else of this process, in bytes."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
        return torch.cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


class Tent(deyo.Tent):
    def step(self, images: Tensor) -> Tensor:
        logits = super().step(images)
        report(self.position + len(images))
        return logits


class DeYO(deyo.DeYO):
    def step(self, images: Tensor) -> Tensor:
        logits = super().step(images)
        counts = {name: int(self.records[name].sum()) for name in ("confident", "selected")}
        report(self.position + len(images), **counts)
        return logits
