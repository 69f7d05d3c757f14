"""Which store and which runs are a folder's, through the commands."""

import gzip
import shutil
import socket

import pytest

from pipeline.store.folder import RunFolder
from pipeline.tracking import folder_id
from tests.pipeline.lab import deyo
from tests.pipeline.store.test_format_1 import FROZEN
from tests.pipeline.tracking.stores import assert_mirrored, own_uri, runs_in

GRID = {"methods": ["bn"], "limit": 8}


@pytest.fixture
def lab(lab, quick_mirror, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    return lab


def ids_in(uri, name="grid"):
    return {run.info.run_id for experiment in (name, f"{name}-summary") for run in runs_in(uri, experiment)}


def test_a_copy_and_its_original_each_keep_their_runs_in_one_store(lab):
    uri, copy = f"sqlite:///{lab.path}/lab.db", lab.path / "copy"
    lab.run("--tracking-uri", uri, **GRID)
    before = ids_in(uri)
    shutil.copytree(lab.out, copy)
    assert "is a copy" in lab.run("--tracking-uri", uri, out=copy, **GRID, seeds=[2]).err
    assert before < (both := ids_in(uri))
    moved = lab.out.rename(lab.path / "moved")
    for path in (moved, copy):
        synced = deyo("sync", path)
        assert (synced.out, synced.err) == ("The mirror is complete. Runs written: 0\n", "")
        assert_mirrored(RunFolder(path), uri, "grid")
    assert ids_in(uri) == both


def test_a_copy_keeps_the_runs_in_its_own_database(lab):
    lab.run(**GRID)
    copy = RunFolder(shutil.copytree(lab.out, lab.path / "copy"))
    assert "Runs written: 0" in deyo("sync", copy.path).out
    assert copy.plan.run_id != RunFolder(lab.out).plan.run_id
    assert_mirrored(copy, experiment="grid")
    assert ids_in(own_uri(copy)) == ids_in(own_uri(RunFolder(lab.out)))


def test_a_frozen_store_keeps_its_runs(lab):
    run = shutil.copytree(FROZEN / "run", lab.out)
    (run / "mlflow.db").write_bytes(gzip.decompress((FROZEN / "mlflow.db.gz").read_bytes()))
    before = ids_in(uri := own_uri(RunFolder(run)), "frozen")
    assert len(before) > 4
    assert deyo("sync", run, "--tracking-uri", uri).code == 0
    assert ids_in(uri, "frozen") == before
    cells = [run.data.metrics for run in runs_in(uri, "frozen-summary") if run.data.metrics]
    assert cells and all("mean_entropy_mean" in metrics for metrics in cells)


@pytest.mark.parametrize(
    ("story", "keeps"),
    [
        ("renamed", True),
        ("moved to another disk", True),
        ("same path on another node", True),
        ("copied", False),
        ("copied, then the original renamed", False),
        ("copied to another machine", False),
        ("older folder, moved", True),
        ("older folder, copied", False),
    ],
)
def test_a_moved_folder_keeps_its_id_and_a_copy_does_not(tmp_path, monkeypatch, story, keeps):
    (old := tmp_path / "runs/a").mkdir(parents=True)
    first = folder_id.run_id(old, "")
    new = tmp_path / ("runs/b" if "older folder" in story else "b")
    if "older folder" in story:
        (old / folder_id.HOME).unlink()
    if story in ("renamed", "older folder, moved"):
        old.rename(new)
    else:
        shutil.copytree(old, new)
    while story == "older folder, copied" and len({(p / "run-id").stat().st_ctime_ns for p in (old, new)}) == 1:
        (new / "run-id").touch()  # The file system's clock ticks only every few milliseconds.
    if "original renamed" in story:
        old = old.rename(old.with_name("kept"))
    if "another" in story:
        shutil.rmtree(old)
    if "same path" in story:
        new = new.rename(old)
    if story.endswith(("node", "machine")):
        monkeypatch.setattr("platform.node", lambda: "another")

    if old.exists() and "older folder" in story:
        assert folder_id.run_id(old, first) == first
    now = folder_id.run_id(new, first)
    assert (now == first) == keeps
    assert folder_id.run_id(new, now) == now
    assert not old.exists() or folder_id.run_id(old, first) == first


@pytest.mark.parametrize("content", [b"\xff\xfe\x00", b"", b"it's"])
def test_a_damaged_id_is_restored_from_the_plan(lab, content):
    lab.run("--tracking-uri", "none", **GRID)
    before = (lab.out / "run-id").read_text()
    (lab.out / "run-id").write_bytes(content)
    resumed = deyo("resume", lab.out, "--in-process")
    assert (resumed.code, "run-id is damaged" in resumed.err) == (0, True)
    assert (lab.out / "run-id").read_text() == RunFolder(lab.out).plan.run_id == before


def test_the_environment_never_changes_the_store_or_is_ignored_in_silence(lab, monkeypatch):
    first, second = (f"sqlite:///{lab.path}/{name}.db" for name in ("first", "second"))
    assert "store changes" not in lab.run(**GRID).err
    own = own_uri(RunFolder(lab.out))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", first)
    for command in (["sync"], ["resume", "--in-process"]):
        assert f"store changes from {own} to {first}, because MLFLOW_TRACKING_URI" in deyo(*command, lab.out).err
    assert_mirrored(RunFolder(lab.out), first, "grid")
    assert "MLFLOW_TRACKING_URI" not in deyo("resume", lab.out, "--in-process").err

    monkeypatch.setenv("MLFLOW_TRACKING_URI", second)
    assert f"is {second}, but this run keeps its own setting, {first}" in deyo("resume", lab.out, "--in-process").err
    assert not (lab.path / "second.db").exists()
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    assert f"store changes from {first} to {own}" in lab.run(**GRID).err


def test_ui_mirrors_a_run_that_had_no_mirror_and_names_a_port_that_is_taken(lab):
    lab.run("--tracking-uri", "none", **GRID)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = deyo("ui", lab.out, "--port", port := taken.getsockname()[1])
    assert (refused.code, refused.out) == (2, "")
    assert f"Port {port} is in use" in refused.err
    assert_mirrored(RunFolder(lab.out), experiment="grid")


@pytest.mark.timeout(120)
def test_artifacts_that_cannot_be_written_give_one_message_and_an_end(lab):
    (lab.path / "mlflow-artifacts").touch()  # A file, where MLflow needs a folder.
    uri = f"sqlite:///{lab.path}/lab.db"
    ended = lab.run("--tracking-uri", uri, **GRID), deyo("sync", lab.out)
    assert [(command.code, command.err.count("the tables cannot go to")) for command in ended] == [(0, 1), (2, 1)]
    assert_mirrored(RunFolder(lab.out), uri, "grid")
