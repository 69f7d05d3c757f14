"""The driver's side of the mirror. It starts the writer when there is news, and waits for it only at the end."""

import os
import queue
import shlex
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib import metadata
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from pipeline.digests import fingerprint
from pipeline.errors import command
from pipeline.files import Damaged, read_record, write_record
from pipeline.messages import say
from pipeline.plan.stream import Stream
from pipeline.scoring.metrics import METRICS
from pipeline.store.folder import RunFolder
from pipeline.tracking.database import OWN
from pipeline.tracking.records import keyed_runs
from pipeline.tracking.target import DEFAULTS, OFFLINE, Target, TrackingError
from pipeline.tracking.writer import Finish

Artifacts = Callable[[], Mapping[str, bytes]]

RECEIPT = "mlflow.json"
SILENCE_SECONDS = 180  # At the end of a run, a writer that makes no progress for this long is given up.


class Mirror:
    """Keeps MLflow in step with a run folder whose plan is saved. Only a malformed URI raises an error."""

    def __init__(
        self, folder: RunFolder, tracking_uri: str | None, experiment: str | None, notify: Callable[[str], None]
    ) -> None:
        self._folder, self._notify = folder, notify
        self._target = Target.of(folder, tracking_uri, experiment)
        self._writer: _WriterProcess | None = None
        self._told = False

    @property
    def ui_command(self) -> str | None:
        return command("ui", self._folder.path) if self._target else None

    def start(self) -> None:
        """Catch up in the background on whatever earlier drivers left unmirrored."""
        if self._target and not _Receipt(self._folder, self._target).holds(but="report"):
            self._announce("")

    def update(self, stream: Stream) -> None:
        """Announce that the stream's result or failure was stored."""
        self._announce(stream.id)

    def close(self, artifacts: Artifacts | None = None, wait: bool = True) -> bool:
        """Finish, or with `wait=False` stop at once. Returns whether the mirror is complete or turned off."""
        try:
            if self._target and wait and (self._writer or not _Receipt(self._folder, self._target).holds()):
                self.finish(artifacts)
            return wait or not self._target
        except Exception as error:  # The results are safe in the folder, whatever happens to their mirror.
            self._tell(str(error))
            return False
        finally:
            self._stop()

    def finish(self, artifacts: Artifacts | None) -> int:
        """Check the whole mirror against the files, and mend it. Returns how many streams' runs were written."""
        assert self._target
        receipt = _Receipt(self._folder, self._target)
        try:
            if self._writer is None or self._writer.has_ended:
                self._stop()
                self._writer = _WriterProcess(self._folder, self._target, self._tell)
            written = self._writer.finish(artifacts and artifacts())
        finally:
            self._stop()
        receipt.save()
        return written

    def _announce(self, stream_id: str) -> None:
        if self._target:
            try:
                self._writer = self._writer or _WriterProcess(self._folder, self._target, self._tell)
                self._writer.send(stream_id)
            except OSError as error:
                self._tell(str(error))

    def _stop(self) -> None:
        if self._writer:
            self._writer.stop()
        self._writer = None

    def _tell(self, cause: str) -> None:
        if not self._told:
            self._told = True
            self._notify(
                f"MLflow at {self._target} cannot be written to ({cause}). The run is not affected, and "
                f"`{command('sync', self._folder.path)}` completes the mirror later."
            )


def sync(folder: RunFolder, tracking_uri: str | None, experiment: str | None, artifacts: Artifacts | None) -> int:
    """`Mirror.finish`, with a message for each failure."""
    if (target := Target.of(folder, tracking_uri, experiment)) is None:
        default = shlex.quote(f"sqlite:///{folder.path / OWN}")
        raise TrackingError(f"Tracking is set to 'none'. Name a store, such as --tracking-uri {default}.")
    try:
        return Mirror(folder, tracking_uri, experiment, lambda _: None).finish(artifacts)
    except TrackingError as error:
        raise TrackingError(
            f"MLflow at {target} cannot be written to ({error}). Try again later, or give another --tracking-uri."
        ) from None


class _Receipt:
    """How the folder looked when its mirror was last complete. While it still looks so, MLflow need not be asked."""

    def __init__(self, folder: RunFolder, target: Target) -> None:
        self.home, self.database = folder.path, target.database
        files = ("result.json", "failure.json")
        runs = keyed_runs(folder.plan).items()
        streams = [[key, s.axes, [_stamp(folder.directory(s) / name) for name in files]] for key, s in runs]
        mlflow = [found.version for found in metadata.distributions(name="mlflow")]  # An upgrade outdates a database.
        self.streams = fingerprint([repr(target), target.experiment, folder.plan.run_id, streams, mlflow, [*METRICS]])

    def holds(self, but: str = "") -> bool:
        with suppress(OSError, Damaged):
            stored = read_record(self.home / RECEIPT)
            return all(stored.get(key) == value for key, value in self._state().items() if key != but)
        return False

    def save(self) -> None:
        with suppress(OSError):
            write_record(self.home / RECEIPT, self._state())

    def _state(self) -> dict[str, Any]:
        # Others write to a shared database too, so we only note that it exists.
        database = (path := self.database) and (_stamp(path) if path.parent == self.home else path.exists())
        return {"streams": self.streams, "database": database, "report": _stamp(self.home / "report.html")}


def _stamp(path: Path) -> str:
    with suppress(OSError):
        return f"{(status := path.stat()).st_size} {status.st_mtime_ns}"
    return ""


class _WriterProcess:
    def __init__(self, folder: RunFolder, target: Target, on_down: Callable[[str], None]) -> None:
        # -P and the explicit root keep a user's own pipeline.py from being imported in place of this package.
        root = str(Path(__file__).parents[2])
        code = f"import sys; sys.path.insert(0, {root!r}); from pipeline.tracking.writer import main; main()"
        with suppress(OSError):  # From here on the mirror may differ from what the receipt says.
            (folder.path / RECEIPT).unlink(missing_ok=True)
        self._link, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", code],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=DEFAULTS | dict(os.environ) | OFFLINE,
                start_new_session=True,  # The driver handles Ctrl-C.
            )
        self._requests: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        threading.Thread(target=self._feed, daemon=True).start()
        threading.Thread(target=self._listen, args=(on_down,), daemon=True).start()
        self.send((folder.path, target, os.getpid()))  # Not as an argument, where `ps` would show a password.

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def send(self, request: object) -> None:
        self._requests.put(request)

    def finish(self, artifacts: Mapping[str, bytes] | None) -> int:
        self.send(Finish(None if artifacts is None else dict(artifacts)))
        with suppress(queue.Empty):
            while True:
                kind, value = self._answers.get(timeout=SILENCE_SECONDS)
                if kind == "done":
                    return int(value)
                if kind == "failed":
                    raise TrackingError(value)
        raise TrackingError(f"no answer for {SILENCE_SECONDS} s")

    def stop(self) -> None:
        self.send(None)
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=0.5)

    def _feed(self) -> None:
        with suppress(OSError):
            for request in iter(self._requests.get, None):
                self._link.send(request)

    def _listen(self, on_down: Callable[[str], None]) -> None:
        with suppress(EOFError, OSError):
            while True:
                kind, value = self._link.recv()
                if tell := {"down": on_down, "note": say}.get(kind):
                    tell(value)
                self._answers.put((kind, value))
        self._answers.put(("failed", f"its writer ended with status {self._process.wait()}"))
