"""The number of threads that torch computes with."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """Compute with this many threads meanwhile.

    The driver's own work takes one, since more would leave a second OpenMP team behind. OpenMP then counts more threads
    than cores and sleeps at every barrier, which slows a batch-size-1 stream under --in-process by a third.
    """
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
