import errno
import io
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest
import torch

from pipeline.data.dataset import Dataset
from pipeline.data.loader import open_images
from pipeline.data.verify import verify
from pipeline.errors import InputError
from tests.pipeline.data import builders
from tests.pipeline.data.reading import pixels
from tests.pipeline.data.s3 import s3_server
from tests.shared import ROOT

# Holds the first part, or stops in the middle of copying it, until it is killed or its input ends.
HOLDER = """
import sys
from pipeline.data import cache
from pipeline.data.dataset import Dataset
dataset, cache.COPY_BYTES = Dataset.open(sys.argv[1]), 1000
wait = lambda: (print(flush=True), sys.stdin.read())
on_progress = wait if sys.argv[2] == "copying" else lambda: None
with cache.cached_parts(dataset, dataset.parts[:1], [dataset.index(dataset.parts[0])], on_progress):
    wait()
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DEYO_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("pipeline.data.cache.POLL_SECONDS", 0.01)
    return tmp_path / "cache"


@pytest.fixture
def dataset(tmp_path, cache, monkeypatch):
    """Three parts of one size, read through the cache."""
    monkeypatch.setenv("DEYO_STAGE_DATA", "1")
    return builders.image_folder(tmp_path / "d", domains=["a", "b", "c"], shard_megabytes=0.015)


@pytest.fixture
def room_for(dataset, monkeypatch):
    size = sum(shard.size for shard in dataset.index(dataset.parts[0]).shards)
    return lambda parts: monkeypatch.setenv("DEYO_CACHE_GB", str((parts + 0.5) * size / 1e9))


def cached(cache, dataset):
    copies = {path.read_bytes() for path in cache.glob("parts/*/000000.tar")}
    return [
        part.name for part in dataset.parts if (dataset.local_path / part.folder / "000000.tar").read_bytes() in copies
    ]


def holder(dataset, state):
    command = [sys.executable, "-c", HOLDER, dataset.location, state]
    process = subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdout.readline()
    return process


def test_a_local_dataset_is_read_in_place(tmp_path, cache):
    assert len(pixels(builders.image_folder(tmp_path / "d"))) == 12
    assert not cache.exists()


def test_a_part_is_copied_once(dataset, tmp_path):
    first = pixels(dataset)
    for shard in tmp_path.glob("d/a/*.tar"):
        shard.unlink()
    assert torch.equal(pixels(dataset), first)


@pytest.mark.parametrize(("uses", "left"), [("abac", "ac"), ("babc", "bc"), ("abc", "bc"), ("abca", "ac")])
def test_the_least_recently_used_part_goes_whatever_the_files_times(dataset, cache, room_for, uses, left):
    room_for(2)
    for name in uses:
        pixels(dataset, dataset.part(name))
        for path in cache.rglob("*"):
            os.utime(path, (0, 0))
    assert cached(cache, dataset) == list(left)


@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 0)])
def test_a_part_whose_last_use_is_unknown_goes_first(dataset, cache, room_for, damage):
    room_for(2)
    for name in "ab":
        pixels(dataset, dataset.part(name))
    damage(max(cache.glob("parts/*/turn"), key=lambda path: path.read_text()))
    pixels(dataset, dataset.part("c"))
    assert cached(cache, dataset) == ["a", "c"]


def test_a_part_that_another_process_uses_stays(dataset, cache, room_for):
    room_for(2)
    with holder(dataset, "reading"):
        for name in "bc":
            pixels(dataset, dataset.part(name))
        assert cached(cache, dataset) == ["a", "c"]


@pytest.mark.parametrize(("state", "wanted"), [("reading", "b"), ("copying", "b"), ("copying", "a")])
def test_a_stream_waits_for_another_until_that_is_killed(dataset, cache, room_for, state, wanted):
    room_for(1)
    with holder(dataset, state) as process:
        beats = []

        def on_progress():
            beats.append(list(cache.glob("parts/*/*.tar")))
            if len(beats) == 3:
                assert beats[0] == beats[2]
                process.kill()

        with open_images(dataset, [dataset.part(wanted)], on_progress) as images:
            assert len([images.read(i) for i in range(len(images))]) == 12
        assert process.wait() < 0
    assert cached(cache, dataset) == [wanted]
    assert not list(cache.rglob("*.partial"))


def test_what_can_never_fit_is_refused(dataset, room_for):
    room_for(1)
    with ExitStack() as stack:
        with pytest.raises(InputError, match=r"the stream needs .* Raise DEYO_CACHE_GB"):
            stack.enter_context(open_images(dataset, dataset.parts))
        stack.enter_context(open_images(dataset, dataset.parts[:1]))
        with pytest.raises(InputError, match="full of parts in use"):
            stack.enter_context(open_images(dataset, dataset.parts[1:2]))


def test_a_copy_that_rots_is_fetched_again(dataset, cache):
    expected = pixels(dataset)
    (copy,) = cache.glob("parts/*/000001.tar")
    copy.write_bytes(bytes(copy.stat().st_size))
    with pytest.raises(OSError, match="the cached shard"):
        pixels(dataset)
    assert torch.equal(pixels(dataset), expected)


@pytest.mark.parametrize("value", ["50GB", "0", "nan"])
def test_a_bad_size_is_named(dataset, monkeypatch, value):
    monkeypatch.setenv("DEYO_CACHE_GB", value)
    with pytest.raises(InputError, match=f"DEYO_CACHE_GB must be .* '{value}'"):
        pixels(dataset)


@pytest.mark.parametrize(
    ("variables", "folder"),
    [([], "XDG_CACHE_HOME"), (["SLURM_JOB_ID"], "tmp"), (["SLURM_JOB_ID", "SLURM_TMPDIR"], "SLURM_TMPDIR")],
)
def test_a_slurm_job_keeps_the_cache_on_its_nodes_own_disk(dataset, tmp_path, monkeypatch, variables, folder):
    for name in ("DEYO_CACHE_DIR", "SLURM_JOB_ID", "SLURM_TMPDIR"):
        monkeypatch.delenv(name, raising=False)
    for name in ("XDG_CACHE_HOME", *variables):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))
    pixels(dataset)
    [made] = {path.parent for path in tmp_path.glob("*/deyo*/parts")}
    assert made.parent.name == folder and cached(made, dataset) == ["a"] and not made.stat().st_mode & 0o077


@pytest.mark.parametrize(
    ("call", "number", "kind", "words"),
    [
        ("fcntl.flock", errno.ENOSYS, InputError, "needs file locks"),  # Lustre without the option `flock`.
        ("fcntl.flock", errno.ENOLCK, InputError, "needs file locks"),  # NFS without its lock daemon.
        ("os.fsync", errno.ENOSPC, OSError, "is full"),
    ],
)
def test_a_disk_that_does_not_suit_the_cache_is_named(dataset, cache, monkeypatch, call, number, kind, words):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(call, refuse)
    with pytest.raises(kind, match=f"cache in {cache}/parts {words}.*DEYO_CACHE_DIR"):
        pixels(dataset)


def test_a_store_that_fails_in_mid_copy_is_quoted(dataset, cache, monkeypatch):
    class Stalled(io.BytesIO):
        def read(self, _):
            raise TimeoutError("the store timed out")  # Like those of s3fs, it has no errno.

    monkeypatch.setattr(Dataset, "open_shard", lambda *_: Stalled())
    with pytest.raises(OSError, match="the store timed out"):
        pixels(dataset)


def test_a_dataset_in_s3(tmp_path, cache):
    local = builders.imagenet_c(tmp_path / "c", shard_megabytes=0.01)
    with s3_server() as s3:
        s3.put(local.location, "bucket/c", recursive=True)
        remote = Dataset.open("s3://bucket/c/")
        assert remote.parts == local.parts
        assert torch.equal(pixels(remote), pixels(local))
        assert verify(remote.location) == []

        shard, fog = "bucket/c/fog-5/000001.tar", remote.part("fog", 5)
        whole = s3.cat(shard)
        for data, problem in [(whole[:-1], "is cut short"), (whole[::-1], "does not match"), (None, "is missing")]:
            s3.rm(shard) if data is None else s3.pipe(shard, data)
            with pytest.raises(InputError, match=f"s3://{shard} {problem}"):
                pixels(remote, fog)
        assert f"s3://{shard} is missing" in verify(remote.location)[0]
        s3.pipe(shard, whole)
        assert torch.equal(pixels(remote, fog), pixels(local, fog))
        for absent in ("s3://bucket/other", "s3://other/c"):
            with pytest.raises(InputError, match=f"there is no dataset at {absent}"):
                Dataset.open(absent)
