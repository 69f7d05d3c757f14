"""What `--rerun` has asked for. It erases nothing: it notes a time, and the work from before then is done again."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pipeline.files import Damaged, read_record, write_record
from pipeline.plan.stream import Frozen


class Rerun(Frozen):
    time: float
    streams: list[str]  # Their ids, and those of their computations.
    job: str | None  # The Slurm job that asked.

    def save(self, home: Path) -> None:
        write_record(home / "reruns" / f"{self.time}.json", self.model_dump())


def reruns_in(homes: Iterable[Path]) -> list[Rerun]:
    """The oldest first."""
    found = []
    for path in (path for home in homes for path in home.glob("reruns/*.json")):
        with suppress(Damaged):
            found.append(Rerun.model_validate(read_record(path)))
    return sorted(found, key=lambda rerun: rerun.time)


def latest_times(reruns: list[Rerun]) -> dict[str, float]:
    return {name: rerun.time for rerun in reruns for name in rerun.streams}
