"""Batches of pixels in any order, read from the shards by offset and decoded ahead of the model."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import BinaryIO, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from pipeline.data.augmentation import augmented
from pipeline.data.cache import cached_parts
from pipeline.data.dataset import Dataset
from pipeline.data.decoding import decode
from pipeline.data.index import PartIndex, checksum
from pipeline.data.manifest import Part, shard_name
from pipeline.data.preprocessing import Preprocessing

T = TypeVar("T")

MAX_OPEN_SHARDS = 128  # Any further shard is opened for each read. macOS allows a process 256 files.
CHUNK_IMAGES = 32  # Small batches are decoded together, or handing them between threads would cost more than decoding.


class Batch(NamedTuple):
    """What a method is called with."""

    images: torch.Tensor  # Normalised, [B, 3, H, W].
    originals: list[torch.Tensor] | None = None  # Only for a method that uses them.


@contextmanager
def open_images(
    dataset: Dataset, parts: Sequence[Part], on_progress: Callable[[], None] = lambda: None
) -> Iterator["Images"]:
    """The images of these parts, one part after another. `on_progress` is called while shards are being fetched."""
    indices = []
    for part in parts:
        indices.append(dataset.index(part))
        on_progress()
    with ExitStack() as stack:
        root = None if os.environ.get("DEYO_STAGE_DATA", "").lower() in ("1", "true", "yes") else dataset.local_path
        if root is None:
            folders = stack.enter_context(cached_parts(dataset, parts, indices, on_progress))
        else:
            folders = [root / part.folder for part in parts]
        shards: list[_Shard] = []
        for part, index, folder in zip(parts, indices, folders, strict=True):
            for number, expected in enumerate(index.shards):
                shard = _Shard(dataset, part, number, folder / shard_name(number), is_copy=root is None)
                shard.check_size(expected.size)
                if len(shards) < MAX_OPEN_SHARDS:
                    shard.file = stack.enter_context(shard.path.open("rb", buffering=0))
                shards.append(shard)
        images = Images(shards, indices)
        del indices  # Free the keys: those of 15 parts can take more memory than the rest of the stream.
        yield images


@dataclass
class _Shard:
    dataset: Dataset
    part: Part
    number: int
    path: Path
    is_copy: bool
    file: BinaryIO | None = None

    def check_size(self, expected: int) -> None:
        if not self.path.is_file():
            raise self._problem("is missing")
        if (size := self.path.stat().st_size) != expected:
            raise self._problem(f"does not match its index: it has {size:,} bytes instead of {expected:,}")

    def read(self, offset: int, length: int, expected_checksum: int) -> bytes:
        if self.file and not self.file.closed:
            data = os.pread(self.file.fileno(), length, offset)
        else:
            with self.path.open("rb", buffering=0) as file:
                data = os.pread(file.fileno(), length, offset)
        if checksum(data) != expected_checksum:
            raise self._problem(f"does not match its index: the image at byte {offset:,} is damaged or another one")
        return data

    def _problem(self, problem: str) -> Exception:
        if not self.is_copy:
            return self.dataset.bad_shard(self.part, self.number, problem)
        self.path.unlink(missing_ok=True)  # It was intact when it arrived, so the user's input is not at fault.
        return OSError(f"the cached shard {self.path} {problem}. The next attempt fetches it again.")


class Images:
    """Random access to images. Every read is checked against the index."""

    def __init__(self, shards: Sequence[_Shard], indices: Sequence[PartIndex]) -> None:
        first_shards = np.cumsum([0, *(len(index.shards) for index in indices)])
        self._shards = list(shards)
        self._fed_otherwise: tuple[range, Preprocessing | None] = range(0), None
        self._shard_numbers = np.concatenate([index.shard_numbers + first_shards[i] for i, index in enumerate(indices)])
        self._offsets = np.concatenate([index.offsets for index in indices])
        self._lengths = np.concatenate([index.lengths for index in indices])
        self._checksums = np.concatenate([index.checksums for index in indices])
        # Two swapped shards can have the same size. Reading one image from each finds that before the stream starts.
        for position in np.unique(self._shard_numbers, return_index=True)[1]:
            self.read(position)

    def __len__(self) -> int:
        return len(self._offsets)

    def extend(self, other: "Images", preprocessing: Preprocessing | None) -> None:
        """Let another dataset's images follow these, with a preprocessing of their own if they need one."""
        self._fed_otherwise = range(len(self), len(self) + len(other)), preprocessing
        self._shard_numbers = np.concatenate([self._shard_numbers, other._shard_numbers + len(self._shards)])
        self._shards += other._shards
        self._offsets = np.concatenate([self._offsets, other._offsets])
        self._lengths = np.concatenate([self._lengths, other._lengths])
        self._checksums = np.concatenate([self._checksums, other._checksums])

    def read(self, position: int) -> bytes:
        """The image's file, as it was packed."""
        shard: _Shard = self._shards[self._shard_numbers.item(position)]
        return shard.read(self._offsets.item(position), self._lengths.item(position), self._checksums.item(position))

    def batches(
        self,
        order: NDArray[np.int64],
        batch_size: int,
        preprocessing: Preprocessing,
        workers: int,
        pin: bool = False,
        augment_seed: Sequence[int] | None = None,
    ) -> Generator[torch.Tensor, None, None]:
        """uint8 [B, 3, H, W] in channels-last memory, decoded by `workers` threads, or by the caller's if that is 0."""
        step = max(CHUNK_IMAGES // batch_size, 1) * batch_size
        closed, (others, theirs) = Event(), self._fed_otherwise

        def prepared(position: int) -> Image.Image:
            image = decode(self.read(position))
            if augment_seed is None:
                return (theirs if theirs and position in others else preprocessing).apply(image)
            return augmented(image, preprocessing, np.random.RandomState([*augment_seed, position]))

        def load(start: int) -> torch.Tensor:
            positions, shape = order[start : start + step].tolist(), (*preprocessing.shape, 3)
            chunk = torch.empty((len(positions), *shape), dtype=torch.uint8, device="cpu", pin_memory=pin)
            for pixels, position in zip(chunk.numpy(), positions, strict=True):
                if closed.is_set():
                    break
                pixels[...] = np.asarray(prepared(position))
            return chunk.permute(0, 3, 1, 2)

        with closing(_ahead(load, range(0, len(order), step), workers)) as chunks:
            try:
                for chunk in chunks:
                    yield from chunk.split(batch_size)
            finally:
                closed.set()

    def originals(self, order: NDArray[np.int64], batch_size: int) -> Generator[list[torch.Tensor], None, None]:
        """Each batch's images before any resizing, as uint8 [3, h, w]. They may be large, so few are decoded ahead."""

        def load(start: int) -> list[torch.Tensor]:
            images = (decode(self.read(position)) for position in order[start : start + batch_size].tolist())
            return [torch.from_numpy(np.array(image)).permute(2, 0, 1) for image in images]

        return _ahead(load, range(0, len(order), batch_size), workers=1)


def _ahead(load: Callable[[int], T], starts: range, workers: int) -> Generator[T, None, None]:
    """`map(load, starts)`, with a bounded number of results prepared in advance. Pillow decodes without the GIL."""
    if workers == 0:
        yield from map(load, starts)
        return
    with ThreadPoolExecutor(workers, thread_name_prefix="decode") as pool:
        pending: deque[Future[T]] = deque()
        for start in starts:
            pending.append(pool.submit(load, start))
            if len(pending) > workers + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
