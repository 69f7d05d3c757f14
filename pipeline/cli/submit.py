"""The command that sends a grid to Slurm, and the one that its jobs run."""

from typing import Annotated

from typer import Option

from cluster import Options
from pipeline.cli import arguments
from pipeline.cli.arguments import open_run
from pipeline.cli.run import conclude


def submit(
    grid: arguments.GridName,
    out: arguments.Out = None,
    jobs: Annotated[int | None, Option(min=1, metavar="N", help="An array of N one-GPU jobs. Default: 8.")] = None,
    nodes: Annotated[int | None, Option(min=1, metavar="N", help="One job, with Ray over N nodes.")] = None,
    slurm: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="An option of sbatch. Repeatable.")] = None,
    only_print: Annotated[bool, Option("--print", help="Show the script, and submit nothing.")] = False,
    dataset: arguments.Shards = None,
    settings: arguments.Settings = None,
    only: arguments.Only = None,
    rerun: arguments.Rerun = False,
    workers: arguments.Workers = None,
    tracking_uri: arguments.TrackingUri = None,
    experiment: arguments.Experiment = None,
) -> None:
    """Send the streams of a grid that are not done or queued yet to Slurm."""
    from pipeline.driver import launch
    from pipeline.driver.planning import Request
    from pipeline.driver.slurm import Order, submit_run

    request = Request(grid, out, dataset, settings or (), only or (), rerun=rerun)
    where = launch.Where(Options(workers=workers), tracking_uri, experiment)
    submit_run(request, where, Order(jobs, nodes, slurm or (), only_print))


def job(
    folder: arguments.Folder,
    shard: int | None = None,
    train: bool = False,
    only: arguments.Only = None,
    address: arguments.Address = None,
    workers: arguments.Workers = None,
) -> None:
    """One Slurm job's part of a submitted run: its training, one shard, or all of it on Ray. Not for users."""
    from pipeline.driver import launch

    run, here = open_run(folder), Options(in_process=True)
    if train:
        launch.resume(run, launch.Where(here, train_only=True), only or ())
    elif shard is None:
        conclude(launch.resume(run, launch.Where(Options(address, workers=workers)), only or ()))
    else:
        launch.resume(open_run(run.shard(shard)), launch.Where(here, "none")).raise_if_failed()
