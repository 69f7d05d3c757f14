"""Runs a worker's jobs on a thread of their own, so that the calling thread is free to report on them."""

import bdb
import ctypes
import pickle
import pkgutil
import queue
import sys
import threading
import time
import traceback
import warnings
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from cluster.hangs import Silence
from cluster.jobs import NeedsWholeGpu, Permanent, Spoiled, Unfit
from cluster.link import Abandoned, Link, Mailbox
from cluster.sizing import Shape

POLL_SECONDS = 0.5
UNWIND_SECONDS = 5.0

Kind = Literal["error", "permanent", "lost", "unfit", "cramped", "spoiled"]
KINDS: dict[type, Kind] = {Permanent: "permanent", Unfit: "unfit", NeedsWholeGpu: "cramped", Spoiled: "spoiled"}


@dataclass(frozen=True)
class Fault:
    """Why a job ended without a result. "lost" means that its worker died or hung."""

    kind: Kind
    reason: str
    traceback: str = ""

    @classmethod
    def of(cls, error: BaseException) -> "Fault":
        trace = "".join(traceback.format_exception(error))
        for exception, kind in KINDS.items():
            if isinstance(error, exception):
                return cls(kind, str(error), trace)
        if isinstance(error, bdb.BdbQuit):
            return cls("permanent", "quit from the debugger", trace)
        return cls("error", f"{type(error).__name__}: {error}".removesuffix(": "), trace)


@dataclass(frozen=True)
class Report:
    """What happened since the last poll. The message and the result are pickled."""

    progress: tuple[Any] | None = None
    message: bytes | None = None
    outcome: bytes | Fault | None = None
    warned: tuple[tuple[str, str], ...] = ()
    """The text of each warning, and the place that gave it."""
    printed: tuple[str, ...] = ()


class Runner:
    """Every job runs on the same thread, because libraries keep their device and thread pool for each thread."""

    def __init__(self, shape: Shape, fetch: Callable[[str], Any], hang_seconds: float) -> None:
        self._shape, self._fetch, self._hang_seconds = shape, fetch, hang_seconds
        self._worker: Any = None
        self._busy = False
        self._mailbox = Mailbox()
        self._calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._warned: deque[tuple[str, str]] = deque(maxlen=100)
        self._show_warning, warnings.showwarning = warnings.showwarning, self._keep_warning
        self._polling_thread = threading.current_thread()
        self._thread = threading.Thread(target=self._serve, name="job", daemon=True)
        self._thread.start()

    def load(self, worker: str) -> "Future[str | Fault]":
        """Build the worker, and give its version."""
        version: Future[str | Fault] = Future()

        def build() -> None:
            try:
                self._worker = pkgutil.resolve_name(worker)()
                version.set_result(str(getattr(self._worker, "version", "")))
            except BaseException as error:
                version.set_result(Fault.of(error))

        self._calls.put(build)
        return version

    def start(self, payload: Callable[[], Any]) -> None:
        """Run a job. `payload` is called on the job's thread, so a failure to unpack it is the job's error."""
        mailbox = self._mailbox = Mailbox()
        self._outcome: bytes | Fault | None = None
        self._reported: tuple[Any] | None = None
        self._silence = Silence(self._hang_seconds, _cpu_clock(self._thread))

        def run() -> None:
            outcome: bytes | Fault
            try:
                result = self._worker.run(payload(), Link(mailbox, self._shape, self._fetch))
                outcome = pickle.dumps(result, pickle.HIGHEST_PROTOCOL)
            except BaseException as error:  # A job's sys.exit is its error too.
                outcome = Fault.of(error)
            with mailbox.changed:
                self._outcome = outcome
                mailbox.changed.notify_all()

        self._calls.put(run)

    def poll(self) -> Report:
        """Wait a moment for news. Polling again says that the last report's message has been handled."""
        mailbox = self._mailbox
        with mailbox.changed:
            if mailbox.message is None:
                mailbox.unhandled = False
                mailbox.changed.notify_all()
            mailbox.changed.wait_for(lambda: mailbox.message is not None or self._outcome is not None, POLL_SECONDS)
            message, mailbox.message = mailbox.message, None
            outcome, progress = self._outcome, mailbox.progress
            hang = self._silence.check(mailbox.signs_of_life, excused=mailbox.excuses > 0)
        if hang and outcome is None:
            outcome = Fault("lost", hang, self._stack())
        is_new, self._reported = progress is not self._reported, progress
        warned = tuple(self._warned.popleft() for _ in range(len(self._warned)))
        return Report(progress if is_new else None, message, outcome, warned)

    def stop(self) -> None:
        self._mailbox.stopping = True

    def close(self) -> None:
        """Interrupt the job. A thread that is still in native code when Python exits can abort the process."""
        if self._busy:
            thread = ctypes.c_ulong(self._thread.ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(Abandoned))
        with self._mailbox.changed:
            self._mailbox.abandoned = True
            self._mailbox.changed.notify_all()
        self._calls.put(None)
        self._thread.join(UNWIND_SECONDS)
        self._worker = None
        warnings.showwarning = self._show_warning

    def _keep_warning(
        self, message: Warning | str, category: type[Warning], filename: str, lineno: int, *rest: Any, **named: Any
    ) -> None:
        if threading.current_thread() is self._polling_thread:  # In process, that is the driver's own warning.
            self._show_warning(message, category, filename, lineno, *rest, **named)
        else:
            self._warned.append((f"{category.__name__}: {message}", f"{Path(filename).name}:{lineno}"))

    def _serve(self) -> None:
        with suppress(Abandoned):
            while call := self._calls.get():
                self._busy = True
                call()
                self._busy = False
                del call  # It holds the payload.

    def _stack(self) -> str:
        frame = sys._current_frames().get(self._thread.ident or 0)
        return "The job hung here (most recent call last):\n" + "".join(traceback.format_stack(frame))


def _cpu_clock(thread: threading.Thread) -> Callable[[], float]:
    """Measures this thread alone where the system can, so that Ray's background threads do not count."""
    if thread.ident is None or not hasattr(time, "pthread_getcpuclockid"):
        return time.process_time
    clock = time.pthread_getcpuclockid(thread.ident)
    return lambda: time.clock_gettime(clock)
