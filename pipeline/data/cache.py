"""Copies of remote parts on this node's disk, since a shuffled stream reads from all its shards at once.

Processes share the cache through file locks, which the system releases even if a process is killed. Each entry is a
folder with one part. Its name ends in the part's size, so its space is reserved before anything is copied.
"""

import errno
import fcntl
import hashlib
import math
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pipeline.data.dataset import Dataset
from pipeline.data.index import PartIndex, Shard
from pipeline.data.manifest import Part, shard_name
from pipeline.errors import InputError, expanded
from pipeline.files import NO_LOCKS, replacing, try_lock
from pipeline.messages import say

DEFAULT_GIGABYTES = 50.0
COPY_BYTES = 8 << 20
POLL_SECONDS = 0.2

_held: list[object] = []  # One token for each `cached_parts` that is open in this process.


@contextmanager
def cached_parts(
    dataset: Dataset, parts: Sequence[Part], indices: Sequence[PartIndex], on_progress: Callable[[], None]
) -> Iterator[list[Path]]:
    """A local folder of checked shards for each part, safe from eviction until the context ends."""
    root, bound = _settings()
    entries = [root / _entry_name(index) for index in indices]
    if (needed := sum(map(_size, set(entries)))) > bound:
        raise InputError(
            f"the stream needs {needed / 1e9:.3g} GB of {dataset.location} on this node, but the cache in {root} may "
            f"hold {bound / 1e9:.3g} GB. Raise DEYO_CACHE_GB on the workers."
        )
    with _explained(root):
        pins = _wait_for_room(root, entries, bound, on_progress)
    with pins:
        _held.append(pins)
        pins.callback(_held.remove, pins)
        for part, index, entry in zip(parts, indices, entries, strict=True):
            with _explained(root), _exclusive(entry / "copying.lock", on_progress):
                for number, shard in enumerate(index.shards):
                    target = entry / shard_name(number)
                    if not target.exists() or target.stat().st_size != shard.size:
                        _copy(dataset, part, number, shard, target, on_progress)
        yield entries


@contextmanager
def _explained(root: Path) -> Iterator[None]:
    """Say what to do about a disk that does not suit the cache."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_LOCKS:
            raise InputError(
                f"the cache in {root} needs file locks (flock), and its disk has none. "
                "Set DEYO_CACHE_DIR on the workers to a folder on a local disk."
            ) from None
        if error.errno in (errno.ENOSPC, errno.EDQUOT):  # It stays an OSError, since another node may have room.
            advice = "Set DEYO_CACHE_DIR on the workers to a larger disk, or lower DEYO_CACHE_GB."
            raise OSError(error.errno, f"the disk of the cache in {root} is full. {advice}") from None
        raise


def _settings() -> tuple[Path, float]:
    chosen = os.environ.get("DEYO_CACHE_DIR")
    root = expanded(chosen or _default_folder()) / "parts"
    given = os.environ.get("DEYO_CACHE_GB") or DEFAULT_GIGABYTES
    try:
        gigabytes = float(given)
    except ValueError:
        gigabytes = math.nan
    if not gigabytes > 0:
        raise InputError(f"DEYO_CACHE_GB must be a number of gigabytes above 0, not {given!r}.")
    try:
        if not chosen:  # It may lie among other users' temporary files.
            root.parent.mkdir(0o700, parents=True, exist_ok=True)
        root.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot create the cache {root}: {error.strerror}. Set DEYO_CACHE_DIR.") from error
    return root, gigabytes * 1e9


def _default_folder() -> Path:
    """On a Slurm cluster the home folder is a network disk with a quota, so a job uses its node's own."""
    if "SLURM_JOB_ID" in os.environ:
        return Path(os.environ.get("SLURM_TMPDIR") or tempfile.gettempdir(), f"deyo-cache-{os.getuid()}")
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "deyo")


def _entry_name(index: PartIndex) -> str:
    content = hashlib.sha256("".join(shard.sha256 for shard in index.shards).encode()).hexdigest()[:32]
    return f"{content}-{sum(shard.size for shard in index.shards)}"


def _size(entry: Path) -> int:
    return int(entry.name.partition("-")[2])


def _all_entries(root: Path) -> set[Path]:
    return {path for path in root.iterdir() if re.fullmatch(r"[0-9a-f]{32}-\d+", path.name)}


def _last_turn(entry: Path) -> int:
    """When the entry was last used, as a count. File times can be too coarse to tell two uses apart."""
    try:
        return int((entry / "turn").read_bytes())
    except (FileNotFoundError, ValueError):  # The process was killed before it wrote the file.
        return 0


def _wait_for_room(root: Path, entries: Sequence[Path], bound: float, on_progress: Callable[[], None]) -> ExitStack:
    """Pin all the entries or none, so that two streams never wait for each other."""
    told = False
    while True:
        with _exclusive(root / "cache.lock", on_progress), ExitStack() as pins:
            if _make_room(root, set(entries), bound):
                turn = max(map(_last_turn, _all_entries(root)), default=0) + 1
                for entry in entries:
                    entry.mkdir(exist_ok=True)
                    (entry / "turn").write_text(str(turn))
                    fcntl.flock(pins.enter_context((entry / "used.lock").open("a+")), fcntl.LOCK_SH)
                return pins.pop_all()
        full = f"the cache in {root} ({bound / 1e9:.3g} GB) is full of parts in use"
        if _held:  # This process holds some of those parts, so waiting might never end.
            raise InputError(f"{full}. Raise DEYO_CACHE_GB on the workers.")
        if not told:
            say(f"Waiting for another stream to end: {full}. DEYO_CACHE_GB raises its size.")
            told = True
        on_progress()
        time.sleep(POLL_SECONDS)


def _make_room(root: Path, wanted: set[Path], bound: float) -> bool:
    """Delete unused entries, least recently used first. If that would not free enough, delete none."""
    others = _all_entries(root) - wanted
    excess = sum(map(_size, others | wanted)) - bound
    evicted = []
    for entry in sorted(others, key=_last_turn):
        if excess > 0 and not _in_use(entry):
            evicted.append(entry)
            excess -= _size(entry)
    if excess > 0:
        return False
    for entry in evicted:
        shutil.rmtree(entry)
    return True


def _in_use(entry: Path) -> bool:
    with (entry / "used.lock").open("a+") as lock:
        return not try_lock(lock)


@contextmanager
def _exclusive(path: Path, on_progress: Callable[[], None]) -> Iterator[None]:
    with path.open("a+") as lock:
        while not try_lock(lock):
            on_progress()
            time.sleep(POLL_SECONDS)
        yield


def _copy(
    dataset: Dataset, part: Part, number: int, shard: Shard, target: Path, on_progress: Callable[[], None]
) -> None:
    """A shard gets its real name only when it is whole and checked."""
    digest = hashlib.sha256()
    with dataset.open_shard(part, number) as source, replacing(target) as copy:
        while copy.tell() <= shard.size and (block := source.read(COPY_BYTES)):
            digest.update(block)
            copy.write(block)
            on_progress()
        if digest.hexdigest() != shard.sha256:
            short = f"is cut short: {copy.tell():,} of {shard.size:,} bytes"
            raise dataset.bad_shard(part, number, short if copy.tell() < shard.size else "does not match its index")
