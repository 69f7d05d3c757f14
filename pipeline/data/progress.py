"""What packing and verifying tell the user, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

LOG_SECONDS = 10.0


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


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
            elif time.monotonic() - logged >= LOG_SECONDS:
                note(f"{verb} {done:,}{of_total} images")
                logged = time.monotonic()

        yield advance
    note(f"{verb} {done:,}{of_total} images")
