"""One worker in the driver's own process: no Ray, and a debugger works."""

import math
import socket
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import Any

from cluster.events import Remark, Started
from cluster.jobs import Options
from cluster.pool import Pool, Ticket, no_usable_worker
from cluster.runner import POLL_SECONDS, Fault, Runner
from cluster.sizing import own_shape

SPOILED = (
    "That error has spoiled this process, so the run stops here. The work so far is saved, and the rest is pending. "
    "Resume in a new process. Without --in-process, a run goes on after such an error."
)


class InProcessPool(Pool):
    def __init__(self, worker: str, options: Options) -> None:
        super().__init__(options)
        self._worker = worker
        self._shape = own_shape(options.threads_per_worker, options.gpus_per_worker)
        self._runner: Runner | None = None
        self._loading: Future[str | Fault] = Future()
        self._ticket: Ticket | None = None

    def stop(self) -> None:
        super().stop()
        if self._runner:
            self._runner.stop()

    def close(self) -> None:
        if self._runner:
            self._runner.close()
            self._runner = None

    def _store(self, read: Callable[[], Any]) -> Any:
        return read  # Each fetch reads the value again, so that no second copy stays in memory.

    def _advance(self) -> None:
        if self._runner is None:
            # Hangs are not detected: a thread cannot be killed, and a job at a breakpoint would look hung.
            self._runner = Runner(self._shape, lambda key: self._shared[key](), hang_seconds=math.inf)
            self._loading = self._runner.load(self._worker)
        elif self._ticket:
            self._watch(self._runner, self._ticket)
        elif wait([self._loading], POLL_SECONDS).done:
            self._start(self._runner)

    def _start(self, runner: Runner) -> None:
        node = socket.gethostname()
        if objection := self._objection(self._loading.result(), node):
            raise no_usable_worker(objection)
        if taken := self._take():
            self._ticket, payload = taken
            runner.start(lambda: payload)
            self._outbox.append(Started(self._ticket.job.id, node))

    def _watch(self, runner: Runner, ticket: Ticket) -> None:
        if self._stopping:
            runner.stop()  # The signal may have come just as the job was starting.
        report = runner.poll()
        match report.outcome:
            case Fault("unfit", reason):
                raise no_usable_worker(reason)
            case Fault("spoiled") as fault:
                self._receive(ticket, replace(report, outcome=replace(fault, kind="permanent")))
                self._outbox.append(Remark(SPOILED))
                self.stop()
            case Fault(kind) if kind != "permanent":
                self._receive(ticket, report)
                self.close()  # The next attempt gets a new worker object, though in the same process.
            case _:
                self._receive(ticket, report)
        if report.outcome is not None:
            self._ticket = None
