"""The `deyo` command. Each subcommand imports what it needs, so that the light ones start at once."""

import io
import json
import os
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from cluster import ClusterError, Options
from pipeline.errors import InputError, StreamsFailed, unknown
from pipeline.messages import say
from pipeline.packing.kinds import KINDS, SHARD_MEGABYTES
from pipeline.store.files import Damaged
from pipeline.worker.allocator import use_one_heap

if TYPE_CHECKING:
    from pipeline.driver.launch import Ending
    from pipeline.store.folder import RunFolder

app = typer.Typer(
    help="A benchmark for test-time adaptation. Start with: deyo run quickstart",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Folder = Annotated[Path, Argument(metavar="DIR", help="A run folder.")]
Folders = Annotated[list[Path], Argument(metavar="DIR...", help="Run folders, whose results are merged.")]
Only = Annotated[list[str] | None, Option(metavar="AXIS=VALUE", help="Just the streams that match. Repeatable.")]
Address = Annotated[str | None, Option(help="Join a running Ray cluster instead of starting one.")]
Workers = Annotated[int | None, Option(min=1, metavar="N", help="Use at most this many workers.")]
InProcess = Annotated[bool, Option("--in-process", help="Run without Ray, for a debugger or a job array.")]
TrackingUri = Annotated[str | None, Option(metavar="URI", help="An MLflow server or database, or 'none'.")]
Experiment = Annotated[str | None, Option(metavar="NAME", help="The MLflow experiment. Default: the grid's name.")]


@app.command()
def run(
    grid: Annotated[str, Argument(metavar="GRID", help="A YAML file, or the name of a bundled grid.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="The run folder. Default: runs/<grid name>.")] = None,
    dataset: Annotated[str | None, Option(metavar="DIR", help="Packed shards, in place of the grid's.")] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change the grid. Repeatable.")
    ] = None,
    only: Only = None,
    rerun: Annotated[bool, Option("--rerun", help="Compute the chosen streams again.")] = False,
    shard: Annotated[str | None, Option(metavar="I/N", help="Run the Ith of N even shares, from 0.")] = None,
    address: Address = None,
    workers: Workers = None,
    in_process: InProcess = False,
    tracking_uri: TrackingUri = None,
    experiment: Experiment = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show what would run, and with which settings.")] = False,
) -> None:
    """Run the streams of a grid that are not done yet, and print the table."""
    from pipeline.driver import launch
    from pipeline.driver.planning import Request
    from pipeline.driver.preview import preview

    request = Request(grid, out, dataset, settings or (), only or (), shard, rerun)
    where = launch.Where(Options(address, in_process, workers), tracking_uri, experiment)
    if dry_run:
        print(preview(request))
    else:
        _conclude(launch.run(request, where))


@app.command()
def resume(
    folder: Folder,
    address: Address = None,
    workers: Workers = None,
    in_process: InProcess = False,
    tracking_uri: TrackingUri = None,
    experiment: Experiment = None,
) -> None:
    """Continue the plan stored in a run folder. Failed streams are tried again."""
    from pipeline.driver import launch

    where = launch.Where(Options(address, in_process, workers), tracking_uri, experiment)
    _conclude(launch.resume(_open(folder), where))


@app.command()
def status(folder: Folder, as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False) -> None:
    """Count a run's streams, and show what is running and what failed."""
    from pipeline.store import status

    found = status.status(run := _open(folder))
    _warn_of_damage([run])
    print(json.dumps(found, indent=2) if as_json else status.describe(found))


@app.command()
def table(
    folders: Folders,
    format: Annotated[Literal["text", "markdown", "latex", "csv"], Option(help="How to write it.")] = "text",
    metric: Annotated[str | None, Option(metavar="NAME", help="Default: accuracy, or the groups' scores.")] = None,
    only: Only = None,
    paper: Annotated[bool, Option("--paper", help="Add the published figures and the difference.")] = False,
) -> None:
    """Print mean ± std over seeds."""
    from pipeline.tables.table import render_table

    runs, terminal = [_open(folder) for folder in folders], sys.stdout.isatty()
    width, styled = shutil.get_terminal_size().columns if terminal else None, terminal and "NO_COLOR" not in os.environ
    print(render_table(runs, format, metric, only or (), paper, width, styled).rstrip("\n"))
    _warn_of_damage(runs)


@app.command()
def report(
    folders: Folders,
    figures: Annotated[Path | None, Option(metavar="DIR", help="Also write each figure as PDF and CSV.")] = None,
) -> None:
    """Write report.html, one page that opens offline, into the first folder."""
    from pipeline.report.page import write_report

    runs = [_open(folder) for folder in folders]
    print(write_report(runs, figures))
    _warn_of_damage(runs)


@app.command()
def sync(folder: Folder, tracking_uri: TrackingUri = None, experiment: Experiment = None) -> None:
    """Rebuild or complete a run's MLflow mirror from its files."""
    from pipeline.driver.mirroring import synchronise

    print(f"The mirror is complete. Runs written: {synchronise(_open(folder), tracking_uri, experiment)}")


@app.command()
def pack(
    kind: Annotated[str, Argument(metavar="KIND", help=f"One of: {', '.join(KINDS)}.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where the shards go.")],
    sources: Annotated[list[str] | None, Argument(metavar="SOURCE...", help="Archives or folders.")] = None,
    classes: Annotated[Path | None, Option(metavar="FILE", help="The model's classes, one a line.")] = None,
    name: Annotated[str | None, Option(help="What tables call the dataset.")] = None,
    severity: Annotated[list[int] | None, Option(metavar="N", help="Pack this severity only. Repeatable.")] = None,
    shard_megabytes: Annotated[float, Option(help="The size of a shard.")] = SHARD_MEGABYTES,
) -> None:
    """Pack a dataset into WebDataset shards."""
    from pipeline.packing.kinds import pack

    dataset = pack(
        kind, sources or [], out, classes=classes, name=name, severities=severity, shard_megabytes=shard_megabytes
    )
    images, parts = sum(part.size for part in dataset.parts), len(dataset.parts)
    print(f"{dataset.name}: {images:,} images in {parts} {'part' if parts == 1 else 'parts'}, at {dataset.location}")


@app.command()
def verify(dataset: Annotated[str, Argument(metavar="DATASET", help="A packed dataset.")]) -> None:
    """Check every shard against its index."""
    from pipeline.data.verify import verify

    if problems := verify(dataset):
        raise InputError("\n".join(problems))
    print("Every shard matches its index.")


@app.command()
def grids(name: Annotated[str | None, Argument(metavar="[NAME]", help="A bundled grid to print.")] = None) -> None:
    """Show the grids that come with deyo: all their names, or one's text."""
    from pipeline.grid.reading import bundled_grids

    texts = {name: path.read_text(encoding="utf-8") for name, path in bundled_grids().items()}
    if name is None:
        print("\n".join(f"{name:<12}{text.splitlines()[0].removeprefix('# ')}" for name, text in texts.items()))
    elif name in texts:
        print(texts[name], end="")
    else:
        raise InputError(unknown("bundled grid", name, texts))


def _open(path: Path) -> "RunFolder":
    from pipeline.store.folder import RunFolder

    return RunFolder(path)


def _warn_of_damage(runs: "list[RunFolder]") -> None:
    for run in runs:
        for damage in dict.fromkeys(run.damage):
            say(f"{damage}, so that stream is left out. `deyo resume {run.path}` computes it again.")


def _conclude(ending: "Ending") -> None:
    if ending.ui_command:
        say(f"To browse the run in MLflow: {ending.ui_command}\n")
    table([ending.folder.path])
    if ending.failed:
        raise StreamsFailed(ending.failed, ending.folder.path)


def main() -> None:
    """Exit with 0 when all is done, 1 when streams failed or a write did, 2 for bad input and 130 when interrupted."""
    use_one_heap()  # For --in-process. It must come before any library starts a thread.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Tables need ±, whatever locale a batch job has.
    try:
        app()
    except (InputError, ClusterError, StreamsFailed, Damaged, OSError) as error:
        say(f"error: {error}")
        sys.exit(2 if isinstance(error, InputError | ClusterError | PermissionError | NotADirectoryError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
