"""A folder for each class: your own images, or ImageNet's validation set, -R, -A, -Sketch and -V2.

Several sources are the domains of one dataset, with one list of classes. So are the folders of one source that holds
<domain>/<class>/<image>.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from pipeline.data.names import TRAINING, split_of
from pipeline.errors import InputError, several
from pipeline.messages import say
from pipeline.packing.imagenet import WNID
from pipeline.packing.labels import LIST_THEM, Choices
from pipeline.packing.rows import Row
from pipeline.packing.sources import WrongLayout, files, folders, images, normalised, shared_folders, stem
from pipeline.packing.splits import common_name, domains
from pipeline.packing.staging import Contents
from pipeline.packing.table import Image, Table


@dataclass(frozen=True)
class Listing:
    source: Path
    top: tuple[str, ...]  # The folders around the class folders.
    keys: list[PurePosixPath]  # Below them: <class>/.../<image>.

    @cached_property
    def classes(self) -> set[str]:
        return {key.parts[0] for key in self.keys}


def read(sources: Sequence[str], choices: Choices) -> Contents:
    listings = {domain: _list(source) for domain, source in domains(sources).items()}
    if list(listings) == [""]:
        listings = _domains_inside(listings[""], choices.classes) or listings
    classes = set().union(*(listing.classes for listing in listings.values()))
    if not choices.classes and not any(map(WNID.fullmatch, classes)):
        _refuse_open_layout(list(listings.values()), classes)
    rows: dict[Path, dict[PurePosixPath, Row]] = {listing.source: {} for listing in listings.values()}
    for domain, listing in listings.items():
        for key in listing.keys:
            path = PurePosixPath(*listing.top, key)
            rows[listing.source][path] = Row(f"{path} in {listing.source}", None, str(key), key.parts[0], domain=domain)

    def read_images() -> Iterator[Image]:
        for source, by_path in rows.items():
            for file in files(source):
                if row := by_path.get(file.path):  # Domains that share the training split may have the same names.
                    key = f"{row.domain}/{row.path}" if row.split == TRAINING else row.path
                    yield row, key, file.read(), file.origin

    called = [name for listing in listings.values() for name in (stem(listing.source), *listing.top)]
    every_row = [row for by_path in rows.values() for row in by_path.values()]
    table = Table("image-folder", common_name(list(rows)), every_row, lambda _: read_images(), called, by_folder=True)
    return table.contents(choices)


def _list(source: Path) -> Listing:
    paths = [file.path for file in images(source)]
    top = shared_folders(paths)
    if len({path.parent for path in paths}) == 1:  # The one folder is the class.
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
        like_classes = any(name.isdecimal() or WNID.fullmatch(name) for name in listing.classes)
        like_splits = all(map(split_of, inner))
        are_domains = shared >= max(2, len(inner) / 2) and not like_classes and not like_splits
    if not are_domains:
        return {}
    names = sorted(listing.classes)
    keys: dict[str, list[PurePosixPath]] = {name: [] for name in names}
    for key in listing.keys:
        keys[key.parts[0]].append(PurePosixPath(*key.parts[1:]))
    return {name: Listing(listing.source, (*listing.top, name), keys[name]) for name in names}


def _refuse_open_layout(listings: list[Listing], classes: set[str]) -> None:
    """Refuse folders that may not be the classes, or that a model could have seen otherwise."""
    stored: set[str] = set()
    for listing in listings:
        _refuse_nesting(listing)
        top = str(PurePosixPath(*listing.top))
        stored |= {path.name for path in folders(listing.source) if path.name and normalised(str(path.parent)) == top}
    in_stored_order = [normalised(name) for name in sorted(stored)]
    if empty := sorted(set(in_stored_order) - classes):
        raise InputError(
            f"these class folders hold no images: {several(map(repr, empty))}. Leaving a class out would shift the "
            f"labels after it. Remove the folder if it is no class, or {LIST_THEM}."
        )
    if len(classes) < 2:
        raise WrongLayout(f"found one class only, {min(classes)!r}.", f"Please {LIST_THEM}.")
    if all(map(split_of, classes)):
        raise WrongLayout(f"the folders {several(sorted(classes))} look like splits.", f"If they are not, {LIST_THEM}.")
    pairs = zip(in_stored_order, sorted(in_stored_order), strict=True)
    if moved := [name for name, other in pairs if name != other and "\\x" not in name + other]:
        raise InputError(
            f"the order of the classes {several(map(repr, moved))} depends on how their accents are stored, which "
            f"differs between macOS and other systems. To fix their labels, {LIST_THEM}."
        )


def _refuse_nesting(listing: Listing) -> None:
    """A class may have subfolders. But `train/cat/1.jpg` beside `test/cat/2.jpg` must not give the class `train`."""
    if not (deep := [key for key in listing.keys if len(key.parts) > 2]):
        return
    subfolders = {key.parts[:2] for key in deep}
    nested = {outer for outer, _ in subfolders}
    flat = {key.parts[0] for key in listing.keys if len(key.parts) == 2}
    shared = [inner for inner, count in Counter(inner for _, inner in subfolders).items() if count > 1]
    splits = any(map(split_of, nested - flat))
    if not flat or splits or (len(shared) > 1 and nested - flat):
        raise WrongLayout(
            f"{listing.source} has folders inside folders, as in {deep[0]}.",
            f"If {deep[0].parts[0]!r} is a domain or a split, give each such folder as a source of its own. "
            "If it is a class, list them all with --classes.",
        )
    say(f"{listing.source}: these classes include the images in their subfolders: {several(sorted(nested))}")
