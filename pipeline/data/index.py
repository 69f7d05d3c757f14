"""A part's index: which images it has, in which order, and where their bytes lie."""

import hashlib
import json
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray


def checksum(image: bytes) -> int:
    """The first 64 bits of the SHA-256 of an image file."""
    return int.from_bytes(hashlib.sha256(image).digest()[:8], "big")


class Shard(NamedTuple):
    size: int
    sha256: str


@dataclass(frozen=True, eq=False)
class PartIndex:
    """Every array has one entry for each image. A scenario's indices refer to this order."""

    keys: NDArray[np.str_]
    labels: NDArray[np.int64]
    groups: NDArray[np.int64] | None
    checksums: NDArray[np.uint64]
    shard_numbers: NDArray[np.int64]
    offsets: NDArray[np.int64]
    lengths: NDArray[np.int64]
    shards: list[Shard]

    def __len__(self) -> int:
        return len(self.labels)

    def digest(self) -> str:
        """Hash the keys, labels, images and groups, in order. How they are split into shards does not matter."""
        digest = hashlib.sha256("\0".join(self.keys.tolist()).encode())
        for column in (self.labels, self.checksums, self.groups):
            if column is not None:
                digest.update(column.astype("<u8").tobytes())
        return digest.hexdigest()

    def to_bytes(self) -> bytes:
        columns = {"key": self.keys.tolist(), "label": self.labels, "checksum": self.checksums}
        columns |= {"shard": self.shard_numbers, "offset": self.offsets, "length": self.lengths}
        if self.groups is not None:
            columns["group"] = self.groups
        sink = pa.BufferOutputStream()
        table = pa.table(columns, metadata={"shards": json.dumps(self.shards)})
        pq.write_table(table, sink, compression="zstd", write_page_checksum=True)
        return bytes(sink.getvalue())

    @classmethod
    def from_bytes(cls, data: bytes) -> "PartIndex":
        """Raises ValueError if this is not an intact index."""
        try:
            table = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True).read(use_threads=False)
            index = cls(
                keys=np.array(table["key"].to_pylist(), dtype=np.str_),
                labels=np.array(table["label"], dtype=np.int64),
                groups=np.array(table["group"], dtype=np.int64) if "group" in table.column_names else None,
                checksums=np.array(table["checksum"], dtype=np.uint64),
                shard_numbers=np.array(table["shard"], dtype=np.int64),
                offsets=np.array(table["offset"], dtype=np.int64),
                lengths=np.array(table["length"], dtype=np.int64),
                shards=[Shard(*shard) for shard in json.loads(table.schema.metadata[b"shards"])],
            )
            ends = np.array([shard.size for shard in index.shards])[index.shard_numbers]
        except (pa.ArrowException, OSError, LookupError, TypeError) as error:
            raise ValueError(str(error)) from error
        if min(index.shard_numbers.min(), index.offsets.min(), index.lengths.min()) < 0:
            raise ValueError("negative positions")
        if (index.offsets + index.lengths > ends).any():
            raise ValueError("images beyond the end of their shard")
        return index
