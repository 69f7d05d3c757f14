"""A folder for each class: your own images, or ImageNet's validation set, -R, -A, -Sketch and -V2.

Several sources are the domains of one dataset, with one list of classes. So are the folders of one source that holds
<domain>/<class>/<image>.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path, PurePosixPath

from pipeline.data.doubts import misspelled
from pipeline.errors import InputError, several, unknown
from pipeline.messages import say
from pipeline.packing import imagenet
from pipeline.packing.domains import ONLY_PART, common_name, domains
from pipeline.packing.labelling import Labelling
from pipeline.packing.rows import SPLITS
from pipeline.packing.shards import Sample
from pipeline.packing.sources import WrongLayout, files, images, normalised
from pipeline.packing.sources import folders as stored_folders
from pipeline.packing.staging import Contents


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
    if list(listings) == [ONLY_PART]:
        listings = _domains_inside(listings[ONLY_PART], classes) or listings
    keys = [key for listing in listings.values() for key in listing.keys]
    folders = sorted({key.parts[0] for key in keys})
    hints = [name or "", *(hint for listing in listings.values() for hint in (listing.source.name, *listing.top))]
    benchmark = None if classes else imagenet.recognise(folders, [key.name for key in keys], hints)
    if classes is None and benchmark is None:
        _refuse_open_labels(list(listings.values()), folders)

    names = classes or (imagenet.classes_of(benchmark) if benchmark else _own_classes(folders))
    numbered = benchmark == "imagenet-v2" and folders[0].isdecimal()
    labels = {str(label) if numbered else folder: label for label, folder in enumerate(names)}
    for listing in listings.values():
        if strangers := sorted(listing.classes - set(labels)):
            raise InputError(f"{listing.source}: {_explain(strangers, labels, benchmark)}")
    if classes and (unused := [listed for listed in classes if listed not in folders]):
        say(f"{len(unused)} of the {len(classes)} listed classes have no images, such as {unused[0]!r}")
        if unused == classes[:1]:
            say("That is the file's first line. If it is a title, it shifts every label: remove it and pack anew.")

    full_size = imagenet.FULL_SIZES.get(str(benchmark)) if len(listings) == 1 else None
    name = name or (str(benchmark) if full_size else common_name([listing.source for listing in listings.values()]))
    order = "sorted folder names" if names == folders else "the folders' numbers"
    manifest = Labelling(names, order, labels, benchmark).manifest("image-folder", name)
    return Contents(manifest, _samples(listings, labels), len(keys), lambda part: full_size)


def _list(source: Path) -> Listing:
    paths = [file.path for file in images(source)]
    folders = {path.parent.parts for path in paths}
    levels = takewhile(lambda names: len(set(names)) == 1, zip(*folders, strict=False))
    top = tuple(names[0] for names in levels)
    if len(folders) == 1:  # The one folder is the class.
        top = top[:-1]
    if loose := next((path for path in paths if len(path.parts) == len(top) + 1), None):
        raise WrongLayout(f"{loose} in {source} lies in no class folder.", "Every image must be in <class>/.")
    return Listing(source, top, [PurePosixPath(*path.parts[len(top) :]) for path in paths])


def _domains_inside(listing: Listing, classes: list[str] | None) -> dict[str, Listing]:
    """The domains of one root of <domain>/<class>/<image>. Nothing, if the outer folders may be the classes."""
    if any(len(key.parts) != 3 for key in listing.keys):
        return {}
    inner = Counter(name for _, name in {key.parts[:2] for key in listing.keys})
    if classes:
        are_domains = set(inner) <= set(classes) and not listing.classes <= set(classes)
    else:
        shared = sum(count > 1 for count in inner.values())
        like_classes = any(name.isdecimal() or imagenet.WNID.fullmatch(name) for name in listing.classes)
        like_splits = {name.lower() for name in inner} <= set(SPLITS)
        are_domains = shared >= max(2, len(inner) / 2) and not like_classes and not like_splits
    if not are_domains:
        return {}
    names = sorted(listing.classes)
    say(f"{listing.source}: reading these folders as domains: {several(names)}. If they are classes, give --classes.")
    keys: dict[str, list[PurePosixPath]] = {name: [] for name in names}
    for key in listing.keys:
        keys[key.parts[0]].append(PurePosixPath(*key.parts[1:]))
    return {name: Listing(listing.source, (*listing.top, name), keys[name]) for name in names}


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
        raise WrongLayout(
            f"{listing.source} has folders inside folders, as in {deep[0]}.",
            f"If {deep[0].parts[0]!r} is a domain or a split, give each such folder as a source of its own. "
            "If it is a class, list them all with --classes.",
        )
    say(f"{listing.source}: these classes include the images in their subfolders: {several(sorted(nested))}")


def _own_classes(folders: list[str]) -> list[str]:
    """Sorted by name, as torchvision's ImageFolder does, except that folders 0, 1, 2, ... are their own labels."""
    if len(folders) < 2:
        raise WrongLayout(f"found one class only, {folders[0]!r}.", "List all your model's classes with --classes.")
    if {folder.lower() for folder in folders} <= set(SPLITS):
        raise WrongLayout(f"the folders {several(folders)} look like splits.", "If they are classes, give --classes.")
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
    for source in dict.fromkeys(listing.source for listing in listings.values()):
        by_top = {listing.top: domain for domain, listing in listings.items() if listing.source == source}
        depth = len(next(iter(by_top)))
        for file in files(source):
            if file.is_image:
                top, key = file.path.parts[:depth], file.path.parts[depth:]
                yield Sample(by_top[top], "/".join(key), labels[key[0]], file.read(), file.origin)
