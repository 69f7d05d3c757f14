"""Starts the `deyo` command. It stands outside the packages, since a user's own files may have their names."""

import sys
from pathlib import Path


def main() -> None:
    home = Path(__file__).resolve().parent

    def shadows_us(entry: str) -> bool:
        places = [Path(entry, package) for package in ("deyo", "pipeline", "cluster")]
        taken = any(place.with_suffix(".py").is_file() or (place / "__init__.py").is_file() for place in places)
        return taken and Path(entry).resolve() != home

    # PYTHONPATH comes before installed packages, and `ray job submit` puts the job's folder on it.
    sys.path.sort(key=shadows_us)

    from pipeline import cli

    cli.main()


if __name__ == "__main__":
    main()
