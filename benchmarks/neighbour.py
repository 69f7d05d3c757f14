"""What one other busy process costs a Ray worker with two threads, for each way in which its threads can wait.

python -m benchmarks.neighbour

Run it on an idle Linux machine. It confines itself to two cores, and takes about two minutes.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from cluster import Failed, Finished, Job, Link, Options, Pool, open_pool

SECONDS = 3
ROUNDS = 2
PASSIVE = {"OMP_WAIT_POLICY": "PASSIVE"}
SETTINGS = {
    "OpenMP's default": {},
    "PASSIVE": PASSIVE,
    "GOMP_SPINCOUNT=1000": {"GOMP_SPINCOUNT": "1000"},
    "GOMP_SPINCOUNT=10000": {"GOMP_SPINCOUNT": "10000"},
    "PASSIVE, RAY_worker_niceness=0": PASSIVE | {"RAY_worker_niceness": "0"},
}


class Stepper:
    """Tent on a small ResNet, at batch size 2."""

    def __init__(self) -> None:
        import torch

        import deyo
        from tests.pipeline.lab import toy_network

        torch.set_num_threads(2)
        self.method, self.images = deyo.Tent(toy_network(), batch_size=2), torch.randn(2, 3, 32, 32)
        self.method(self.images)

    def run(self, seconds: float, link: Link) -> tuple[float, int]:
        start, steps = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < seconds:
            self.method(self.images)
            steps += 1
        return elapsed, steps


@contextmanager
def busy_neighbour() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def timed(pool: Pool) -> tuple[float, int]:
    pool.submit(Job("steps", lambda: SECONDS))
    *_, last = pool.events()
    assert isinstance(last, Finished), last.traceback if isinstance(last, Failed) else last
    return last.result


def milliseconds(timings: list[tuple[float, int]]) -> float:
    return 1000 * sum(seconds for seconds, _ in timings) / sum(steps for _, steps in timings)


def main() -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    for variables in SETTINGS.values():
        for name in variables:
            os.environ.pop(name, None)
    print("| Threads wait by | Alone, ms a step | Beside a busy process | Ratio |\n|---|---|---|---|")
    for name, variables in SETTINGS.items():
        options = Options("local", workers=1, gpus_per_worker=0, threads_per_worker=2, environment=variables)
        alone, beside = [], []
        with open_pool("benchmarks.neighbour:Stepper", options) as pool:
            for _ in range(ROUNDS):
                alone.append(timed(pool))
                with busy_neighbour():
                    beside.append(timed(pool))
        quiet, crowded = milliseconds(alone), milliseconds(beside)
        print(f"| {name} | {quiet:.1f} | {crowded:.1f} | {crowded / quiet:.2f} |", flush=True)


if __name__ == "__main__":
    main()
