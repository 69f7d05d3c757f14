"""What every pool does alike: the queue, the order of events, and when a job is given up."""

import bisect
import itertools
import pickle
import time
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from cluster.events import Event, Failed, Finished, Message, Progress, Remark, Retrying
from cluster.jobs import ClusterError, Job, Options, Permanent
from cluster.runner import Fault, Report
from cluster.sizing import Shape

GRACE_SECONDS = 5.0
MAX_LOSSES = 100  # Ends a job that sends something at every start and then kills its worker.


@dataclass
class Ticket:
    """A job with its history."""

    job: Job
    number: int
    node: str = ""  # Where it runs, or last ran.
    errors: list[str] = field(default_factory=list)  # These three hold the node of each.
    losses: list[str] = field(default_factory=list)
    losses_in_silence: list[str] = field(default_factory=list)
    whole_gpu: bool = False

    def forgive(self, node: str) -> None:
        """Give back the attempts that a bad node has cost."""
        for faults in (self.errors, self.losses, self.losses_in_silence):
            faults[:] = [other for other in faults if other != node]


class Pool(ABC):
    def __init__(self, options: Options) -> None:
        self._options = options
        self._queues: dict[Shape | None, list[Ticket]] = defaultdict(list)  # The next job is the last in its list.
        self._open: set[str] = set()
        self._numbers = itertools.count()
        self._outbox: deque[Event] = deque()
        self._shared: dict[str, Any] = {}
        self._warned: set[str] = set()
        self._stopping = False

    def submit(self, job: Job) -> None:
        """Queue a job, before or during `events`."""
        if job.id in self._open:
            raise ValueError(f"The job {job.id!r} is already queued or running.")
        self._open.add(job.id)
        self._enqueue(Ticket(job, next(self._numbers)))

    def share(self, key: str, read: Callable[[], Any]) -> None:
        """Let jobs that start from now on get a large value with `link.fetch(key)`. A key keeps its first value."""
        if key not in self._shared:
            self._shared[key] = self._store(read)

    def stop(self) -> None:
        """Start nothing new, and give running jobs a few seconds to save. Safe in a signal handler."""
        self._stopping = True

    def events(self) -> Iterator[Event]:
        """Run the jobs. Ends when none is queued or running, or soon after `stop`."""
        deadline = None
        while True:
            while self._outbox:
                yield self._outbox.popleft()
            if self._stopping:
                deadline = deadline or time.monotonic() + GRACE_SECONDS
                running = len(self._open) - sum(map(len, self._queues.values()))
                if not running or time.monotonic() > deadline:
                    return
            elif not self._open:
                return
            self._advance()

    @abstractmethod
    def close(self) -> None:
        """End the workers. `open_pool` does this."""

    @abstractmethod
    def _advance(self) -> None:
        """Start what can start and wait a moment for news. All earlier events have been handled by now."""

    @abstractmethod
    def _store(self, read: Callable[[], Any]) -> Any:
        """What a worker needs in order to fetch the value."""

    def _shape_for(self, ticket: Ticket) -> Shape | None:
        """The size of worker that the job waits for. None where there is only one size."""
        return None

    def _enqueue(self, ticket: Ticket) -> None:
        bisect.insort(self._queues[self._shape_for(ticket)], ticket, key=lambda t: (t.job.cost, -t.number))

    def _take(
        self, shape: Shape | None = None, suits: Callable[[Ticket], bool] = lambda _: True
    ) -> tuple[Ticket, Any] | None:
        """The costliest queued job that suits the worker, and its payload."""
        queue = self._queues[shape]
        for place in reversed(range(len(queue))):
            if self._stopping or not suits(queue[place]):
                continue
            ticket = queue.pop(place)
            try:
                return ticket, ticket.job.payload()
            except Permanent as error:
                self._settle(ticket, Fault.of(error))
        return None

    def _receive(self, ticket: Ticket, report: Report) -> None:
        job_id = ticket.job.id
        self._outbox.extend(Remark(line) for line in report.printed)
        for text, place in report.warned:
            if text not in self._warned:
                self._warned.add(text)
                self._outbox.append(Remark(f"{place}: {text}"))
        if report.progress is not None:
            self._outbox.append(Progress(job_id, report.progress[0]))
        if report.message is not None:
            ticket.losses_in_silence.clear()
            self._outbox.append(Message(job_id, pickle.loads(report.message)))
        if isinstance(report.outcome, Fault):
            self._settle(ticket, report.outcome)
        elif report.outcome is not None:
            self._open.remove(job_id)
            self._outbox.append(Finished(job_id, pickle.loads(report.outcome)))

    def _settle(self, ticket: Ticket, fault: Fault) -> None:
        """Queue the job again, or fail it."""
        attempts, reason, error = self._options.attempts, fault.reason, None
        if fault.kind == "permanent":
            error = fault.reason
        elif self._stopping or fault.kind == "unfit":
            pass  # Not the job's fault. The signal that stops the driver may have hit the worker too.
        elif fault.kind == "cramped" and not ticket.whole_gpu:
            ticket.whole_gpu = True
            reason = f"it found no room on a shared GPU, and now gets a whole one. {reason}"
        elif fault.kind != "lost":
            ticket.errors.append(ticket.node)
            if len(ticket.errors) >= attempts:
                error = fault.reason
        else:
            ticket.losses.append(ticket.node)
            ticket.losses_in_silence.append(ticket.node)
            # Allow twice as many losses as attempts, so that unreliable machines do not fail a sound job.
            if len(ticket.losses_in_silence) >= 2 * attempts or len(ticket.losses) >= MAX_LOSSES:
                error = f"lost its worker {len(ticket.losses)} times, the last time because {fault.reason}"
        if error is not None:
            self._open.remove(ticket.job.id)
            self._outbox.append(Failed(ticket.job.id, error, fault.traceback))
            return
        self._enqueue(ticket)
        if not self._stopping:
            self._outbox.append(Retrying(ticket.job.id, reason))

    def _objection(self, loaded: str | Fault, node: str) -> str | None:
        """Why this worker must not run jobs, or None if it may. `loaded` is its answer to `Runner.load`."""
        if isinstance(loaded, Fault):
            return f"The worker cannot start on {node}: {loaded.reason}. Check what is installed there."
        if self._options.version and loaded != self._options.version:
            return (
                f"The worker on {node} has version {loaded}, but the driver has {self._options.version}. "
                "Install the same version on every node."
            )
        return None


def no_usable_worker(*objections: str) -> ClusterError:
    return ClusterError("No usable worker. " + "\n".join(objections))
