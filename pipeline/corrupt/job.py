"""The driver of `deyo corrupt`. Workers corrupt the images in pieces, which are kept until all can be packed."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pyarrow as pa

import cluster
from pipeline.corrupt.request import Request, Target
from pipeline.corrupt.strengths import IMAGENET_C, SMALL
from pipeline.corrupt.worker import Batch, worker_version
from pipeline.data.dataset import Dataset
from pipeline.data.manifest import CORRUPTING, MANIFEST
from pipeline.data.verify import part_problems
from pipeline.digests import fingerprint
from pipeline.driver.signals import Interruption
from pipeline.errors import InputError
from pipeline.files import Damaged, read_sealed, write_sealed
from pipeline.messages import counting, say
from pipeline.packing.kinds import SHARD_MEGABYTES
from pipeline.packing.shards import Sample
from pipeline.packing.staging import (
    Contents,
    extended_manifest,
    local_folder,
    locked,
    refuse_if_occupied,
    write_dataset,
)

WORKER = "pipeline.corrupt.worker:Worker"
WORKER_MEMORY = 2**29


@dataclass(frozen=True)
class Piece:
    """Some rows of one part: a job, and then a file."""

    target: Target
    rows: range
    path: Path

    def save(self, images: list[bytes]) -> None:
        write_sealed(self.path, pa.record_batch([images], _SCHEMA).serialize().to_pybytes())

    def load(self) -> list[bytes]:
        images: list[bytes] = pa.ipc.read_record_batch(pa.py_buffer(read_sealed(self.path)), _SCHEMA)[0].to_pylist()
        return images

    def is_saved(self) -> bool:
        with suppress(FileNotFoundError, Damaged):
            return bool(read_sealed(self.path))
        return False


_SCHEMA = pa.schema({"image": pa.large_binary()})


def corrupt(wanted: Request, out: Path, options: cluster.Options) -> Dataset:
    """Add to `out` the parts that it lacks, or that are damaged there."""
    refuse_if_occupied(out := local_folder(out))
    _refuse_another_dataset(wanted, out)
    scratch = out / CORRUPTING
    with Interruption(), locked(scratch, f"another `deyo corrupt` is writing to {out}. Wait until it has ended."):
        folder = scratch / fingerprint(wanted.manifest.corrupted_with)
        pieces = [
            Piece(target, rows, folder / target.folder / f"{rows.start}-{rows.stop}")
            for target in _lacking(wanted, out)
            for rows in wanted.pieces(target.source)
        ]
        missing = [piece for piece in pieces if not piece.is_saved()]
        total = sum(target.source.size for target in wanted.targets)
        how = f"at {wanted.resizing.input_size} px with {wanted.strengths.name}'s strengths"
        say(f"{wanted.manifest.name}: {_count(missing):,} of {total:,} images to make {how}, in {out}")
        try:
            if missing:
                _make(wanted, missing, options)
            # Even with no pieces: the writer clears what a kill has left, and brings the manifest up to date.
            full_sizes = {target.name: target.source.full_size for target in wanted.targets}
            samples, training = _samples(wanted, pieces), wanted.training.name if wanted.training else ""
            contents = Contents(
                wanted.manifest, samples, _count(pieces), full_sizes.get, may_be_empty=True, training=training
            )
            write_dataset(contents, out, SHARD_MEGABYTES)
        except KeyboardInterrupt:
            say("Stopped. The same command continues from here.")
            raise
        for target in wanted.targets:
            shutil.rmtree(folder / target.folder, ignore_errors=True)
        if not any(folder.glob("*")):  # An interrupted command may have left pieces of other corruptions.
            shutil.rmtree(scratch, ignore_errors=True)
    return Dataset.open(str(out))


def _refuse_another_dataset(wanted: Request, out: Path) -> None:
    """Before anything is written."""
    stored = Dataset.open(str(out)).manifest.corrupted_with if (out / MANIFEST).exists() else {}
    if stored.get("size") == wanted.resizing.input_size in SMALL and "strengths" not in stored:
        raise InputError(
            f"{out} holds images of {stored['size']} px with {IMAGENET_C.name}'s strengths, and that size now gets "
            f"{wanted.strengths.name}'s. Choose another --out, or remove that one first."
        )
    extended_manifest(out, wanted.manifest)


def _lacking(wanted: Request, out: Path) -> list[Target]:
    there = {part.folder: part for part in extended_manifest(out, wanted.manifest).parts}
    return [
        target
        for target in wanted.targets
        if target.folder not in there or any(part_problems(Dataset.open(str(out)), there[target.folder]))
    ]


def _make(wanted: Request, pieces: list[Piece], options: cluster.Options) -> None:
    from pipeline.data.loader import open_images  # It imports torch, which a refusal should not wait for.

    options = replace(
        options,
        gpus_per_worker=0,
        threads_per_worker=1,
        memory_per_worker=WORKER_MEMORY,
        expected_jobs=len(pieces),
        version=worker_version(),
    )
    with ExitStack() as stack:
        parts = dict.fromkeys(piece.target.source for piece in pieces)
        clean = {part: stack.enter_context(open_images(wanted.clean, [part])) for part in parts}

        def batch(piece: Piece) -> Batch:
            keys, images = wanted.index(piece.target.source).keys, clean[piece.target.source]
            by_key = {str(keys[row]): images.read(row) for row in piece.rows}
            return Batch(piece.target, wanted.resizing, wanted.seed, by_key)

        pool = stack.enter_context(cluster.open_pool(WORKER, options))
        advance = stack.enter_context(counting("Corrupted", _count(pieces)))
        for number, piece in enumerate(pieces):
            pool.submit(cluster.Job(str(number), partial(batch, piece)))
        for event in pool.events():
            match event:
                case cluster.Finished(job, images):
                    pieces[int(job)].save(images)
                    advance(len(images))
                case cluster.Retrying(job, reason):
                    say(f"A piece of {pieces[int(job)].target.name} starts again: {reason}")
                case cluster.Failed(job, error, trace):
                    raise ChildProcessError(f"cannot make {pieces[int(job)].target.name}: {error}\n{trace}")
                case cluster.Remark(text):
                    say(text)


def _samples(wanted: Request, pieces: list[Piece]) -> Iterator[Sample]:
    for piece in pieces:
        target, index = piece.target, wanted.index(piece.target.source)
        for row, image in zip(piece.rows, piece.load(), strict=True):
            key, group = str(index.keys[row]), None if index.groups is None else index.groups.item(row)
            yield Sample(target.name, key, index.labels.item(row), image, key, target.severity, group, rank=row)


def _count(pieces: list[Piece]) -> int:
    return sum(len(piece.rows) for piece in pieces)
