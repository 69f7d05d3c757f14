"""How a running job talks to the driver."""

import pickle
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from cluster.sizing import Shape


class Abandoned(BaseException):
    """Raised inside a job to end it, when its pool has closed."""


class Mailbox:
    """The state of one run of a job, shared by the job's thread and the thread that reports to the driver."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.signs_of_life = 0
        self.excuses = 0  # How many `patient` blocks are open.
        self.progress: tuple[Any] | None = None  # In a tuple, so that None and a repeated value count as news.
        self.message: bytes | None = None  # Waiting to be picked up.
        self.unhandled = False  # From `send` until the driver has dealt with the message.
        self.stopping = False
        self.abandoned = False


class Link:
    """The second argument of a worker's `run`."""

    def __init__(self, mailbox: Mailbox, shape: Shape, fetch: Callable[[str], Any]) -> None:
        self.threads = shape.threads
        self.gpus = shape.gpus
        """0 means the CPU."""
        self.gpu_optional = shape.gpu_optional
        self.shared_device = 0 < shape.gpus < 1
        self._mailbox = mailbox
        self._fetch = fetch

    @property
    def stopping(self) -> bool:
        """The driver is about to end: send what should be kept, and return."""
        return self._mailbox.stopping

    def progress(self, value: Any) -> None:
        """Show that the job is alive. Call it at every step: the driver reads the newest value twice a second."""
        self._mailbox.progress = (value,)
        self._mailbox.signs_of_life += 1

    def send(self, value: Any) -> None:
        """Send a copy of `value`. Blocks only while the driver has not handled the previous one."""
        mailbox = self._mailbox
        with self.patient():
            message = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
            with mailbox.changed:
                mailbox.changed.wait_for(lambda: mailbox.abandoned or not mailbox.unhandled)
                if mailbox.abandoned:
                    raise Abandoned
                mailbox.message, mailbox.unhandled = message, True
                mailbox.changed.notify_all()

    def fetch(self, key: str) -> Any:
        """The value that the driver offered with `pool.share`. Do not change it."""
        with self.patient():
            return self._fetch(key)

    @contextmanager
    def patient(self) -> Iterator[None]:
        """Use this around a download or a compilation. A long silence inside does not count as a hang."""
        mailbox = self._mailbox
        with mailbox.changed:
            mailbox.excuses += 1
        try:
            yield
        finally:
            with mailbox.changed:
                mailbox.excuses -= 1
                mailbox.signs_of_life += 1
