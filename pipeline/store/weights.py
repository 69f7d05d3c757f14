"""The run folder's copy of each model's weights. With it a run resumes offline, and on the very same weights."""

from pathlib import Path

from pipeline.store.files import Damaged, read_record, read_sealed, sha256, write_atomically, write_record, write_sealed
from pipeline.store.plan import Model


class StoredWeights:
    def __init__(self, run: Path, model: Model) -> None:
        self.path = run / "weights" / f"{model.weights}.safetensors"
        self._record = self.path.with_suffix(".json")
        self._training = self.path.with_suffix(".training")

    def exists(self) -> bool:
        return self._record.exists() and self.path.exists()

    def load(self) -> tuple[bytes, str]:
        """The safetensors and their digest. Raises `Damaged`."""
        data, digest = self.path.read_bytes(), read_record(self._record)["sha256"]
        if sha256(data) != digest:
            raise Damaged(self.path)
        return data, digest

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
