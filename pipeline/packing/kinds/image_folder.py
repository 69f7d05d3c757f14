"""A folder for each class: your own images, or ImageNet's validation set, -R, -A, -Sketch and -V2.

Several sources are the domains of one dataset, with one list of classes.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path, PurePosixPath

from pipeline.data.doubts import misspelled
from pipeline.data.manifest import Manifest
from pipeline.errors import InputError, several, unknown
from pipeline.messages import say
from pipeline.packing.domains import common_name, domains
from pipeline.packing.imagenet import wnids
from pipeline.packing.shards import Sample
from pipeline.packing.sources import files, images, normalised
from pipeline.packing.sources import folders as stored_folders
from pipeline.packing.staging import Contents

FULL_SIZES = {
    "imagenet-val": 50_000,
    "imagenet-r": 30_000,
    "imagenet-a": 7_500,
    "imagenet-sketch": 50_889,
    "imagenet-v2": 10_000,
}
SPLITS = ("train", "training", "val", "valid", "validation", "test", "testing")


@dataclass(frozen=True)
class Listing:
    source: Path
    top: tuple[str, ...]  # The folders around the class folders.
    keys: list[PurePosixPath]  # Below them: <class>/.../<image>.

    @cached_property
    def classes(self) -> set[str]:
        return {key.parts[0] for key in self.keys}


def read(sources: Sequence[str], classes: list[str] | None = None, name: str | None = None) -> Contents:
    listings = {domain: _list(source) for domain, source in domains(sources).items()}
    keys = [key for listing in listings.values() for key in listing.keys]
    folders = sorted({key.parts[0] for key in keys})
    hints = [name or "", *(hint for listing in listings.values() for hint in (listing.source.name, *listing.top))]
    benchmark = None if classes else _benchmark(folders, keys, hints)
    if classes is None and benchmark is None:
        _refuse_open_labels(list(listings.values()), folders)

    cut = benchmark in ("imagenet-r", "imagenet-a")
    names = classes or (wnids(str(benchmark) if cut else "imagenet") if benchmark else _own_classes(folders))
    numbered = benchmark == "imagenet-v2" and folders[0].isdecimal()
    labels = {str(label) if numbered else folder: label for label, folder in enumerate(names)}
    for listing in listings.values():
        if strangers := sorted(listing.classes - set(labels)):
            raise InputError(f"{listing.source}: {_explain(strangers, labels, benchmark)}")
    if classes and (unused := [listed for listed in classes if listed not in folders]):
        say(f"{len(unused)} of the {len(classes)} listed classes have no images, such as {unused[0]!r}")
        if unused == classes[:1]:
            say("That is the file's first line. If it is a title, it shifts every label: remove it and pack anew.")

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
    if not any(re.fullmatch(r"n\d{8}", folder) and folder in wnids() for folder in folders):
        return None
    if all(key.name.startswith("ILSVRC2012_val_") for key in keys):
        return "imagenet-val"
    for letter in "ra":  # With only some of their classes, only the name tells these from ImageNet.
        if folders == wnids(f"imagenet-{letter}") or called(letter):
            return f"imagenet-{letter}"
    if called("sketch") or all(re.fullmatch(r"sketch_\d+\.JPEG", key.name) for key in keys):
        return "imagenet-sketch"
    return "imagenet-v2" if called("v2") else "imagenet"


def _refuse_open_labels(listings: list[Listing], folders: list[str]) -> None:
    """Labels are about to follow from the folders' names. Refuse where a model could have numbered them otherwise."""
    way_out = "list your model's classes with --classes"
    for listing in listings:
        _refuse_nesting(listing)
    stored = sorted(set().union(*map(_class_folders_as_stored, listings)))
    in_stored_order = [normalised(name) for name in stored]
    if empty := sorted(set(in_stored_order) - set(folders)):
        raise InputError(
            f"these class folders hold no images: {several(map(repr, empty))}. Leaving a class out would shift the "
            f"labels after it. Remove the folder if it is no class, or {way_out}."
        )
    if spellings := misspelled([listing.classes for listing in listings]):
        raise InputError(
            f"the domains spell classes differently: {spellings}. Each spelling would get its own label. "
            f"Rename the folders, or, if they are different classes, {way_out}."
        )
    if moved := [name for name, other in zip(in_stored_order, sorted(in_stored_order), strict=True) if name != other]:
        raise InputError(
            f"the order of the classes {several(map(repr, moved))} depends on how their accents are stored, which "
            f"differs between macOS and other systems. To fix their labels, {way_out}."
        )
    if all(listing.classes != set(folders) for listing in listings):
        rare = [name for name in folders if not all(name in listing.classes for listing in listings)]
        say(f"No domain has all {len(folders):,} classes. Check that these are different classes: {several(rare)}")


def _class_folders_as_stored(listing: Listing) -> set[str]:
    top = str(PurePosixPath(*listing.top))
    return {path.name for path in stored_folders(listing.source) if path.name and normalised(str(path.parent)) == top}


def _refuse_nesting(listing: Listing) -> None:
    """A class may have subfolders. But `train/cat/1.jpg` beside `test/cat/2.jpg` must not give the class `train`."""
    if not (deep := [key for key in listing.keys if len(key.parts) > 2]):
        return
    subfolders = {key.parts[:2] for key in deep}
    nested = {outer for outer, _ in subfolders}
    flat = {key.parts[0] for key in listing.keys if len(key.parts) == 2}
    shared = [inner for inner, count in Counter(inner for _, inner in subfolders).items() if count > 1]
    splits = any(name.lower() in SPLITS for name in nested - flat)
    if not flat or splits or (len(shared) > 1 and nested - flat):
        raise InputError(
            f"{listing.source} has folders inside folders, as in {deep[0]}. If {deep[0].parts[0]!r} is a domain or a "
            "split, give each such folder as a source of its own. If it is a class, list them all with --classes."
        )
    say(f"{listing.source}: these classes include the images in their subfolders: {several(sorted(nested))}")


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
        more = f" It also lacks {several(strangers[1:])}." if strangers[1:] else ""
        return f"--classes does not list every folder: {unknown('class', strangers[0], labels)}{more}"
    return (
        f"these folders are not among the {len(labels):,} classes of {benchmark}: {several(strangers)}. "
        "Remove them, or list your model's own classes with --classes."
    )


def _samples(listings: dict[str, Listing], labels: dict[str, int]) -> Iterator[Sample]:
    for domain, listing in listings.items():
        for file in files(listing.source):
            if file.is_image:
                key = file.path.parts[len(listing.top) :]
                yield Sample(domain, "/".join(key), labels[key[0]], file.read(), file.origin)
