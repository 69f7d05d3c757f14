"""The command that chooses among a grid's sweeps."""

from pathlib import Path
from typing import Annotated

from typer import Option

from cluster import Options
from pipeline.cli import arguments
from pipeline.cli.run import look_ahead
from pipeline.errors import command
from pipeline.messages import say
from pipeline.plan.chosen_by import Criterion


def tune(
    grid: arguments.GridName,
    on: Annotated[list[str], Option(metavar="PART[,PART]", help="The corruptions or domains to choose on, or 'all'.")],
    by: Annotated[Criterion, Option(help="What to choose by. Only accuracy and h_score use labels.")] = "accuracy",
    out: Annotated[Path | None, Option(metavar="DIR", help="The run folder. Default: runs/<grid name>-tuning.")] = None,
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
    """Run a grid's sweeps on some parts, choose the best values, and write the grid tuned.yaml."""
    from pipeline.driver import launch
    from pipeline.driver.planning import Request
    from pipeline.tuning.tuner import Tuner

    tuner = Tuner(Request(grid, out, dataset, settings or (), only or (), shard, rerun), on, by)
    where = launch.Where(Options(address, in_process, workers), tracking_uri, experiment)
    if dry_run or estimate:
        look_ahead(tuner.request, where, dry_run, estimate)
        return
    ending = launch.run(tuner.request, where)
    if rankings := tuner.rank(ending.folder):
        print("\n\n".join(map(str, rankings)), flush=True)
        say(f"To run the chosen values: {command('run', tuner.write(ending.folder, rankings))}")
    ending.raise_if_failed()
