"""The command that corrupts a packed dataset."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cluster import Options
from pipeline.cli import arguments
from pipeline.cli.datasets import announce


def corrupt(
    dataset: Annotated[str, Argument(metavar="DATASET", help="A packed dataset of clean images.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where the corrupted dataset goes.")],
    corruption: Annotated[list[str] | None, Option(metavar="NAME", help="Default: all, the 15. Repeatable.")] = None,
    severity: Annotated[list[int] | None, Option(min=1, max=5, metavar="N", help="Default: 5. Repeatable.")] = None,
    seed: Annotated[int, Option(metavar="N", help="Decides the random draws.")] = 0,
    domain: Annotated[
        list[str] | None, Option(metavar="NAME", help="Default: all that are tested. Repeatable.")
    ] = None,
    size: Annotated[
        int | None,
        Option(min=32, max=1024, metavar="PX", help="The side. Default: the images' 32 or 64, or 224 for large ones."),
    ] = None,
    address: arguments.Address = None,
    workers: arguments.Workers = None,
    in_process: arguments.InProcess = False,
) -> None:
    """Corrupt a dataset as ImageNet-C, CIFAR-C or Tiny-ImageNet-C was. Running it again resumes."""
    from pipeline.corrupt.job import corrupt
    from pipeline.corrupt.request import Request

    wanted = Request(dataset, corruption or ["all"], severity or [5], domain or [], seed, size)
    announce(corrupt(wanted, out, Options(address, in_process, workers)))
