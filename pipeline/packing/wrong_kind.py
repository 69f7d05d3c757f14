"""Tell the kind of a source that was given to another kind."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path, PurePosixPath

from pipeline.data.corruptions import C_BAR, CORRUPTIONS, EXTRA, THREE_D
from pipeline.data.decoding import SUFFIXES
from pipeline.data.manifest import MANIFEST
from pipeline.errors import InputError
from pipeline.packing.archives import is_junk
from pipeline.packing.sources import WrongLayout, files
from pipeline.packing.splits import located

FILES_SEEN = 200  # An archive may take hours to read to its end.
_LISTS = (".csv", ".tsv", ".txt", ".list", ".lst", ".json")
_CORRUPTIONS = {*CORRUPTIONS, *EXTRA, *THREE_D, *C_BAR}


@contextmanager
def naming_the_right_kind(kind: str, sources: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except WrongLayout as error:
        problem, advice = error.problem, None
        with suppress(InputError, OSError):  # A source that cannot be read looks like nothing.
            paths = [path for _, path in located(sources)]
            blamed = max(paths, key=lambda path: (str(path) in problem, len(str(path))))
            advice = _advice(kind, blamed)
        if advice:
            raise InputError(f"{problem} {advice}") from None
        raise


def _advice(kind: str, source: Path) -> str | None:
    if (source / MANIFEST).exists():
        return "It is a packed dataset already. Name it as `dataset:` in a grid."
    seen = [file.path for file in islice(files(source, single=True), FILES_SEEN)]
    if source.is_dir():  # A table beside the images may come late in their order.
        seen += [PurePosixPath(path.name) for path in source.iterdir() if not is_junk(path.name)]
    if not (found := _looks(source, seen)) or found[0] == kind:
        return None
    right, looks, arguments = found
    command = f"deyo pack {right}"
    advice = f"It looks like {looks}, so use `{command}`:\n  {command} {shlex.join(map(str, arguments))} --out DIR"
    if "--root" in arguments:
        advice += f"\nOutliers need no labels:\n  deyo pack unlabelled {shlex.quote(str(source))} --out DIR"
    return advice


def _looks(source: Path, seen: list[PurePosixPath]) -> tuple[str, str, list[object]] | None:
    """The kind, what the source is in words, and the arguments that pack it."""
    suffixes = {path.suffix.lower() for path in seen}
    images = [path for path in seen if path.suffix.lower() in SUFFIXES]
    lists = [path for path in seen if path.suffix.lower() in _LISTS and len(path.parts) == 1]
    lists.sort(key=lambda path: (_LISTS.index(path.suffix.lower()), path.name))
    if ".parquet" in suffixes:
        return "parquet", "Parquet", [source]
    if any("idx3-ubyte" in path.name for path in seen):
        return "colored-mnist", "MNIST", [source]
    if ".npy" in suffixes and not images:
        return "cifar-c", "CIFAR-C", [source]
    if ".cls" in suffixes or (source.is_dir() and any(source.glob("*000*.tar"))):
        return "webdataset", "WebDataset shards", [source]
    if images and all(_CORRUPTIONS.intersection((source / path).parts[-4:-3]) for path in images):
        return "imagenet-c", "ImageNet-C", [source]
    if any("waterbird_complete" in str(source / path) for path in seen):
        return "waterbirds", "Waterbirds", [source.parent if source.suffix == ".csv" else source]
    if source.suffix.lower() in _LISTS and source.is_file():
        return "list", "a list of images and labels", [source]
    if not images or source.suffix.lower() in SUFFIXES:
        return None
    if source.is_dir() and lists and lists[0].suffix.lower() not in (".txt", ".json"):
        return "list", "images with a list of their labels", [source / lists[0]]
    folders, in_folders = {path.parent for path in images}, all(len(path.parts) > 1 for path in images)
    if len(folders) == 1 and (not in_folders or images[0].name.startswith("ILSVRC2012_val_00000001")):
        folder = source / images[0].parent if source.is_dir() else "UNPACKED_FOLDER"
        return "list", "images whose labels are in another file", ["LABELS_FILE", "--root", folder]
    if in_folders:
        return "image-folder", "class folders (set `crop_pct: 1` in the grid if they are cropped already)", [source]
    return None
