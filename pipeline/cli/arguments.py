"""The arguments that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from pipeline.messages import say

if TYPE_CHECKING:
    from pipeline.store.folder import RunFolder

GridName = Annotated[str, Argument(metavar="GRID", help="A YAML file, or the name of a bundled grid.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="The run folder. Default: runs/<grid name>.")]
Shards = Annotated[str | None, Option(metavar="DIR", help="Packed shards, in place of the grid's.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change the grid. Repeatable.")]
Rerun = Annotated[bool, Option("--rerun", help="Compute the chosen streams again.")]
Share = Annotated[str | None, Option(metavar="I/N", help="Run the Ith of N even shares, from 0.")]
DryRun = Annotated[bool, Option("--dry-run", help="Show what would run, and with which settings.")]
Estimate = Annotated[bool, Option("--estimate", help="Time a few steps, and show hours, memory and disk.")]
Folder = Annotated[Path, Argument(metavar="DIR", help="A run folder.")]
Folders = Annotated[list[Path], Argument(metavar="DIR...", help="Run folders, whose results are merged.")]
Only = Annotated[list[str] | None, Option(metavar="AXIS=VALUE", help="Just the streams that match. Repeatable.")]
Against = Annotated[str | None, Option(metavar="LABEL", help="Add each row's gain over this one, and a paired test.")]
Address = Annotated[str | None, Option(help="Join a running Ray cluster instead of starting one.")]
Workers = Annotated[int | None, Option(min=1, metavar="N", help="Use at most this many workers.")]
InProcess = Annotated[bool, Option("--in-process", help="Run without Ray, for a debugger or a job array.")]
TrackingUri = Annotated[str | None, Option(metavar="URI", help="An MLflow server or database, or 'none'.")]
Experiment = Annotated[str | None, Option(metavar="NAME", help="The MLflow experiment. Default: the grid's name.")]


def open_run(path: Path) -> "RunFolder":
    from pipeline.store.folder import RunFolder

    return RunFolder(path)


def warn_of_damage(runs: "list[RunFolder]") -> None:
    from pipeline.store.status import reading_notices

    for run in runs:
        for notice in reading_notices(run):
            say(notice.warning)
