"""Handling Ctrl-C, and the SIGTERM that a scheduler sends before it ends a job."""

import signal
import threading
from collections.abc import Callable
from typing import Self


class Interruption:
    """The first signal calls `stop`, if there is work to save. Otherwise it raises KeyboardInterrupt at once."""

    def __init__(self) -> None:
        self.stop: Callable[[], None] | None = None
        self.happened = False

    def __enter__(self) -> Self:
        on_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
        self._before = {number: signal.signal(number, self._handle) for number in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def _handle(self, number: int, _: object) -> None:
        # A scheduler or a wrapper may send SIGTERM twice. Only a second Ctrl-C means "do not wait".
        impatient = self.happened and number == signal.SIGINT
        self.happened = True
        if self.stop is None or impatient:
            raise KeyboardInterrupt
        self.stop()
