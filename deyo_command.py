"""Starts the `deyo` command. It stands outside the packages, since a user's own files may have their names."""

import atexit
import gc
import io
import sys
from contextlib import suppress
from pathlib import Path


def main() -> None:
    home = Path(__file__).resolve().parent

    def shadows_us(entry: str) -> bool:
        places = [Path(entry, package) for package in ("deyo", "pipeline", "cluster")]
        taken = any(place.with_suffix(".py").is_file() or (place / "__init__.py").is_file() for place in places)
        return taken and Path(entry).resolve() != home

    # PYTHONPATH comes before installed packages, and `ray job submit` puts the job's folder on it.
    sys.path.sort(key=shadows_us)

    atexit.register(_skip_teardown)  # The first to be registered runs last.

    from pipeline import cli

    cli.main()


def _skip_teardown() -> None:
    """Python would spend a second on collecting torch's objects. That would also flush any file that was left open."""
    for found in gc.get_objects():
        if type(found) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with suppress(OSError, ValueError):
                found.flush()
    gc.freeze()


if __name__ == "__main__":
    main()
