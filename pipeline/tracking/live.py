"""The process that exports a folder while it runs. `mirror.py` starts it, and says what the two exchange."""

import json
import os
import queue
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from pipeline.store.folder import RunFolder
from pipeline.tracking import database
from pipeline.tracking.export import Export, fallen_behind, quiet_mlflow
from pipeline.tracking.target import Target, TrackingError

LONGEST_WAIT_SECONDS = 30


def main(driver: int) -> None:
    lines: queue.SimpleQueue[str] = queue.SimpleQueue()
    ended = threading.Event()
    threading.Thread(target=_read, args=(lines, ended), daemon=True).start()
    threading.Thread(target=_end_with, args=(driver,), daemon=True).start()
    answers, sys.stdout = sys.stdout.fileno(), sys.stderr  # What a library prints is no message for the user.

    def tell(message: str = "") -> None:
        os.write(answers, os.fsencode(f"{message}\n"))

    with quiet_mlflow():
        if lines.empty():
            with suppress(Exception):  # The export meets the same error, and reports it.
                database.blank()  # The driver is still planning, so this costs the run no time.
        path, uri, experiment, file = json.loads(lines.get())
        folder, target = RunFolder(path), Target(uri, experiment, Path(file) if file else None)
        export, told, wait = Export(folder, target, tell, on_progress=tell), False, 1
        while True:
            try:
                if not ended.is_set():
                    export.streams()
                    wait = 1
                    for stream_id in iter(lines.get, ""):
                        export.streams(only=stream_id)
                export.everything()
                break
            except TrackingError as error:
                if export.is_down and not told:
                    tell(fallen_behind(folder, target, error))
                    told = True
                if export.is_down and ended.is_set():
                    break
                ended.wait(wait)
                wait = min(2 * wait, LONGEST_WAIT_SECONDS)
    os._exit(0)  # Unloading MLflow would keep the driver waiting.


def _read(lines: queue.SimpleQueue[str], ended: threading.Event) -> None:
    for line in sys.stdin:
        if line == "\n":
            ended.set()
        lines.put(line.strip())


def _end_with(driver: int) -> None:
    """The pipe cannot tell that the driver was killed: a process that it forked may keep it open."""
    while os.getppid() == driver:
        time.sleep(0.2)
    os._exit(1)
