"""A packed dataset, on a local disk or anywhere that fsspec reads."""

from contextlib import suppress
from pathlib import Path
from typing import IO

from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from pipeline.data.index import PartIndex
from pipeline.data.manifest import CORRUPTING, INDEX, MANIFEST, STAGING, Manifest, Part, shard_name
from pipeline.data.upgrade import stored_faults
from pipeline.errors import InputError, expanded, unknown
from pipeline.notices import Notice

REPAIR = "Restore it, or run the same `deyo pack` or `deyo corrupt` command again."


class Dataset:
    """Label i is `classes[i]`. A model must give `model_outputs` logits. If `kept_logits` is set, only those count."""

    _root: str

    def __init__(self, location: str) -> None:
        try:
            if "://" not in location:
                location = str(expanded(location).absolute())
            self._files, self._root = url_to_fs(location) if "://" in location else (LocalFileSystem(), location)
            self.location = location.rstrip("/")
            with self.open_file(MANIFEST) as file:
                stored = file.read()
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(self._why_absent()) from None
        except Exception as error:  # Each remote file system raises its own errors, and its package may be missing.
            raise InputError(f"cannot read the dataset at {location}: {error}") from error
        self.manifest = manifest = Manifest.parse(stored, f"{self.location}/{MANIFEST}")
        self.kind, self.name, self.parts = manifest.kind, manifest.true_name, manifest.parts
        self.classes, self.class_order, self.groups = manifest.classes, manifest.class_order, manifest.groups
        self.model_outputs, self.kept_logits = manifest.model_outputs, manifest.kept_logits

    @classmethod
    def open(cls, location: str) -> "Dataset":
        """Read the manifest at a path or URL, and nothing else."""
        return cls(str(location))

    @property
    def is_labelled(self) -> bool:
        """Without labels, a dataset can only serve as outliers."""
        return bool(self.classes)

    @property
    def local_path(self) -> Path | None:
        return Path(self._root) if isinstance(self._files, LocalFileSystem) else None

    @property
    def notices(self) -> list[Notice]:
        """Warnings that results may be wrong, on a dataset that `deyo pack` would now refuse or store otherwise."""
        found = []
        with suppress(InputError):  # A damaged index stops only the streams that need it.
            for code, text in stored_faults(self.manifest, self.index):
                found.append(Notice(code, "dataset", f"in {self.name}, {text}"))
        return found

    def default_parts(self) -> list[str]:
        """The names that `corruptions: all` stands for, in the order of the tables."""
        names = list(dict.fromkeys(part.name for part in self.parts if not part.training))
        if chosen := [name for name in names if name not in self.manifest.held_out]:
            return chosen
        way_out = f"Name the parts to stream: {', '.join(names)}." if names else "It holds only a training split."
        raise InputError(f"the dataset at {self.location} has no part that `all` stands for. {way_out}")

    def part(self, name: str, severity: int | None = None) -> Part:
        """The severity is ignored for a part that has none."""
        named = [part for part in self.parts if part.name == name]
        if not named:
            names = dict.fromkeys(part.name for part in self.parts if not part.training)
            noun = "domain" if self.parts[0].severity is None else "corruption"
            raise InputError(f"in the dataset at {self.location}: {unknown(noun, name, names)}")
        for part in named:
            if part.severity in (None, severity):
                return part
        raise InputError(
            f"the dataset at {self.location} has {name} at severity {', '.join(str(p.severity) for p in named)}, "
            f"not {severity}. Change `severities`, or pack that severity too."
        )

    def training_part(self) -> Part | None:
        return next((part for part in self.parts if part.training), None)

    def index(self, part: Part) -> PartIndex:
        name = f"{part.folder}/{INDEX}"
        try:
            with self.open_file(name) as file:
                stored = file.read()
        except FileNotFoundError:
            raise InputError(f"{self.location}/{name} is missing. {REPAIR}") from None
        try:
            index = PartIndex.from_bytes(stored)
        except ValueError as error:
            raise InputError(f"{self.location}/{name} is damaged. {REPAIR}") from error
        if index.digest() != part.digest:
            raise InputError(
                f"{self.location}/{name} is not the index of {part}: that folder holds other images than "
                f"{MANIFEST} lists. {REPAIR}"
            )
        first, last = self.manifest.labels[0], self.manifest.labels[-1]
        if (strange := index.labels[(index.labels < first) | (index.labels > last)]).size:
            raise InputError(
                f"{self.location}/{name} has the label {strange[0]}, but labels go from {first} to {last}. "
                "Correct the source, and pack it into a new folder."
            )
        return index

    def open_file(self, name: str) -> IO[bytes]:
        file: IO[bytes] = self._files.open(f"{self._root.rstrip('/')}/{name}", "rb")
        return file

    def open_shard(self, part: Part, number: int) -> IO[bytes]:
        try:
            return self.open_file(f"{part.folder}/{shard_name(number)}")
        except FileNotFoundError:
            raise self.bad_shard(part, number, "is missing") from None

    def read_image(self, part: Part, index: PartIndex, row: int) -> bytes:
        """One image's file. Of a remote shard, only these bytes are fetched."""
        path = f"{self._root.rstrip('/')}/{part.folder}/{shard_name(index.shard_numbers.item(row))}"
        start = index.offsets.item(row)
        return bytes(self._files.cat_file(path, start=start, end=start + index.lengths.item(row)))

    def bad_shard(self, part: Part, number: int, problem: str) -> InputError:
        return InputError(f"the shard {self.location}/{part.folder}/{shard_name(number)} {problem}. {REPAIR}")

    def was_interrupted(self) -> bool:
        """Whether a `deyo pack` into this folder is still running, or was killed."""
        return bool(self._files.exists(f"{self._root}/{STAGING}"))

    def _why_absent(self) -> str:
        with suppress(OSError):
            if self._files.exists(f"{self._root}/{CORRUPTING}"):
                return (
                    f"the dataset at {self.location} is half-made: `deyo corrupt` is still running or was interrupted. "
                    "Wait for it, or run it again."
                )
            if self.was_interrupted():
                return (
                    f"the dataset at {self.location} is half-packed: `deyo pack` is still running or was interrupted. "
                    "Wait for it, or run it again."
                )
            if self._files.exists(self._root):
                return (
                    f"{self.location} is not a packed dataset: it has no {MANIFEST}. "
                    f"Pack it with `deyo pack KIND {self.location} --out DIR`, and name DIR instead."
                )
        return f"there is no dataset at {self.location}. Check the path, or create one with `deyo pack`."
