"""Messages and progress, on standard error: live bars on a terminal, plain lines in a log."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)
from rich.table import Column

LOG_SECONDS = 60
COUNT_SECONDS = 10
MAX_BARS = 16


def say(text: str) -> None:
    try:
        print(text, file=sys.stderr, flush=True)
    except OSError:  # Ctrl-C ends a `tee` at once, while the run still has work to save.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def log(text: str) -> None:
    """Routine news, which the bars already show on a terminal."""
    if not Console(stderr=True).is_terminal:
        say(f"{time.strftime('%H:%M:%S')} {text}")


@contextmanager
def counting(verb: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Count images: a live bar on a terminal, a line now and then in a log."""
    of_total = "" if total is None else f" of {total:,}"
    columns = (f"{verb} {{task.completed:,}}{of_total} images", BarColumn(), TimeElapsedColumn(), TimeRemainingColumn())
    live = sys.stderr.isatty()
    done, logged = 0, time.monotonic()
    with Progress(*columns, console=Console(stderr=True, quiet=not live), transient=True, disable=not live) as bar:
        task = bar.add_task(verb, total=total)

        def advance(images: int) -> None:
            nonlocal done, logged
            done += images
            if live:
                bar.update(task, completed=done)
            elif time.monotonic() - logged >= COUNT_SECONDS:
                say(f"{verb} {done:,}{of_total} images")
                logged = time.monotonic()

        yield advance
    say(f"{verb} {done:,}{of_total} images")


class Display:
    """`costs` has the relative cost of every job, by id. The overall bar is weighted by it."""

    def __init__(self, costs: dict[str, float]) -> None:
        self._live = Console(stderr=True).is_terminal
        console = Console(stderr=True, quiet=not self._live)
        description = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=3))
        columns = (
            description,
            BarColumn(None, table_column=Column(ratio=1)),
            TaskProgressColumn(),
            TimeRemainingColumn(),
        )
        self.bars = Progress(
            *columns, console=console, transient=True, expand=True, refresh_per_second=2, disable=not self._live
        )
        self._costs, self._ended, self._logged = costs, 0, time.monotonic()
        self._overall = self.bars.add_task(self._count(), total=sum(costs.values()) or 1)
        self._running: dict[str, tuple[TaskID, int]] = {}
        self._shares: dict[str, float] = {}

    def started(self, job: str, title: str, size: int) -> None:
        self._running[job] = self.bars.add_task(f"  {title}", total=size, visible=len(self._running) < MAX_BARS), size

    def advanced(self, job: str, position: int) -> None:
        bar, size = self._running[job]
        self.bars.update(bar, completed=position)
        self._credit(job, position / size)
        if not self._live and time.monotonic() - self._logged > LOG_SECONDS:
            self._logged, overall = time.monotonic(), self.bars.tasks[0]
            log(f"{self._count()}, {len(self._running)} running, about {overall.percentage:.0f}% of the work")

    def paused(self, job: str) -> None:
        if job in self._running:
            self.bars.remove_task(self._running.pop(job)[0])

    def ended(self, job: str) -> None:
        self.paused(job)
        self._ended += 1
        self._credit(job, 1.0)

    def _credit(self, job: str, share: float) -> None:
        gained, self._shares[job] = share - self._shares.get(job, 0.0), share
        self.bars.update(self._overall, advance=gained * self._costs[job], description=self._count())

    def _count(self) -> str:
        return f"{self._ended} of {len(self._costs)} jobs ended"
