"""The `deyo` command. Each subcommand imports what it needs, so that the light ones start at once."""

import io
import sys

import typer

from cluster import ClusterError
from pipeline.cli import datasets, doctor, results, run, submit, tune
from pipeline.errors import Explained, InputError
from pipeline.messages import say
from pipeline.worker.allocator import use_one_heap

app = typer.Typer(
    help="A benchmark for test-time adaptation. Start with: deyo run quickstart",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    run.run,
    submit.submit,
    run.resume,
    run.status,
    tune.tune,
    results.table,
    results.report,
    results.sync,
    results.ui,
    datasets.pack,
    datasets.corrupt,
    datasets.verify,
    run.grids,
    doctor.doctor,
):
    app.command()(command)
app.command(hidden=True)(submit.job)


def main() -> None:
    """Exit with 0 when all is done, 1 when streams failed or a write did, 2 for bad input and 130 when interrupted."""
    use_one_heap()  # For --in-process. It must come before any library starts a thread.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Tables need ±, whatever locale a batch job has.
    try:
        app()
    except (Explained, ClusterError, OSError) as error:
        say(f"error: {error}")
        sys.exit(2 if isinstance(error, InputError | ClusterError | PermissionError | NotADirectoryError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
