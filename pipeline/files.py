"""Writing files so that a crash leaves the old or the new one, and reading them so that damage shows."""

import errno
import fcntl
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, BinaryIO

from pipeline.digests import fingerprint
from pipeline.errors import Explained

NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)  # Some cluster file systems are mounted without locks.


class Damaged(Explained):
    """A stored file is not what was written."""

    def __init__(self, path: Path, cause: str = "it does not match its checksum") -> None:
        super().__init__(f"{path} is damaged ({cause})")


def write_atomically(path: Path, *pieces: bytes, durable: bool = True) -> None:
    with replacing(path, durable) as file:
        file.writelines(pieces)


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """A file to write, which becomes `path` if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except BaseException as error:
        partial.unlink(missing_ok=True)
        if isinstance(error, OSError) and error.errno:  # Without a number, a file name would hide the message.
            error.filename = error.filename or str(path)
        raise


def try_lock(file: IO[Any]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def write_sealed(path: Path, data: bytes) -> None:
    """Write binary data behind its own checksum."""
    write_atomically(path, hashlib.sha256(data).digest(), data)


def read_sealed(path: Path) -> bytes:
    content = path.read_bytes()
    if hashlib.sha256(data := content[32:]).digest() != content[:32]:
        raise Damaged(path)
    return data


def write_record(path: Path, record: dict[str, Any]) -> None:
    """Write JSON that people can read, with a checksum among its keys."""
    write_atomically(path, json.dumps({**record, "checksum": fingerprint(record)}).encode())


def read_record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
    except ValueError:
        raise Damaged(path, "it is not JSON") from None
    if not isinstance(record, dict) or record.pop("checksum", None) != fingerprint(record):
        raise Damaged(path)
    return record
