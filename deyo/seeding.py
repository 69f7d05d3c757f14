"""Randomness as a function of a key, so that no generator's state is ever saved."""

import contextlib
import hashlib
import random
from collections.abc import Iterator

import numpy as np
import torch


@contextlib.contextmanager
def seeded(*key: int | str | bytes, device: torch.device | None = None) -> Iterator[None]:
    """Seed the global generators of torch, `random` and NumPy from `key`, and put them back afterwards."""
    parts = (part if isinstance(part, bytes) else str(part).encode() for part in key)
    seed = int.from_bytes(hashlib.blake2b(b"\0".join(parts), digest_size=4).digest())
    # Not torch.manual_seed, which visits every kind of accelerator and is too slow to call for each image.
    generators = [torch.default_generator]
    if device is not None and device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index])
    before = [generator.get_state() for generator in generators]
    python_before, numpy_before = random.getstate(), np.random.get_state()
    for generator in generators:
        generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed ^ 0x9E3779B9)  # With torch's seed, NumPy's Mersenne Twister would give the same numbers.
    try:
        yield
    finally:
        for generator, state in zip(generators, before, strict=True):
            generator.set_state(state)
        random.setstate(python_before)
        np.random.set_state(numpy_before)
