"""predictions.parquet, written and read a little at a time. A stream may have millions of rows."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.files import replacing

GROUP_ROWS = 2**17


class StoredPredictions:
    """Reads like a table, but loads a column only when it is asked for, and does not keep it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.schema = pq.read_schema(path)
        self.column_names = self.schema.names
        self._rows: int = pq.read_metadata(path).num_rows

    def __len__(self) -> int:
        return self._rows

    def __getitem__(self, column: str) -> pa.ChunkedArray:
        if column not in self.column_names:
            raise KeyError(f"the predictions have no column {column!r}")
        repeated = [column] if column == "corruption" else None  # Numbers take less room than its few names.
        with pq.ParquetFile(self.path, read_dictionary=repeated, page_checksum_verification=True) as file:
            return file.read([column], use_threads=False)[column]


@contextmanager
def storing(path: Path, pieces: Iterable[pa.Table]) -> Iterator[StoredPredictions]:
    """Write pieces with the same columns. The file takes its place at `path` if the block ends without an error."""
    with replacing(path) as file:
        groups = _regrouped(pieces)
        group = next(groups)
        with pq.ParquetWriter(file, group.schema, compression="zstd", write_page_checksum=True) as writer:
            writer.write_table(group)
            for group in groups:
                writer.write_table(group)
        file.flush()
        yield StoredPredictions(Path(file.name))


def _regrouped(pieces: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """In groups of a fixed size, so that the file's bytes do not depend on where checkpoints fell."""
    held = None
    for piece in pieces:
        held = piece if held is None else pa.concat_tables([held, piece])
        while len(held) > GROUP_ROWS:
            yield held.slice(0, GROUP_ROWS).combine_chunks()
            held = held.slice(GROUP_ROWS)
    assert held is not None
    yield held.combine_chunks()
