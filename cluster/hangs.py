"""Tells a hang from a slow step."""

import time
from collections.abc import Callable

BUSY_SHARE = 0.03  # Of one core. A deadlock uses far less. A computation on a crowded machine uses more.
BUSY_PATIENCE = 10  # An endless loop or a stuck GPU also keeps the CPU busy, so busy jobs need a limit too.


class Silence:
    """A silent job counts as hung after `seconds` if it is idle. If it computes, it gets `BUSY_PATIENCE` times that."""

    def __init__(self, seconds: float, cpu: Callable[[], float], clock: Callable[[], float] = time.monotonic) -> None:
        self._seconds, self._cpu, self._clock = seconds, cpu, clock
        self._signs = 0
        self._heard = self._computed = self._checked = clock()
        self._cpu_checked = cpu()

    def check(self, signs_of_life: int, excused: bool) -> str | None:
        """The reason to give the job up, if there is one."""
        now, cpu = self._clock(), self._cpu()
        if excused or signs_of_life != self._signs:
            self._signs, self._heard, self._computed = signs_of_life, now, now
        elif cpu - self._cpu_checked > BUSY_SHARE * (now - self._checked):
            self._computed = now
        self._checked, self._cpu_checked = now, cpu
        if now - self._computed > self._seconds:
            return f"hung: silent and idle for {self._seconds:g} s"
        if now - self._heard > BUSY_PATIENCE * self._seconds:
            return f"hung: computing without a sign of life for {BUSY_PATIENCE * self._seconds:g} s"
        return None
