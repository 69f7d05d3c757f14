"""The inside of an actor."""

import io
import os
import pickle
import sys
from collections import deque
from dataclasses import replace
from typing import Any

import ray

from cluster.runner import Fault, Report, Runner
from cluster.sizing import Shape


class Host:
    def __init__(self, threads: int, gpus: float, hang_seconds: float) -> None:
        os.environ["OMP_NUM_THREADS"] = str(threads)
        if not gpus:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Otherwise an actor that asked for no GPU sees them all.
        self._shared: dict[str, Any] = {}
        self._runner = Runner(Shape(threads, gpus), lambda key: ray.get(self._shared[key]), hang_seconds)
        self._output = sys.stdout = _Lines()

    def load(self, worker: str) -> str | Fault:
        return self._runner.load(worker).result()

    def start(self, payload: bytes, shared: dict[str, Any]) -> Report:
        self._shared.update(shared)
        self._runner.start(lambda: pickle.loads(payload))
        return self.poll(stop=False)

    def poll(self, stop: bool) -> Report:
        if stop:
            self._runner.stop()
        return replace(self._runner.poll(), printed=self._output.take())


class _Lines(io.TextIOWrapper):
    """Standard output that keeps its last lines for the driver, so that users can debug with `print`."""

    def __init__(self) -> None:
        super().__init__(io.FileIO(1, "w", closefd=False), "utf-8", "backslashreplace", write_through=True)
        self._lines: deque[str] = deque(maxlen=100)
        self._unfinished = ""

    def write(self, text: str) -> int:
        *lines, rest = (self._unfinished + text).split("\n")
        self._lines.extend(lines)
        self._unfinished = rest[-10_000:]
        return super().write(text)

    def take(self) -> tuple[str, ...]:
        return tuple(self._lines.popleft() for _ in range(len(self._lines)))
