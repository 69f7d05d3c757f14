"""A stream's progress: its newest state, and its predictions in pieces, so that a save never rewrites earlier ones."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from pipeline.files import Damaged, read_sealed, write_atomically, write_sealed
from pipeline.scoring.forgetting import Tally
from pipeline.store import upgrade
from pipeline.store.outcomes import Usage


@dataclass(frozen=True)
class Checkpoint:
    position: int  # Images done.
    usage: Usage  # Since the start of the stream.
    has_logits: bool
    state: bytes  # The method's, as safetensors. At the end of the stream, empty without `save_weights`.
    predictions: pa.Table | None = None  # The rows since the checkpoint before, if there are any.
    probes: tuple[Tally, ...] = ()  # All so far. The last may be unfinished.
    to_miss: int = 0  # In a time-limited stream, the batches that will arrive before the method is free again.


class Checkpoints:
    """`rerun` is the time of the stream's latest `--rerun`. A checkpoint from before it does not count."""

    def __init__(self, stream_directory: Path, rerun: float = 0.0) -> None:
        self.directory, self.rerun = stream_directory / "checkpoint", rerun

    def save(self, checkpoint: Checkpoint) -> None:
        rows = checkpoint.predictions
        # A new start must not mix with an earlier one. The first probe's has no pieces, and stays until it is replaced.
        if checkpoint.position == (0 if rows is None else len(rows)) and any(self.directory.glob("*.predictions")):
            self._clear()
        if rows is not None:
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, rows.schema) as writer:
                writer.write_table(rows)
            write_sealed(self._piece(checkpoint.position - len(rows)), sink.getvalue().to_pybytes())
        # The state goes last. Until then the new piece is ignored, and a resumed stream overwrites it.
        header = {"position": checkpoint.position, "has_logits": checkpoint.has_logits, "probes": checkpoint.probes}
        header |= {"rerun": self.rerun, "usage": checkpoint.usage.model_dump(), "to_miss": checkpoint.to_miss}
        write_sealed(self.directory / "state", json.dumps(header).encode() + b"\n" + checkpoint.state)

    def load(self) -> Checkpoint | None:
        """The newest checkpoint, without predictions, though it checks them all. Raises `Damaged`."""
        if not (self.directory / "state").exists():
            return None
        header_line, _, state = read_sealed(self.directory / "state").partition(b"\n")
        if (header := upgrade.checkpoint_header(json.loads(header_line)))["rerun"] < self.rerun:
            return None
        usage, probes = Usage.model_validate(header["usage"]), tuple(Tally(*each) for each in header["probes"])
        checkpoint = Checkpoint(header["position"], usage, header["has_logits"], state, None, probes, header["to_miss"])
        for _ in self._pieces(checkpoint.position):
            pass
        return checkpoint

    def completed_by(self, last: Checkpoint) -> Iterator[pa.Table]:
        """The whole stream's predictions, in pieces that all have the same columns. Raises `Damaged`."""

        def pieces() -> Iterator[pa.Table]:
            rows = last.predictions
            yield from self._pieces(last.position - (0 if rows is None else len(rows)))
            yield from () if rows is None else [rows]

        columns = join([schema.empty_table() for schema in dict.fromkeys(piece.schema for piece in pieces())])
        return (join([columns, piece]) for piece in pieces())

    def copy_from(self, other: "Checkpoints") -> None:
        self._clear()
        for path in sorted(other.directory.glob("[!.]*")):  # The state comes last.
            write_atomically(self.directory / path.name, path.read_bytes())

    def _clear(self) -> None:
        (self.directory / "state").unlink(missing_ok=True)
        shutil.rmtree(self.directory, ignore_errors=True)

    def _piece(self, start: int) -> Path:
        return self.directory / f"{start:09}.predictions"

    def _pieces(self, end: int) -> Iterator[pa.Table]:
        start = 0
        while start < end:
            if not (path := self._piece(start)).exists():
                raise Damaged(path, "it is missing")
            piece = pa.ipc.open_stream(read_sealed(path)).read_all()
            if piece["position"][0].as_py() != start or (start := start + len(piece)) > end:
                raise Damaged(path, "it holds other positions than it should")
            yield piece


def join(pieces: list[pa.Table]) -> pa.Table:
    """Concatenate predictions. A value that a method records in some batches only is null in the others.

    A record whose type changes gets the widest one, as it does between two checkpoints: bool, then integer, then float.
    """
    fields = sorted((field for piece in pieces for field in piece.schema), key=_breadth)
    widest = {field.name: field for field in fields}
    schemas = [
        pa.schema(widest[field.name] if _breadth(field) < _breadth(widest[field.name]) else field for field in schema)
        for schema in (piece.schema for piece in pieces)
    ]
    widened = [piece.cast(schema, safe=False) for piece, schema in zip(pieces, schemas, strict=True)]
    return pa.concat_tables(widened, promote_options="permissive")


def _breadth(field: pa.Field) -> int:
    return 2 if pa.types.is_floating(field.type) else 1 if pa.types.is_integer(field.type) else 0
