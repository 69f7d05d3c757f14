"""List and read the files of a source: a folder, a tar or zip archive, or a single file."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import IO

from pipeline.data.decoding import SUFFIXES
from pipeline.errors import InputError, expanded
from pipeline.messages import say
from pipeline.packing.archives import DAMAGE, Opener, is_junk, members

MAX_FILE_BYTES = 256_000_000


class WrongLayout(InputError):
    """A source is not laid out as its kind expects. For one of another kind, `pack` gives its own `advice`."""

    def __init__(self, problem: str, advice: str) -> None:
        super().__init__(f"{problem} {advice}")
        self.problem = problem


@dataclass(frozen=True)
class File:
    """A file in an archive can be read only until the next one is asked for."""

    as_stored: PurePosixPath  # The path inside the source, in the spelling that it has there.
    origin: str  # For messages.
    _open: Opener

    @cached_property
    def path(self) -> PurePosixPath:
        return PurePosixPath(normalised(str(self.as_stored)))

    @property
    def is_image(self) -> bool:
        return self.path.suffix.lower() in SUFFIXES

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with _reading(self.origin), self._open() as stream:
            yield stream

    def read(self) -> bytes:
        blocks, size = [], 0
        with self.open() as stream:
            while block := stream.read(1 << 20):
                blocks.append(block)
                if (size := size + len(block)) > MAX_FILE_BYTES:
                    raise InputError(f"{self.origin} is larger than the limit of {MAX_FILE_BYTES:,} bytes for a file.")
        return b"".join(blocks)


Entry = File | PurePosixPath  # A file, or the path of a folder.


def locate(sources: Sequence[str]) -> list[Path]:
    """Check that all sources exist before reading any. Reading the first can take hours."""
    if not sources:
        raise InputError("nothing to pack: name at least one folder or archive.")
    paths = [Path(os.path.abspath(expanded(source))) for source in sources]  # noqa: PTH100 (keeps links' names)
    for source, path in zip(sources, paths, strict=True):
        if not path.exists():
            hint = "Sources must be local: download it first." if "://" in source else "Check the path."
            raise InputError(f"there is no file or folder {source}. {hint}")
        if paths.count(path) > 1:
            raise InputError(f"{source} is given twice. Give each source once.")
    return paths


def stem(source: Path) -> str:
    """What to call a source, the same for an archive and the folder that it unpacks to."""
    name = normalised(source.name)
    return name if source.is_dir() else re.sub(r"(\.(tar|tgz|gz|bz2|xz|zip))+$", "", name, flags=re.IGNORECASE)


def files(source: Path, *, single: bool = False) -> Iterator[File]:
    """Every file except hidden and system files. With `single`, the source may itself be the only file."""
    return (entry for entry in _entries(source, single) if isinstance(entry, File))


def single_file(path: Path) -> File:
    return File(PurePosixPath(path.name), str(path), partial(path.open, "rb"))


def folders(source: Path) -> set[PurePosixPath]:
    """Every folder, in the spelling that it has in the source. Empty ones are included."""
    found = {entry.as_stored.parent if isinstance(entry, File) else entry for entry in _entries(source, single=False)}
    return found.union(*(folder.parents for folder in found))


def _entries(source: Path, single: bool) -> Iterator[Entry]:
    with _reading(str(source)):
        if source.is_dir():
            yield from _folder(source, PurePosixPath(), ())
        elif (archived := members(source)) is not None:
            yield from (_member(source, name, opener) for name, opener in archived)
        elif single:
            yield single_file(source)
        else:
            raise WrongLayout(
                f"{source} is neither a folder nor a tar or zip archive.",
                "If it is another kind of archive, such as 7z or rar, unpack it first. "
                "If it should be a tar or zip, download it again.",
            )


def images(source: Path) -> Iterator[File]:
    """The image files. Other files get a note, since they may be images in a format that is not read."""
    found, skipped, example = 0, 0, None
    for file in files(source):
        if file.is_image:
            found += 1
            yield file
        else:
            skipped, example = skipped + 1, example or file.path
    if skipped:
        say(f"{source}: left out {skipped:,} files that are not named like images, such as {example}")
    if not found:
        raise WrongLayout(
            f"{source} holds no images ({', '.join(sorted(SUFFIXES))}).", "Archives inside it are not opened."
        )


def shared_folders(paths: Iterable[PurePosixPath]) -> tuple[str, ...]:
    """Those around all of these files. An archive often has one more than the folder that it was made from."""
    levels = zip(*{path.parent.parts for path in paths}, strict=False)
    return tuple(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))


@contextmanager
def _reading(origin: str) -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"cannot read {error.filename or origin}: {error.strerror}.") from error
        raise InputError(f"{origin} is cut short or damaged ({error}). Download or copy it again.") from error


def normalised(name: str) -> str:
    """One spelling for a name, as macOS and Linux compose accents differently."""
    return unicodedata.normalize("NFC", name.encode(errors="surrogateescape").decode(errors="backslashreplace"))


def _folder(folder: Path, inside: PurePosixPath, parents: tuple[Path, ...]) -> Iterator[Entry]:
    if (real := folder.resolve()) in parents:
        raise InputError(f"{folder} is a link to a folder that contains it. Remove the link.")
    yield inside
    for path in sorted(folder.iterdir()):
        if is_junk(path.name):
            continue
        if path.is_dir():
            yield from _folder(path, inside / path.name, (*parents, real))
        elif path.is_file():
            yield File(inside / path.name, str(path), partial(path.open, "rb"))
        elif not path.exists():  # It may have been a whole class.
            raise InputError(f"{path} is a link to {path.readlink()}, which is missing. Mend or remove the link.")


def _member(archive: Path, name: str, opener: Opener | None) -> Entry:
    """A folder has no `opener`. For a hidden file, return its folder: the archive may not list that separately."""
    path = PurePosixPath(name.lstrip("/"))
    if ".." in path.parts:
        raise InputError(f"{archive} has a member that points outside it, {name}. Make the archive again without it.")
    if opener is None or any(map(is_junk, path.parts)):
        return PurePosixPath(*takewhile(lambda part: not is_junk(part), path.parts))
    return File(path, f"{normalised(str(path))} in {archive}", opener)
