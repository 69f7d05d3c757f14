"""One driver to a run folder, and what that driver is running now.

File locks are unreliable between the hosts of a network file system, and can outlive their holder. So each driver
takes the next number under drivers/, which only one can, and keeps a heartbeat there. The driver with the highest
number owns the folder until its heartbeat stops.
"""

import json
import os
import platform
import shutil
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil

from pipeline.errors import InputError
from pipeline.files import write_atomically

BEAT_SECONDS = 1.0
LEASE_SECONDS = 20.0


class Taken(InputError):
    def __init__(self, run: Path, holder: dict[str, Any]) -> None:
        super().__init__(
            f"another driver is using {run} (process {holder['pid']} on {holder['host']}). "
            "Wait for it or stop it, or choose another --out."
        )


class Lease:
    def __init__(self, run: Path, notify: Callable[[str], None]) -> None:
        self.run, self.notify = run, notify
        self.running: dict[str, int] = {}  # Images done, by the id of the stream or of the weights being trained.
        self._ended = threading.Event()
        self._heart = threading.Thread(target=self._keep_beating, daemon=True)

    def __enter__(self) -> Self:
        (self.run / "drivers").mkdir(parents=True, exist_ok=True)
        while True:
            number = _newest(self.run)
            if holder := _live_holder(self.run, number, LEASE_SECONDS, self.notify):
                raise Taken(self.run, holder)
            with suppress(FileExistsError):
                self._home = self.run / "drivers" / str(number + 1)
                self._home.mkdir()
                break
        self._beat()
        shutil.rmtree(self.run / "drivers" / str(number), ignore_errors=True)
        self._heart.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._heart.join()
        with suppress(OSError):  # A rename needs no free space.
            (self._home / "beat.json").rename(self._home / "ended")

    def check(self) -> None:
        """Call before writing: a driver that was frozen for long may have been replaced."""
        if str(_newest(self.run)) != self._home.name:
            raise InputError(f"{self.run} was moved, or taken over by another driver, so this one stops.")

    def _beat(self) -> None:
        process = {"host": platform.node(), "pid": os.getpid(), "started": psutil.Process().create_time()}
        beat = {**process, "place": _place(self.run), "time": time.time(), "running": dict(self.running)}
        write_atomically(self._home / "beat.json", json.dumps(beat).encode(), durable=False)

    def _keep_beating(self) -> None:
        while not self._ended.wait(BEAT_SECONDS):
            with suppress(OSError):  # The driver's own next write reports a full disk.
                self._beat()


def holder_of(run: Path) -> dict[str, Any] | None:
    """The last heartbeat of the folder's driver, if that is seen to be alive."""
    return _live_holder(run, _newest(run), 3 * BEAT_SECONDS, lambda _: None)


def running_streams(run: Path) -> dict[str, int]:
    """Images done by each running stream or training."""
    return dict((holder_of(run) or {}).get("running", {}))


def held(homes: list[Path]) -> dict[Path, dict[str, Any]]:
    """`holder_of` each of the folders that has a driver."""
    with ThreadPoolExecutor(len(homes) or 1) as threads:  # A driver on another host takes a heartbeat to show itself.
        return {home: holder for home, holder in zip(homes, threads.map(holder_of, homes), strict=True) if holder}


def _newest(run: Path) -> int:
    return max((int(path.name) for path in (run / "drivers").glob("*") if path.name.isdigit()), default=0)


def _place(run: Path) -> list[Any]:
    """Where a driver runs. If this is equal for two processes, one can look the other up by its process id."""
    namespace = Path("/proc/self/ns/pid")
    return [platform.node(), namespace.stat().st_ino if namespace.exists() else None, run.stat().st_ino]


def _live_holder(run: Path, number: int, patience: float, notify: Callable[[str], None]) -> dict[str, Any] | None:
    home = run / "drivers" / str(number)

    def read() -> dict[str, Any] | None:
        with suppress(OSError, ValueError):
            return dict(json.loads((home / "beat.json").read_bytes()))
        return None

    if not home.exists() or (home / "ended").exists():
        return None
    first = read()
    if first and first["place"] == _place(run):
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(first["pid"])
            if abs(process.create_time() - first["started"]) < 2 and process.status() != psutil.STATUS_ZOMBIE:
                return first
        return None
    if first is None:  # It is about to beat for the first time, or died before it could.
        patience = min(patience, 3 * BEAT_SECONDS)
    elif time.time() - first["time"] > 10 * LEASE_SECONDS:  # Far more than two hosts' clocks differ by.
        return None
    else:
        notify(f"Waiting up to {patience:.0f} s to see whether the driver on {first['host']} is alive.")
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline and not (home / "ended").exists():
        if (beat := read()) and beat != first:
            return beat
        time.sleep(BEAT_SECONDS / 5)
    return None
