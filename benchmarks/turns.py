"""Timing commands in short turns, so that a machine whose speed drifts treats them alike.

A contestant is suspended outside its turns, with all that it has started. So each has the machine to itself.
"""

import json
import os
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any

import psutil

Step = dict[str, Any]  # What `reporting.report` sent.


class Contestant:
    def __init__(self, process: psutil.Popen, reports: socket.socket, log: IO[str]) -> None:
        self.process, self.reports, self.log = process, reports, log
        self.family: list[psutil.Process] = [process]
        self.position = 0
        self.steps: list[Step] = []  # Those of the timed turns.

    def warm_up(self, images: int) -> None:
        self._wait_for(images)
        self.family += self.process.children(recursive=True)
        self.tell("suspend")

    def turn(self, images: int) -> float:
        """Let it take this many images more, and return how many it took a second."""
        started = time.perf_counter()
        self.tell("resume")
        steps = self._wait_for(images)
        self.tell("suspend")
        self.steps += steps
        if len({step["process"] for step in self.steps}) > 1:
            raise RuntimeError("The stream has lost its worker, so this timing means nothing.")
        return images / (time.perf_counter() - started)

    def tell(self, action: str) -> None:
        for process in self.family:
            with suppress(psutil.NoSuchProcess):
                getattr(process, action)()

    def _wait_for(self, images: int) -> list[Step]:
        self.position += images
        steps: list[Step] = []
        while not steps or steps[-1]["position"] < self.position:
            try:
                steps.append(json.loads(self.reports.recv(4096)))
            except TimeoutError:
                if self.process.poll() is not None:
                    self.log.seek(0)
                    raise RuntimeError(f"A contestant ended early:\n{self.log.read()}") from None
        return steps


@contextmanager
def contestant(command: Sequence[object], variables: Mapping[str, str], warm_up: int) -> Iterator[Contestant]:
    """Start a command that reports its steps, and suspend it after `warm_up` images."""
    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.TemporaryFile("w+") as log,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as reports,
    ):
        reports.bind(address := f"{folder}/reports")
        reports.settimeout(5)
        environment = {**os.environ, **variables, "BENCHMARK_REPORTS": address}
        process = psutil.Popen(list(map(str, command)), env=environment, stdout=log, stderr=subprocess.STDOUT)
        running = Contestant(process, reports, log)
        try:
            running.warm_up(warm_up)
            yield running
        finally:
            with suppress(psutil.NoSuchProcess):
                process.kill()  # An embedded Ray and a DataLoader's workers end with their parent.
            running.tell("resume")
            psutil.wait_procs(running.family, 30)


def ratio(old: Sequence[float], new: Sequence[float]) -> str:
    """The median of the turns, with their range."""
    ratios = [after / before for before, after in zip(old, new, strict=True)]
    spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(ratios) > 1 else ""
    return f"**{statistics.median(ratios):.2f}×**{spread}"
