"""The commands that start, continue and watch a run."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from cluster import Options
from pipeline.cli import arguments
from pipeline.cli.arguments import open_run, warn_of_damage
from pipeline.cli.results import table
from pipeline.errors import InputError, unknown
from pipeline.messages import say

if TYPE_CHECKING:
    from pipeline.driver.launch import Ending, Where
    from pipeline.driver.planning import Request


def run(
    grid: arguments.GridName,
    out: arguments.Out = None,
    dataset: arguments.Shards = None,
    settings: arguments.Settings = None,
    only: arguments.Only = None,
    rerun: arguments.Rerun = False,
    shard: arguments.Share = None,
    address: arguments.Address = None,
    workers: arguments.Workers = None,
    in_process: arguments.InProcess = False,
    tracking_uri: arguments.TrackingUri = None,
    experiment: arguments.Experiment = None,
    dry_run: arguments.DryRun = False,
    estimate: arguments.Estimate = False,
) -> None:
    """Run the streams of a grid that are not done yet, and print the table."""
    from pipeline.driver import launch
    from pipeline.driver.planning import Request

    request = Request(grid, out, dataset, settings or (), only or (), shard, rerun)
    where = launch.Where(Options(address, in_process, workers), tracking_uri, experiment)
    if dry_run or estimate:
        look_ahead(request, where, dry_run, estimate)
    else:
        conclude(launch.run(request, where))


def resume(
    folder: arguments.Folder,
    only: arguments.Only = None,
    address: arguments.Address = None,
    workers: arguments.Workers = None,
    in_process: arguments.InProcess = False,
    tracking_uri: arguments.TrackingUri = None,
    experiment: arguments.Experiment = None,
) -> None:
    """Continue the plan stored in a run folder. Failed streams are tried again."""
    from pipeline.driver import launch
    from pipeline.store.submissions import check_idle

    check_idle(run := open_run(folder))
    where = launch.Where(Options(address, in_process, workers), tracking_uri, experiment)
    conclude(launch.resume(run, where, only or ()))


def status(folder: arguments.Folder, as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False) -> None:
    """Count a run's streams, and show what is running and what failed."""
    from pipeline.store import status

    found = status.status(run := open_run(folder))
    warn_of_damage([run])
    print(json.dumps(found, indent=2) if as_json else status.describe(found))


def grids(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="A bundled grid, or a run folder.")] = None,
) -> None:
    """List the grids that come with deyo, or print one of them or a run's own grid."""
    from pipeline.grid.load import bundled_grids
    from pipeline.grid.printing import grid_to_grow

    texts = {name: path.read_text(encoding="utf-8") for name, path in bundled_grids().items()}
    if name is None:
        print("\n".join(f"{name:<17} {text.splitlines()[0].removeprefix('# ')}" for name, text in texts.items()))
    elif name in texts:
        print(texts[name], end="")
    elif (run := open_run(Path(name))).path.is_dir():
        print(grid_to_grow(run.plan, run.file), end="")
    else:
        raise InputError(unknown("bundled grid", name, texts))


def look_ahead(request: "Request", where: "Where", dry_run: bool, estimate: bool) -> None:
    from pipeline.driver.dry_run import preview

    if dry_run:
        print(preview(request))
    if estimate:
        from pipeline.driver.estimate import estimate_run

        print(estimate_run(request, where))


def conclude(ending: "Ending") -> None:
    if ending.ui_command:
        say(f"To browse the run in MLflow: {ending.ui_command}\n")
    table([ending.folder.path])
    ending.raise_if_failed()
