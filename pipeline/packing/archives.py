"""The members of a tar or zip archive. None is ever unpacked, so its name cannot become a path on the disk."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from pipeline.errors import InputError

MAX_HEADER_BYTES = 1_000_000
DAMAGE = (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, RuntimeError)
_UNPACK = "Unpack it with another program, such as 7-Zip, and pack the folder instead."

Opener = Callable[[], Any]
Members = Iterator[tuple[str, Opener | None]]  # Each one's name. A folder cannot be opened.


def is_junk(name: str) -> bool:
    return name.startswith(".") or name.lower() in ("__macosx", "thumbs.db", "desktop.ini", "@eadir")


def members(path: Path) -> Members | None:
    """None if the file is no archive. Its content tells, since some downloads called .tar are gzipped."""
    with path.open("rb") as file:
        if file.read(4) == b"PK\x03\x04":
            return _zip(path)
    try:
        return _tar(path, tarfile.open(path, tarinfo=_Header, encoding="utf-8"))
    except tarfile.ReadError:
        return None


def _zip(archive: Path) -> Members:
    with zipfile.ZipFile(archive) as zipped:
        for member in zipped.infolist():
            name = member.filename.replace("\\", "/")
            if not member.flag_bits & 0x800:  # macOS writes UTF-8 without that flag, and Windows any code page.
                folder, slash, name = name.rpartition("/")
                with suppress(UnicodeError):
                    name = name.encode("cp437").decode()
                name = folder.encode("cp437").decode(errors="surrogateescape") + slash + name
            yield name, None if name.endswith("/") else partial(_unzipped, zipped, member)


def _unzipped(zipped: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    if member.flag_bits & 0x1:
        raise InputError(f"{zipped.filename} is protected by a password. {_UNPACK}")
    try:
        return zipped.open(member)
    except NotImplementedError:
        method = {9: "Deflate64", 93: "Zstandard", 95: "XZ", 98: "PPMd"}.get(member.compress_type, "a method")
        raise InputError(
            f"{zipped.filename} is compressed with {method}, which Python cannot read. {_UNPACK}"
        ) from None


class _Header(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> Any:  # The hook that tarfile names for subclasses.
        if self.size < 0 or (not self.isreg() and self.size > MAX_HEADER_BYTES):  # It would be read into memory.
            raise tarfile.TarError(f"a header claims {self.size:,} bytes")
        return super()._proc_member(archive)  # type: ignore[misc]


def _tar(archive: Path, tar: Any) -> Members:
    with tar:
        while member := tar.next():
            tar.members.clear()  # It would keep millions of headers.
            if (member.issym() or member.islnk()) and not any(map(is_junk, PurePosixPath(member.name).parts)):
                raise InputError(f"{member.name} in {archive} is a link. {_UNPACK}")
            if member.isreg() or member.isdir():
                yield member.name, None if member.isdir() else partial(tar.extractfile, member)
        # tarfile takes a missing or broken header for the end. The real end is blocks of zeros.
        if tar.fileobj.tell() < tar.offset + tarfile.BLOCKSIZE:
            raise EOFError("it has no end marker")
        while block := tar.fileobj.read(1 << 20):  # This also makes gzip check its CRC.
            if block.strip(b"\0"):
                raise tarfile.ReadError(f"no valid header at byte {tar.offset:,}")
