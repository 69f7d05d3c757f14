"""The commands that show a run's results: as a table, as a report, and in MLflow."""

import os
import shutil
import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from pipeline.cli import arguments
from pipeline.cli.arguments import open_run, warn_of_damage
from pipeline.errors import InputError
from pipeline.messages import say
from pipeline.tables.formats import FORMATS


def table(
    folders: arguments.Folders,
    format: Annotated[Literal[*FORMATS] | None, Option(help="Default: text.")] = None,  # type: ignore[valid-type]
    metric: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Or file.py:function. Default: accuracy, or the groups' scores. Repeatable."),
    ] = None,
    only: arguments.Only = None,
    paper: Annotated[bool, Option("--paper", help="Add the published figures and the difference.")] = False,
    against: arguments.Against = None,
    columns: Annotated[str | None, Option(metavar="SETTING", help="A column for each value of a sweep.")] = None,
    caption: Annotated[str | None, Option(metavar="TEXT", help="LaTeX: the caption, as plain text.")] = None,
    label: Annotated[str | None, Option(metavar="TEXT", help="LaTeX: the name for \\ref.")] = None,
    bare: Annotated[bool, Option("--bare", help="LaTeX: the tabular alone.")] = False,
) -> None:
    """Print mean ± std over seeds."""
    from pipeline.tables.table import render_table

    for_latex = bare or caption is not None or label is not None
    if for_latex and format not in (None, "latex"):
        raise InputError(f"--caption, --label and --bare are for --format latex, not {format}.")
    format = format or ("latex" if for_latex else "text")
    runs, terminal = [open_run(folder) for folder in folders], sys.stdout.isatty()
    width, styled = shutil.get_terminal_size().columns if terminal else None, terminal and "NO_COLOR" not in os.environ
    options = {"width": width, "styled": styled, "notify": say, "caption": caption, "label": label, "bare": bare}
    print(render_table(runs, format, metric or (), only or (), paper, against, columns, **options).rstrip("\n"))
    warn_of_damage(runs)


def report(
    folders: arguments.Folders,
    out: Annotated[Path | None, Option(metavar="FILE", help="Default: report.html in the first folder.")] = None,
    figures: Annotated[Path | None, Option(metavar="DIR", help="Also write each figure as PDF and CSV.")] = None,
    only: arguments.Only = None,
    against: arguments.Against = None,
) -> None:
    """Write the tables and figures as one HTML page that opens offline."""
    from pipeline.report.page import write_report

    runs = [open_run(folder) for folder in folders]
    print(write_report(runs, figures, out, against, only or ()))
    warn_of_damage(runs)


def sync(
    folder: arguments.Folder, tracking_uri: arguments.TrackingUri = None, experiment: arguments.Experiment = None
) -> None:
    """Rebuild or complete a run's MLflow mirror from its files."""
    from pipeline.tracking.choice import target_of_sync
    from pipeline.tracking.export import sync

    target = target_of_sync(run := open_run(folder), tracking_uri, experiment)
    print(f"The mirror is complete. Runs written: {sync(run, target)}")


def ui(
    folder: arguments.Folder,
    port: Annotated[int | None, Option(min=1, max=65535, metavar="N", help="Default: 5000, or any free one.")] = None,
) -> None:
    """Serve a run in MLflow on this machine, and print the links to its results."""
    from pipeline.tracking.choice import target_of_ui
    from pipeline.tracking.ui import browse

    browse(run := open_run(folder), target_of_ui(run), port)
