"""The memory and the checkpoints of a `recurring` stream of 15 million images, beside one a tenth as long.

python -m benchmarks.long_stream

The order, the stream loop, checkpoints, storing and scoring are the real ones, in one process. To save time, no
image is decoded: a network of one layer gets random images of one pixel, 5,000 at a time.
"""

import json
import pickle
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest.mock import patch

import torch

import pipeline
from cluster import Link
from pipeline.data.loader import Images
from pipeline.packing.stand_ins import write_stand_in

NETWORK = """
import torch
from torch import nn

def build():
    torch.manual_seed(0)
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 10), nn.BatchNorm1d(10))
"""


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(home: Path, method: str, visits: int) -> str:
    grid = {
        "dataset": "cifar10-c",
        "scenarios": [{"name": "recurring", "visits": visits, "batch_size": 5000}],
        "models": [{"name": "network.py:build", "input_size": 32, "mean": [0] * 3, "std": [1] * 3}],
        "methods": [method],
        "seeds": [1],
        "threads_per_worker": 1,
    }
    (home / "grid.yaml").write_text(json.dumps(grid))
    sizes, send, streaming = [], Link.send, []

    def batches(_, order, batch_size, *__):
        for start in range(0, len(order), batch_size):
            yield torch.randint(256, (len(order[start : start + batch_size]), 3, 1, 1), dtype=torch.uint8)
        streaming.append(peak_mb())

    def weighed(link, checkpoint):
        sizes.append(len(pickle.dumps(checkpoint)) / 2**20)
        send(link, checkpoint)

    with patch.object(Images, "batches", batches), patch.object(Link, "send", weighed):
        out = home / f"{method}-{visits}"
        result = pipeline.run(home / "grid.yaml", out, in_process=True, tracking_uri="none").iloc[0]
    stored = (out / "streams" / result.stream_id / "predictions.parquet").stat().st_size / 2**20
    return (
        f"{method:6} {result.samples:>10,} images: peak {streaming[-1]:,.0f} MiB while streaming, {peak_mb():,.0f} MiB "
        f"once scored; {len(sizes)} checkpoints, the largest {max(sizes, default=0):.1f} of {sum(sizes):,.0f} MiB; "
        f"predictions.parquet {stored:,.0f} MiB"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        write_stand_in("cifar10-c", Path(scratch, "cifar10-c"))
        Path(scratch, "network.py").write_text(NETWORK)
        for method, visits in (("bn", 10), ("bn", 100), ("source", 100)):
            with ProcessPoolExecutor(1) as fresh:  # So that each peak is its own.
                print(fresh.submit(measure, Path(scratch), method, visits).result(), flush=True)


if __name__ == "__main__":
    main()
