"""Stopping glibc from handing every large tensor back to the kernel, only to fault its pages in again a step later."""

import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def heap_settings() -> dict[str, str]:
    """For an actor's environment. Only glibc's first heap keeps large blocks, so all threads must share it.

    Huge pages make that heap cheaper to walk, where the kernel offers them.
    """
    return {"MALLOC_ARENA_MAX": "1", "GLIBC_TUNABLES": os.environ.get("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")}


def use_one_heap() -> None:
    """For a process that is already running. Heaps that earlier threads made stay in use."""
    if _GLIBC:
        _GLIBC.mallopt(_M_ARENA_MAX, 1)


def keep_freed_memory() -> None:
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_MAX, 0)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, -1)


def release_freed_memory() -> None:
    if _GLIBC:
        _GLIBC.malloc_trim(0)


@contextmanager
def collecting_garbage() -> Iterator[None]:
    """Free what the block leaves in reference cycles, such as a method's copy of the network."""
    gc.freeze()  # The collector then skips all older objects, which would take it longer than a small stream takes.
    try:
        yield
    finally:
        gc.collect()
        gc.unfreeze()
