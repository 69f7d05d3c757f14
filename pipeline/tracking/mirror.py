"""The driver's side of the mirror: it starts the writer when there is something new, and never waits before the end."""

import json
import os
import pickle
import queue
import shlex
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import IO, Any

from pipeline.digests import fingerprint
from pipeline.messages import say
from pipeline.plan.stream import Stream
from pipeline.store.files import Damaged, read_record, write_record
from pipeline.store.folder import RunFolder
from pipeline.tracking.target import OFFLINE, Target, TrackingError, without_password
from pipeline.tracking.writer import Finish

__all__ = ["Mirror", "TrackingError", "sync", "without_password"]

Artifacts = Callable[[], Mapping[str, bytes]]

SILENCE_SECONDS = 180  # At the end of a run, a writer that makes no progress for this long is given up.
# MLflow's own retries block one call for four minutes, and the writer has its own. A user's values win.
DEFAULTS = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "15"}


class Mirror:
    """Keeps MLflow in step with a run folder whose plan is saved. Only a malformed URI raises, and at once."""

    def __init__(
        self, folder: RunFolder, tracking_uri: str | None, experiment: str | None, notify: Callable[[str], None]
    ) -> None:
        self._folder, self._notify = folder, notify
        self._target = Target.of(folder, tracking_uri, experiment)
        self._writer: _WriterProcess | None = None
        self._told = False

    @property
    def ui_command(self) -> str | None:
        return self._target.ui_command if self._target else None

    def start(self) -> None:
        """Catch up in the background on whatever earlier drivers left unmirrored."""
        if self._target and not _Ledger(self._folder, self._target).is_current(artifacts=False):
            self._started()

    def update(self, stream: Stream) -> None:
        """Announce that the stream's result or failure was stored."""
        if writer := self._started():
            writer.send(stream.id)

    def close(self, artifacts: Artifacts | None = None, wait: bool = True) -> bool:
        """Finish, or with `wait=False` stop at once. Returns whether the mirror is complete, as it is when off."""
        if self._target is None:
            return True
        try:
            if not wait:
                return False
            ledger = _Ledger(self._folder, self._target)
            if self._writer is None and ledger.is_current(artifacts is not None):
                return True
            if self._writer is not None and self._writer.has_ended:
                self._stop()
            if writer := self._started():
                writer.finish(artifacts and artifacts())
                ledger.save(artifacts is not None)
            return writer is not None
        except Exception as error:  # The results are safe in the folder, whatever happens to their mirror.
            self._tell(str(error))
            return False
        finally:
            self._stop()

    def _started(self) -> "_WriterProcess | None":
        if self._writer is None and self._target:
            try:
                self._writer = _WriterProcess(self._folder, self._target, self._tell)
            except OSError as error:
                self._tell(str(error))
        return self._writer

    def _stop(self) -> None:
        if self._writer:
            self._writer.stop()
        self._writer = None

    def _tell(self, cause: str) -> None:
        if not self._told:
            self._told = True
            self._notify(
                f"MLflow at {self._target} cannot be written to ({cause}). The run is not affected, and "
                f"`deyo sync {shlex.quote(str(self._folder.path))}` completes the mirror later."
            )


def sync(folder: RunFolder, tracking_uri: str | None, experiment: str | None, artifacts: Artifacts | None) -> int:
    """Check the whole mirror against the files, and mend it. Returns how many streams' runs were written."""
    if (target := Target.of(folder, tracking_uri, experiment)) is None:
        default = shlex.quote(f"sqlite:///{folder.path / 'mlflow.db'}")
        raise TrackingError(f"Tracking is set to 'none'. Name a store, such as --tracking-uri {default}.")
    ledger = _Ledger(folder, target)
    writer = _WriterProcess(folder, target, lambda cause: None)
    try:
        written = writer.finish(artifacts and artifacts())
    except TrackingError as error:
        raise TrackingError(
            f"MLflow at {target} cannot be written to ({error}). Try again later, or give another --tracking-uri."
        ) from None
    finally:
        writer.stop()
    ledger.save(artifacts is not None)
    return written


class _Ledger:
    """Remembers how the folder looked when its mirror was last complete, so that MLflow need not be asked."""

    def __init__(self, folder: RunFolder, target: Target) -> None:
        self.path, self.target = folder.path / "mlflow.json", target
        self.report = folder.path / "report.html"
        streams = [
            [
                stream.id,
                stream.axes,
                [_stamp(folder.directory(stream) / name) for name in ("result.json", "failure.json")],
            ]
            for stream in folder.plan.streams
        ]
        mlflow = [found.version for found in metadata.distributions(name="mlflow")]  # An upgrade outdates a database.
        self.streams = fingerprint([repr(target), target.experiment, folder.plan.run_id, streams, mlflow])

    def state(self, artifacts: bool) -> dict[str, Any]:
        database = self.target.database
        own = database is not None and database.parent == self.path.parent  # Others write to a shared one too.
        state = {"streams": self.streams, "database": database and (_stamp(database) if own else database.exists())}
        return state | ({"report": _stamp(self.report)} if artifacts else {})

    def is_current(self, artifacts: bool) -> bool:
        try:
            return self.state(artifacts).items() <= read_record(self.path).items()
        except (OSError, Damaged):
            return False

    def save(self, artifacts: bool) -> None:
        with suppress(OSError):
            write_record(self.path, self.state(artifacts))


def _stamp(path: Path) -> str:
    try:
        status = path.stat()
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"


class _WriterProcess:
    def __init__(self, folder: RunFolder, target: Target, on_down: Callable[[str], None]) -> None:
        # -P and the explicit root keep a user's own pipeline.py from being imported in place of this package.
        root = str(Path(__file__).parents[2])
        code = f"import sys; sys.path.insert(0, {root!r}); from pipeline.tracking.writer import main; main()"
        with suppress(OSError):  # From here on the mirror may differ from what the ledger says.
            (folder.path / "mlflow.json").unlink(missing_ok=True)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", code],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=DEFAULTS | dict(os.environ) | OFFLINE,
            start_new_session=True,  # Ctrl-C is the driver's to handle.
        )
        self._requests: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        threading.Thread(target=self._feed, args=(self._process.stdin,), daemon=True).start()
        threading.Thread(target=self._listen, args=(self._process.stdout, on_down), daemon=True).start()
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

    def _feed(self, pipe: IO[bytes]) -> None:
        with suppress(OSError), pipe:
            for request in iter(self._requests.get, None):
                pickle.dump(request, pipe)
                pipe.flush()

    def _listen(self, pipe: IO[bytes], on_down: Callable[[str], None]) -> None:
        with pipe:
            for line in pipe:
                with suppress(ValueError):  # A kill may cut a line short.
                    kind, value = json.loads(line)
                    self._answers.put((kind, value))
                    if kind == "down":
                        on_down(value)
                    elif kind == "note":
                        say(value)
        self._answers.put(("failed", f"its writer ended with status {self._process.wait()}"))
