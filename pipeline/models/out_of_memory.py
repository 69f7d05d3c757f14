"""Recognising a lack of memory. Only torch's own allocator for a GPU raises OutOfMemoryError. The rest use words."""

import re

import torch


def on_the_gpu(error: Exception) -> bool:
    said = re.search("out of memory|ALLOC(ATION)?_FAILED", str(error))
    return isinstance(error, torch.OutOfMemoryError) or bool(said)


def on_the_host(error: Exception) -> bool:
    return "can't allocate memory" in str(error)
