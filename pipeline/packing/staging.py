"""Write images into a dataset folder. If anything fails, the folder keeps what it held."""

import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pipeline.data import decoding
from pipeline.data.corruptions import CORRUPTIONS, EXTRA
from pipeline.data.dataset import Dataset
from pipeline.data.manifest import INDEX, MANIFEST, STAGING, Manifest, Part, part_folder
from pipeline.data.names import TRAINING, splits_of
from pipeline.errors import InputError, expanded
from pipeline.files import NO_LOCKS, try_lock, write_atomically
from pipeline.messages import counting
from pipeline.packing.archives import is_junk
from pipeline.packing.shards import PartWriter, Sample

MAX_BAD_IMAGES = 1_000  # Packing stops looking for more after this many.

Size = tuple[int, int]  # Width and height.


@dataclass(frozen=True)
class Contents:
    """What a kind of dataset makes of its sources."""

    manifest: Manifest  # Without parts: they follow from the samples.
    samples: Iterable[Sample]
    total: int | None = None  # The number of samples, where it is known beforehand.
    full_size: Callable[[str], int | None] = lambda part: None  # A part's size in the real benchmark.
    may_be_empty: bool = False  # Without samples, only the manifest is written, and what a kill has left is cleared.
    training: str = ""  # The training split, where the names of the parts may not show it.


def local_folder(out: Path) -> Path:
    if len(Path(out).parts) > 1 and Path(out).parts[0].endswith(":"):  # What Path makes of s3://bucket.
        raise InputError("--out must be a local folder. Pack there, and then upload that folder.")
    return expanded(out)


def write_dataset(contents: Contents, out: Path, shard_megabytes: float) -> Dataset:
    """Add new parts to `out`. A part that it already has is written again, but only with the same images."""
    try:
        with _staging(out) as staging:
            before = extended_manifest(out, contents.manifest)
            parts, sizes = _write_parts(contents, staging, shard_megabytes * 1e6)
            manifest = _merged(before, contents.manifest.model_copy(update={"parts": parts, "image_sizes": sizes}), out)
            write_atomically(staging / MANIFEST, manifest.model_dump_json(indent=1).encode() + b"\n")
            _move_in(parts, staging, out)
    except OSError as error:
        raise InputError(f"cannot pack into {out}: {error}. Mend that and run the same command again.") from error
    return Dataset.open(str(out))


def _merged(old: Manifest, new: Manifest, out: Path) -> Manifest:
    existing = {part.folder: part for part in old.parts}
    for part in new.parts:
        if (there := existing.get(part.folder, part)).digest != part.digest:
            raise InputError(
                f"{out} already holds {part} with other images ({there.size:,} there, {part.size:,} in the "
                "source), and nothing was changed. Pack into another folder, or remove that one first."
            )
    new.parts = sorted((existing | {part.folder: part for part in new.parts}).values(), key=_table_order)
    if len(splits := sorted({part.name for part in new.parts if part.training})) > 1:
        raise InputError(f"{' and '.join(splits)} would both be the training split. Give them in one command.")
    new.streams_training |= old.streams_training
    if new.streams_training and sum(not (part.training or part.severity) for part in new.parts) > 1:
        raise InputError(
            f"{out} would stream a training split beside test images: a source that is packed alone is streamed, "
            "whatever it is called. Give it as train=PATH, or as NAME=PATH if it is a test domain. If it is in that "
            "folder already, pack into a new one."
        )
    new.validation = sorted({*old.validation, *new.validation})
    new.held_out = list(dict.fromkeys([*old.held_out, *new.held_out, *new.spare_validation, *new.added_corruptions]))
    new.class_names = new.class_names or old.class_names
    new.image_sizes = (old.image_sizes if old.parts else {}) | new.image_sizes
    return new


@contextmanager
def _staging(out: Path) -> Iterator[Path]:
    """An empty folder inside `out`, for one process at a time."""
    staging, created = out / STAGING, not out.exists()
    refuse_if_occupied(out)
    with locked(staging, f"another `deyo pack` is writing to {out}. Wait until it has ended."):
        work = staging / "parts"
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir()
        try:
            yield work
        finally:
            shutil.rmtree(staging, ignore_errors=True)
            if created:
                with suppress(OSError):
                    out.rmdir()  # Succeeds only if nothing was packed.
    shutil.rmtree(staging, ignore_errors=True)  # NFS keeps the lock file for as long as it is open.


@contextmanager
def locked(folder: Path, refusal: str) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("a") as lock:
        try:
            if not try_lock(lock):
                raise InputError(refusal)
        except OSError as error:
            if error.errno not in NO_LOCKS:
                raise
        yield


def refuse_if_occupied(out: Path) -> None:
    if not out.exists() or (out / STAGING).exists() or (out / MANIFEST).exists():
        return
    if other := next((path for path in out.iterdir() if not is_junk(path.name)), None):
        raise InputError(f"{out} is not a dataset, but holds {other.name}. Pack into a new or empty folder.")


def extended_manifest(out: Path, new: Manifest) -> Manifest:
    """The manifest that `new` would extend, or `new` itself if `out` has none. Another dataset's is refused."""
    if not (out / MANIFEST).exists():
        return new
    old = Dataset.open(str(out)).manifest
    if old.kind == new.kind and (
        changed := [k for k, v in new.corrupted_with.items() if old.corrupted_with.get(k) != v]
    ):
        raise InputError(
            f"{out} holds images that were corrupted with another {changed[0]}: {old.corrupted_with.get(changed[0])}, "
            f"not {new.corrupted_with[changed[0]]}. Choose another --out, or remove that one first."
        )
    for field in ("kind", "classes", "model_outputs", "kept_logits", "groups", "preprocessing", "name"):
        if getattr(old, field) != getattr(new, field):
            way_out = f"give `--name {old.name}` to add to it" if field == "name" else "remove that one first"
            raise InputError(
                f"{out} already holds the dataset {old.name!r} ({old.kind}), which differs from this one in its "
                f"{field.replace('_', ' ')}. Pack into another folder, or {way_out}."
            )
    return old


def _write_parts(contents: Contents, staging: Path, shard_bytes: float) -> tuple[list[Part], dict[str, list[Size]]]:
    """The parts, and a few of the sizes of each one's images."""
    sizes: dict[str, set[Size]] = defaultdict(set)
    writers: dict[tuple[str, int | None], PartWriter] = {}
    with ExitStack() as stack, counting("Packed", contents.total) as advance:
        for sample, extension, size in _checked(contents, advance):
            if (which := (sample.part, sample.severity)) not in writers:
                writers[which] = PartWriter(staging / part_folder(*which), shard_bytes)
                stack.callback(writers[which].close)
            writers[which].add(sample, extension)
            sizes[part_folder(*which)].add(size)
        if not writers and not contents.may_be_empty:
            raise InputError("found no images to pack. Check the sources, and the severities if you chose any.")
        parts, splits = [], splits_of([name for name, _ in writers]) | {contents.training: TRAINING}
        for (name, severity), writer in writers.items():
            index, training = writer.finish(), severity is None and splits[name] == TRAINING
            parts.append(Part(name, severity, training, len(index), contents.full_size(name), index.digest()))
    return parts, {folder: _few(found) for folder, found in sizes.items()}


def _few(sizes: set[Size]) -> list[Size]:
    by_area = sorted(sizes, key=lambda size: (size[0] * size[1], size))
    oblong = max(by_area, key=lambda size: max(size) / min(size))
    return [size for size in by_area if size in (by_area[0], oblong, by_area[-1])]


def _checked(contents: Contents, advance: Callable[[int], None]) -> Iterator[tuple[Sample, str, Size]]:
    """Each sample with its file extension and size. After a bad one the rest are only checked, to name all at once."""
    problems: list[str] = []
    labels = contents.manifest.labels
    for sample in contents.samples:
        advance(1)
        try:
            if sample.label not in labels:
                raise InputError(f"{sample.origin} has the label {sample.label}. Labels go from 0 to {labels[-1]}.")
            extension, size = decoding.check(sample.image, sample.origin)
        except InputError as error:
            problems.append(str(error))
            if len(problems) == MAX_BAD_IMAGES:
                break
        if not problems:
            yield sample, extension, size
    if problems:
        count = f"{'at least ' if len(problems) == MAX_BAD_IMAGES else ''}{len(problems):,}"
        raise InputError("\n  ".join([f"cannot use {count} of the images. Replace or remove these:", *problems]))


def _move_in(parts: list[Part], staging: Path, out: Path) -> None:
    for path in (path for part in parts for path in (out / part.folder).glob("*")):
        if not (re.fullmatch(r"\d+\.tar", path.name) or path.name == INDEX or is_junk(path.name)):
            raise InputError(f"{path} is not the dataset's own, and packing replaces its folder. Move it away first.")
    for part in parts:
        if (out / part.folder).exists():
            (out / part.folder).rename(staging / f"{part.folder}.replaced")
        (staging / part.folder).rename(out / part.folder)
    (staging / MANIFEST).replace(out / MANIFEST)


def _table_order(part: Part) -> tuple[int, str, int]:
    """Sort corruptions as the tables do. Domains and splits keep the order in which they were given."""
    if part.severity is None:
        return 0, "", 0
    known = (*CORRUPTIONS, *EXTRA)
    return known.index(part.name) if part.name in known else len(known), part.name, part.severity
