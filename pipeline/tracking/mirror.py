"""Keeping MLflow up to date during a run. The export has a process of its own, so it cannot delay or end the driver.

The driver sends that process lines: the folder and its store as JSON, the id of each stream that has ended, and an
empty line when the run has. The lines that come back are messages for the user, and an empty one is a sign of life.
"""

import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from pipeline.errors import command
from pipeline.messages import say
from pipeline.plan.stream import Stream
from pipeline.store.folder import RunFolder
from pipeline.tracking.export import fallen_behind
from pipeline.tracking.target import Target, TrackingError, is_off

SILENCE_SECONDS = 180  # At the end of a run, an export that makes no progress for this long is given up.


class Mirror:
    """For a folder whose plan is saved before `start`. Without a `target` it does nothing. It never raises an error."""

    def __init__(self, folder: RunFolder, target: Target | None, process: "ExportProcess | None" = None) -> None:
        self._folder, self._target = folder, target
        self._waiting = process
        self._process: ExportProcess | None = None

    @property
    def ui_command(self) -> str | None:
        return command("ui", self._folder.path) if self._target else None

    def start(self) -> None:
        """Catch up in the background on whatever earlier drivers left unmirrored."""
        if self._target:
            with suppress(OSError):  # `finish` tries again, and says so.
                self._running(self._target)

    def update(self, stream: Stream) -> None:
        """Announce that the stream's result or failure was stored."""
        if self._process:
            self._process.send(stream.id)

    def finish(self) -> None:
        """Wait for one whole export."""
        if self._target:
            try:
                self._running(self._target).finish()
            except (OSError, TrackingError) as error:
                say(fallen_behind(self._folder, self._target, error))
            finally:
                self.stop()

    def stop(self) -> None:
        if self._process:
            self._process.kill()

    def _running(self, target: Target) -> "ExportProcess":
        if not (self._process and self._process.is_alive):
            self.stop()
            self._process = self._waiting if self._waiting and self._waiting.is_alive else ExportProcess()
            self._process.follow(self._folder, target)
        return self._process


class ExportProcess:
    """Runs `live.main`."""

    def __init__(self) -> None:
        # -P and the explicit root keep a user's own pipeline.py from being imported in place of this package.
        root = str(Path(__file__).parents[2])
        code = f"import sys; sys.path.insert(0, {root!r}); from pipeline.tracking.live import main; main({os.getpid()})"
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-c", code],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # The driver handles Ctrl-C.
        )
        assert self._child.stdin and self._child.stdout
        self._requests, self._heard = self._child.stdin, 0.0
        os.set_blocking(self._requests.fileno(), False)
        self._listener = threading.Thread(target=self._listen, args=(self._child.stdout,), daemon=True)
        self._listener.start()

    @property
    def is_alive(self) -> bool:
        return not self._requests.closed and self._child.poll() is None

    def follow(self, folder: RunFolder, target: Target) -> None:
        # Not as arguments, where `ps` would show a password.
        self.send(json.dumps([str(folder.path), target.uri, target.experiment, str(target.database or "")]))

    def send(self, line: str) -> None:
        with suppress(OSError, ValueError):  # A full or closed pipe may lose an id. The last export looks at them all.
            self._requests.write(f"{line}\n".encode())

    def finish(self) -> None:
        self.send("")
        self._heard = time.monotonic()
        while self._listener.is_alive():
            if (left := self._heard + SILENCE_SECONDS - time.monotonic()) <= 0:
                raise TrackingError(f"no answer for {SILENCE_SECONDS} s")
            self._listener.join(left)
        if status := self._child.wait():
            raise TrackingError(f"the export ended with status {status}")

    def kill(self) -> None:
        self._child.kill()
        self._requests.close()
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(timeout=0.5)

    def _listen(self, answers: IO[bytes]) -> None:
        with answers:
            for line in answers:
                self._heard = time.monotonic()
                if message := os.fsdecode(line).strip():
                    say(message)


@contextmanager
def early_process(tracking_uri: str | None) -> Iterator[ExportProcess | None]:
    """For a later `Mirror`. It loads MLflow while the driver loads torch, and writes nothing before `start`."""
    process = None
    if not is_off(tracking_uri):
        with suppress(OSError):
            process = ExportProcess()
    try:
        yield process
    finally:
        if process:
            process.kill()
