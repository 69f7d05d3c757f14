"""A DeYO step under `precision: bf16` or `compile: true`, against plain float32. It counts one thread's CPU time.

python -m benchmarks.precision [SETTING:PRESET:BATCH]...
"""

import copy
import os
import statistics
import sys
import tempfile

import torch

import deyo
from benchmarks.material import random_network
from benchmarks.speed import ratio
from deyo.network import run_as
from pipeline.models.speed import speed_up
from pipeline.worker.allocator import keep_freed_memory

ROWS = ["bf16:resnet50-bn:8", "bf16:resnet50-gn:1", "bf16:vit-base-ln:4", "compile:resnet18-bn:16"]
TURNS = 3


def method(network: torch.nn.Module, batch_size: int, setting: str) -> deyo.Method:
    """DeYO, selecting every image."""
    precision = "float32" if setting == "compile" else setting
    speed_up(network := copy.deepcopy(network), 224, precision)
    run_as(network, None, precision, compile=setting == "compile")
    return deyo.DeYO(network, batch_size=batch_size, entropy_filter=False, plpd_threshold=-1.0)


def seconds(adapted: deyo.Method, images: torch.Tensor) -> float:
    """With the time of child processes, such as the C++ compiler."""
    before = sum(os.times()[:4])
    adapted(images)
    return sum(os.times()[:4]) - before


def row(setting: str, preset: str, batch_size: int) -> str:
    network = random_network(preset).eval()
    images = torch.randn(batch_size, 3, 224, 224)
    sides = [method(network, batch_size, name) for name in ("float32", setting)]
    first = [seconds(side, images) for side in sides]
    plain, other = zip(*([batch_size / seconds(side, images) for side in sides] for _ in range(TURNS)), strict=True)
    rates = f"{statistics.median(plain):.1f} → {statistics.median(other):.1f}"
    return f"| `{setting}` | `{preset}` | {batch_size} | {ratio(plain, other)} | {rates} | {first[1]:.0f} s |"


if __name__ == "__main__":
    keep_freed_memory()
    torch.set_num_threads(1)
    print("| Setting | Model | Batch | Speed | Images/s | First step |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as cache:  # So that nothing has been compiled before.
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=cache, TORCHINDUCTOR_COMPILE_THREADS="1")
        for setting, preset, batch_size in (words.split(":") for words in sys.argv[1:] or ROWS):
            print(row(setting, preset, int(batch_size)), flush=True)
