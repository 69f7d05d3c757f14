"""Torch's threads spin while they wait for each other, unless other processes want their cores.

Spinning is fastest on free cores. On busy ones, a spinning thread takes the core from the thread that it waits for.
GNU OpenMP reads GOMP_SPINCOUNT only once, and no one value suits both. But its manual gives a switch that works at
any time: it hardly spins while it has more threads than the process has cores. So we then keep a spare, idle team.
"""

import ctypes
import functools
import math
import os
import threading
import time
from contextlib import suppress
from pathlib import Path

SECONDS_A_LOOK = 0.2
# How many of our threads queue for a core, on average. One busy neighbour makes it 0.5 or more while we spin.
CROWDED, FREE = 0.35, 0.1


def wait_policy() -> dict[str, str]:
    """What the user has chosen instead, for the workers' environment."""
    return {name: os.environ[name] for name in ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT") if name in os.environ}


@functools.cache
def spin_only_on_free_cores() -> None:
    """From now on, for the life of this process. Call it once torch has loaded OpenMP."""
    if not wait_policy() and hasattr(os, "sched_getaffinity") and hasattr(ctypes.CDLL(None), "GOMP_parallel"):
        threading.Thread(target=_watch, name="cores", daemon=True).start()


def _watch() -> None:
    while True:
        if queueing_threads() > CROWDED:
            leader = threading.Thread(target=_keep_a_spare_team, name="spare team", daemon=True)
            leader.start()
            leader.join()


def _keep_a_spare_team() -> None:
    """Until the cores are free. A team lasts as long as the thread that started it."""
    libraries = ctypes.CDLL(None)
    libraries.GOMP_parallel(libraries.free, None, len(os.sched_getaffinity(0)), 0)  # free(NULL) does nothing.
    while queueing_threads() > FREE:
        pass


def queueing_threads() -> float:
    """How many of this process's threads wait for a core, averaged over the next moment. Infinite if unknown."""
    before, started = _seconds_queued(), time.monotonic()
    time.sleep(SECONDS_A_LOOK)
    queued = [seconds - before[thread] for thread, seconds in _seconds_queued().items() if thread in before]
    return sum(queued) / (time.monotonic() - started) if queued else math.inf


def _seconds_queued() -> dict[str, float]:
    seconds = {}
    for thread in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # The thread has ended, or the kernel keeps no such count.
            seconds[thread.name] = int((thread / "schedstat").read_bytes().split()[1]) / 1e9
    return seconds
