"""The commands that pack, corrupt and check a dataset."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from cluster import Options
from pipeline.cli import arguments
from pipeline.errors import InputError
from pipeline.messages import counted
from pipeline.packing.kinds import CLASS_ORDERS, KINDS, SHARD_MEGABYTES

if TYPE_CHECKING:
    from pipeline.data.dataset import Dataset


def pack(
    kind: Annotated[str, Argument(metavar="KIND", help=f"One of: {', '.join(KINDS)}.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where the shards go.")],
    sources: Annotated[list[str] | None, Argument(metavar="SOURCE...", help="Archives, folders or tables.")] = None,
    classes: Annotated[Path | None, Option(metavar="FILE", help="The model's classes, one a line.")] = None,
    class_order: Annotated[
        str | None, Option(metavar="|".join(CLASS_ORDERS), help="How to sort the names, if the two sorts disagree.")
    ] = None,
    first_label: Annotated[
        int | None, Option(min=0, max=1, metavar="0|1", help="Where numbered labels start, if they do not show it.")
    ] = None,
    name: Annotated[str | None, Option(help="What tables call the dataset.")] = None,
    severity: Annotated[list[int] | None, Option(metavar="N", help="Pack this severity only. Repeatable.")] = None,
    root: Annotated[Path | None, Option(metavar="DIR", help="Where a list's paths start. Default: its folder.")] = None,
    column: Annotated[
        list[str] | None,
        Option(metavar="ROLE=NAME", help="The column of the image, label, name, domain, split or group. Repeatable."),
    ] = None,
    shard_megabytes: Annotated[float, Option(help="The size of a shard.")] = SHARD_MEGABYTES,
) -> None:
    """Pack a dataset into WebDataset shards."""
    from pipeline.packing.kinds import pack

    dataset = pack(
        kind,
        sources or [],
        out,
        classes=classes,
        class_order=class_order,
        first_label=first_label,
        name=name,
        severities=severity,
        root=root,
        columns=column,
        shard_megabytes=shard_megabytes,
    )
    _announce(dataset)
    if labels := [f"{label} = {name}" for label, name in enumerate(dataset.classes)]:
        shown = labels if len(labels) <= 6 else [*labels[:3], "...", *labels[-3:]]
        print(f"Labels follow {dataset.class_order}: {', '.join(shown)}")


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
    _announce(corrupt(wanted, out, Options(address, in_process, workers)))


def verify(dataset: Annotated[str, Argument(metavar="DATASET", help="A packed dataset.")]) -> None:
    """Check every shard against its index."""
    from pipeline.data.verify import verify

    if problems := verify(dataset):
        raise InputError("\n".join(problems))
    print("Every shard matches its index.")


def _announce(dataset: "Dataset") -> None:
    images = sum(part.size for part in dataset.parts)
    print(f"{dataset.name}: {images:,} images in {counted(len(dataset.parts), 'part')}, at {dataset.location}")
    for part in dataset.parts:
        held_out = " (streamed only if a grid names it)" if part.name in dataset.manifest.held_out else ""
        print(f"  {part}: {counted(part.size, 'image')}{' (the training split)' if part.training else held_out}")
    if not dataset.is_labelled:
        print("It has no labels. Name it in a scenario's `outliers`.")
