"""The number of threads that torch computes with."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """Compute with this many threads inside the `with` block.

    The driver's own work uses one thread. With more, OpenMP would keep a second team of threads, and count more threads
    than cores. It then sleeps at every barrier, which slows a batch-size-1 stream under --in-process by a third.
    """
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
