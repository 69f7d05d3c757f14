"""What one other busy process costs a Ray worker with two threads, for each way in which its threads can wait.

python -m benchmarks.neighbour [SECONDS_A_TIMING]

Run it on an idle Linux machine. It confines itself to two cores, and takes under two minutes.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from cluster import Failed, Finished, Job, Link, Options, Pool, open_pool
from pipeline.worker.allocator import ONE_HEAP, keep_freed_memory

ROUNDS = 2
SETTINGS = {
    "OpenMP's default": {},
    "`OMP_WAIT_POLICY=PASSIVE`": {"OMP_WAIT_POLICY": "PASSIVE"},
    "`GOMP_SPINCOUNT=10000`": {"GOMP_SPINCOUNT": "10000"},
}
TINY, LARGE = "A tiny ResNet, batch 2", "ResNet-50-GN, batch 1"


class Stepper:
    """Tent at small batch sizes, where threads wait for each other most often."""

    def __init__(self) -> None:
        import timm
        import torch

        import deyo

        keep_freed_memory()
        torch.set_num_threads(2)
        tiny = timm.create_model("resnet18", layers=[1] * 4, channels=[8] * 4, output_stride=16)
        self.steps = {
            TINY: partial(deyo.Tent(tiny, batch_size=2), torch.randn(2, 3, 32, 32)),
            LARGE: partial(deyo.Tent(timm.create_model("resnet50_gn"), batch_size=1), torch.randn(1, 3, 224, 224)),
        }
        for step in self.steps.values():
            step()

    def run(self, task: tuple[str, float], link: Link) -> tuple[float, int]:
        (network, seconds), start, steps = task, time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < seconds:
            self.steps[network]()
            steps += 1
        return elapsed, steps


@contextmanager
def busy_neighbour() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def timed(pool: Pool, network: str, seconds: float) -> tuple[float, int]:
    pool.submit(Job("steps", lambda: (network, seconds)))
    *_, last = pool.events()
    assert isinstance(last, Finished), last.traceback if isinstance(last, Failed) else last
    return last.result


def milliseconds(timings: list[tuple[float, int]]) -> float:
    return 1000 * sum(seconds for seconds, _ in timings) / sum(steps for _, steps in timings)


def main() -> None:
    seconds = float(sys.argv[1]) if sys.argv[1:] else 1.5
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    for name in ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT"):
        os.environ.pop(name, None)
    print("| Threads wait by | Tent on | Alone, ms a step | Beside a busy process | Ratio |\n|---|---|---|---|---|")
    for name, variables in SETTINGS.items():
        options = Options("local", workers=1, gpus_per_worker=0, threads_per_worker=2, environment=ONE_HEAP | variables)
        with open_pool("benchmarks.neighbour:Stepper", options) as pool:
            for network in (TINY, LARGE):
                alone, beside = [], []
                for _ in range(ROUNDS):
                    alone.append(timed(pool, network, seconds))
                    with busy_neighbour():
                        beside.append(timed(pool, network, seconds))
                quiet, crowded = milliseconds(alone), milliseconds(beside)
                print(f"| {name} | {network} | {quiet:.1f} | {crowded:.1f} | {crowded / quiet:.2f} |", flush=True)


if __name__ == "__main__":
    main()
