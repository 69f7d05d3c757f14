"""The command that chooses among a grid's sweeps."""

from pathlib import Path
from typing import Annotated

from typer import Option

from cluster import Options
from pipeline.cli.arguments import (
    Address,
    Experiment,
    GridName,
    InProcess,
    Only,
    Rerun,
    Settings,
    Shards,
    TrackingUri,
    Workers,
)
from pipeline.errors import StreamsFailed, command
from pipeline.messages import say
from pipeline.plan.choice import Criterion


def tune(
    grid: GridName,
    on: Annotated[list[str], Option(metavar="PART[,PART]", help="The corruptions or domains to choose on, or 'all'.")],
    by: Annotated[Criterion, Option(help="What to choose by. Only accuracy uses labels.")] = "accuracy",
    out: Annotated[Path | None, Option(metavar="DIR", help="The run folder. Default: runs/<grid name>-tuning.")] = None,
    dataset: Shards = None,
    settings: Settings = None,
    only: Only = None,
    rerun: Rerun = False,
    shard: Annotated[str | None, Option(metavar="I/N", help="Run the Ith of N even shares, from 0.")] = None,
    address: Address = None,
    workers: Workers = None,
    in_process: InProcess = False,
    tracking_uri: TrackingUri = None,
    experiment: Experiment = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show what would run, and with which settings.")] = False,
    estimate: Annotated[bool, Option("--estimate", help="Time a few steps, and show hours, memory and disk.")] = False,
) -> None:
    """Run a grid's sweeps on some parts, choose the best values, and write the grid tuned.yaml."""
    from pipeline.driver import launch
    from pipeline.driver.planning import Request
    from pipeline.driver.preview import preview
    from pipeline.tuning.tuner import Tuner

    tuner = Tuner(Request(grid, out, dataset, settings or (), only or (), shard, rerun), on, by)
    where = launch.Where(Options(address, in_process, workers), tracking_uri, experiment)
    if dry_run:
        print(preview(tuner.request))
    if estimate:
        from pipeline.driver import estimating

        print(estimating.estimate(tuner.request, where))
    if dry_run or estimate:
        return
    ending = launch.run(tuner.request, where)
    if rankings := tuner.rank(ending.folder):
        print("\n\n".join(map(str, rankings)), flush=True)
        say(f"To run the chosen values: {command('run', tuner.write(ending.folder, rankings))}")
    if ending.failed:
        raise StreamsFailed(ending.failed, ending.folder.path)
