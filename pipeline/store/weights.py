"""The run folder's copy of each model's weights. With it a run resumes offline, and on the very same weights."""

from functools import cached_property
from pathlib import Path

from pipeline.digests import sha256
from pipeline.files import Damaged, read_record, read_sealed, write_atomically, write_record, write_sealed
from pipeline.plan.stream import Model


class StoredWeights:
    def __init__(self, run: Path, model: Model) -> None:
        self.path = run / "weights" / f"{model.weights}.safetensors"
        self._record = self.path.with_suffix(".json")
        self._training = self.path.with_suffix(".training")

    def exists(self) -> bool:
        return self._record.exists() and self.path.exists()

    @cached_property
    def digest(self) -> str:
        return str(read_record(self._record)["sha256"])

    def load(self) -> bytes:
        """The safetensors that have this digest. Raises `Damaged`."""
        if sha256(data := self.path.read_bytes()) != self.digest:
            raise Damaged(self.path)
        return data

    def save(self, data: bytes) -> None:
        write_atomically(self.path, data)
        write_record(self._record, {"sha256": sha256(data)})
        self._training.unlink(missing_ok=True)

    def load_training(self) -> bytes | None:
        """The state after the last finished epoch. Raises `Damaged`."""
        return read_sealed(self._training) if self._training.exists() else None

    def save_training(self, state: bytes) -> None:
        write_sealed(self._training, state)

    def clear(self) -> None:
        for path in (self._record, self.path, self._training):
            path.unlink(missing_ok=True)
