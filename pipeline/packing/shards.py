"""Write the images of one part into shards as they arrive, and then its index."""

import hashlib
import io
import os
import sys
import tarfile
from array import array
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import numpy as np

from pipeline.data.index import PartIndex, Shard, checksum
from pipeline.data.manifest import INDEX, NO_LABEL, shard_name
from pipeline.errors import InputError
from pipeline.files import write_atomically


@dataclass(frozen=True)
class Sample:
    """One image on its way into a dataset."""

    part: str
    key: str  # Unique in its part, and the same for the same image in every part.
    label: int
    image: bytes  # A file in any accepted format. It is stored as it is.
    origin: str  # Where the user finds it, for messages.
    severity: int | None = None
    group: int | None = None
    rank: int | None = None  # Its place in the dataset's own order. Without one, a part is sorted by label and key.


class PartWriter:
    """Keeps only the index in memory. Images go straight to the disk."""

    def __init__(self, folder: Path, shard_bytes: float) -> None:
        folder.mkdir()
        self._folder, self._shard_bytes = folder, shard_bytes
        self._shards: list[Shard] = []
        self._tar: tarfile.TarFile | None = None
        self._keys: list[str] = []
        self._checksums = array("Q")
        self._numbers = {name: array("q") for name in ("rank", "label", "group", "shard", "offset", "length")}

    def add(self, sample: Sample, extension: str) -> None:
        if self._tar is None:
            self._tar = tarfile.open(self._folder / shard_name(len(self._shards)), "w")  # noqa: SIM115
        # WebDataset ends a key at its first dot, and skips names like __this__.
        name = quote(sample.key).replace(".", "%2E").replace("__", "_%5F")
        offset = _append(self._tar, f"{name}.{extension}", sample.image)
        if sample.label != NO_LABEL:
            _append(self._tar, f"{name}.cls", b"%d" % sample.label)
        if sample.group is not None:
            _append(self._tar, f"{name}.group.cls", b"%d" % sample.group)

        self._keys.append(sys.intern(sample.key))  # All corruptions share their keys.
        self._checksums.append(checksum(sample.image))
        rank = sample.label if sample.rank is None else sample.rank
        row = (rank, sample.label, sample.group, len(self._shards), offset, len(sample.image))
        for column, value in zip(self._numbers.values(), row, strict=True):
            if value is not None:
                column.append(value)
        if self._tar.offset >= self._shard_bytes:
            self._finish_shard()

    def finish(self) -> PartIndex:
        self._finish_shard()
        keys = np.array(self._keys, dtype=np.str_)
        distinct, counts = np.unique(keys, return_counts=True)
        if len(distinct) < len(keys):
            raise InputError(
                f"the part {self._folder.name} would hold {distinct[counts.argmax()]} {counts.max()} times. "
                "Give each source once, and each image a name of its own."
            )
        order = np.lexsort((keys, np.array(self._numbers["rank"])))
        numbers = {name: np.array(column, dtype=np.int64)[order] for name, column in self._numbers.items() if column}
        index = PartIndex(
            keys=keys[order],
            labels=numbers["label"],
            groups=numbers.get("group"),
            checksums=np.array(self._checksums, dtype=np.uint64)[order],
            shard_numbers=numbers["shard"],
            offsets=numbers["offset"],
            lengths=numbers["length"],
            shards=self._shards,
        )
        write_atomically(self._folder / INDEX, index.to_bytes())
        return index

    def close(self) -> None:
        if self._tar is not None:
            tar, self._tar = self._tar, None
            tar.close()

    def _finish_shard(self) -> None:
        if self._tar is not None:
            self.close()
            with (self._folder / shard_name(len(self._shards))).open("rb") as file:
                os.fsync(file.fileno())
                digest = hashlib.file_digest(file, "sha256").hexdigest()
                self._shards.append(Shard(file.tell(), digest))


def _append(tar: tarfile.TarFile, name: str, data: bytes) -> int:
    """Return where the data starts. With no time or owner, the same images give the same shard."""
    member = tarfile.TarInfo(name)
    member.size, member.mode = len(data), 0o444
    tar.addfile(member, io.BytesIO(data))
    tar.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
    return tar.offset - len(data) - (-len(data) % tarfile.BLOCKSIZE)
