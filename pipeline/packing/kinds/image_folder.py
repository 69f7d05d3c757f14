"""A folder for each class: your own images, or ImageNet's validation set, -R, -A, -Sketch and -V2.

Several sources are the domains of one dataset, with one list of classes.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path, PurePosixPath

from pipeline.data.manifest import Manifest
from pipeline.errors import InputError, unknown
from pipeline.messages import say
from pipeline.packing.domains import common_name, domains
from pipeline.packing.imagenet import wnids
from pipeline.packing.shards import Sample
from pipeline.packing.sources import files, images
from pipeline.packing.staging import Contents

FULL_SIZES = {
    "imagenet-val": 50_000,
    "imagenet-r": 30_000,
    "imagenet-a": 7_500,
    "imagenet-sketch": 50_889,
    "imagenet-v2": 10_000,
}


@dataclass(frozen=True)
class Listing:
    source: Path
    top: tuple[str, ...]  # The folders around the class folders.
    keys: list[PurePosixPath]  # Below them: <class>/.../<image>.


def read(sources: Sequence[str], classes: list[str] | None = None, name: str | None = None) -> Contents:
    listings = {domain: _list(source) for domain, source in domains(sources).items()}
    keys = [key for listing in listings.values() for key in listing.keys]
    folders = sorted({key.parts[0] for key in keys})
    hints = [name or "", *(hint for listing in listings.values() for hint in (listing.source.name, *listing.top))]
    benchmark = None if classes else _benchmark(folders, keys, hints)
    if classes is None and benchmark is None:
        _refuse_nesting(listings)

    cut = benchmark in ("imagenet-r", "imagenet-a")
    names = classes or (wnids(str(benchmark) if cut else "imagenet") if benchmark else _own_classes(folders))
    numbered = benchmark == "imagenet-v2" and folders[0].isdecimal()
    labels = {str(label) if numbered else folder: label for label, folder in enumerate(names)}
    for listing in listings.values():
        if strangers := sorted({key.parts[0] for key in listing.keys} - set(labels)):
            raise InputError(f"{listing.source}: {_explain(strangers, labels, benchmark)}")
    if classes and (unused := [listed for listed in classes if listed not in folders]):
        say(f"{len(unused)} of the {len(classes)} listed classes have no images, such as {unused[0]!r}")

    order = "sorted folder names" if names == folders else "the folders' numbers"
    if benchmark:
        order = f"{benchmark}'s 200 wnids" if cut else "ImageNet's 1,000 wnids"
    full_size = FULL_SIZES.get(str(benchmark)) if len(listings) == 1 else None
    manifest = Manifest(
        kind="image-folder",
        name=name or (str(benchmark) if full_size else common_name([listing.source for listing in listings.values()])),
        classes=names,
        class_order=order,
        model_outputs=len(wnids()) if cut else len(names),
        kept_logits=[wnids().index(wnid) for wnid in names] if cut else None,
    )
    return Contents(manifest, _samples(listings, labels), len(keys), lambda part: full_size)


def _list(source: Path) -> Listing:
    paths = [file.path for file in images(source)]
    folders = {path.parent.parts for path in paths}
    levels = takewhile(lambda names: len(set(names)) == 1, zip(*folders, strict=False))
    top = tuple(names[0] for names in levels)
    if len(folders) == 1:  # The one folder is the class.
        top = top[:-1]
    if loose := next((path for path in paths if len(path.parts) == len(top) + 1), None):
        raise InputError(
            f"{loose} in {source} lies in no class folder. Every image must be in <class>/, "
            "and ImageNet's validation images in a folder named after their wnid."
        )
    return Listing(source, top, [PurePosixPath(*path.parts[len(top) :]) for path in paths])


def _benchmark(folders: list[str], keys: list[PurePosixPath], hints: list[str]) -> str | None:
    """Which of ImageNet's relatives this is, "imagenet" for other images of its classes, or None."""

    def called(pattern: str) -> bool:
        return any(re.match(rf"imagenet[-_ ]?{pattern}(?![a-z0-9])", hint.lower()) for hint in hints)

    if all(folder.isdecimal() for folder in folders):
        return "imagenet-v2" if called("v2") or set(folders) == set(map(str, range(1000))) else None
    if set(folders).isdisjoint(wnids()):
        return None
    if all(key.name.startswith("ILSVRC2012_val_") for key in keys):
        return "imagenet-val"
    for letter in "ra":  # Only a name can tell a few classes of these from a few of ImageNet's.
        if folders == wnids(f"imagenet-{letter}") or called(letter):
            return f"imagenet-{letter}"
    if called("sketch") or all(re.fullmatch(r"sketch_\d+\.JPEG", key.name) for key in keys):
        return "imagenet-sketch"
    return "imagenet-v2" if called("v2") else "imagenet"


def _refuse_nesting(listings: dict[str, Listing]) -> None:
    """`train/cat/1.jpg` beside `test/cat/2.jpg` must not become the classes train and test."""
    for listing in listings.values():
        if deep := next((key for key in listing.keys if len(key.parts) > 2), None):
            raise InputError(
                f"{listing.source} has folders inside folders, as in {deep}. If {deep.parts[0]!r} is a domain or a "
                "split, give each such folder as a source of its own. If it is a class, list them all with --classes."
            )


def _own_classes(folders: list[str]) -> list[str]:
    """Sorted by name, as torchvision's ImageFolder does, except that folders 0, 1, 2, ... are their own labels."""
    if len(folders) < 2:
        raise InputError(f"found one class only, {folders[0]!r}. List all your model's classes with --classes.")
    if not all(folder.isdecimal() for folder in folders):
        return folders
    by_number = sorted(folders, key=int)
    numbers = [int(folder) for folder in by_number]
    if numbers == list(range(len(folders))):
        if by_number != folders:
            say("Each class folder's number is its label. For torchvision's order (0, 1, 10, ...), use --classes.")
        return by_number
    if numbers == list(range(1, len(folders) + 1)) and by_number == folders:
        return folders
    raise InputError(
        f"the class folders are numbers ({', '.join(by_number[:5])}, ...) but not 0, 1, 2 and so on, which leaves "
        "their labels open. List your model's classes with --classes, or give `--name imagenet-v2` if it is that."
    )


def _explain(strangers: list[str], labels: dict[str, int], benchmark: str | None) -> str:
    if benchmark is None:
        return f"--classes does not list every folder: {unknown('class', strangers[0], labels)}"
    return (
        f"these folders are not among the {len(labels):,} classes of {benchmark}: {', '.join(strangers[:10])}. "
        "Remove them, or list your model's own classes with --classes."
    )


def _samples(listings: dict[str, Listing], labels: dict[str, int]) -> Iterator[Sample]:
    for domain, listing in listings.items():
        for file in files(listing.source):
            if file.is_image:
                key = file.path.parts[len(listing.top) :]
                yield Sample(domain, "/".join(key), labels[key[0]], file.read(), file.origin)
