"""One run folder, however it was filled. Nothing in it is hidden, and nothing is lost when it is computed again."""

import json
import shutil

import pandas as pd
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import load_file

import pipeline
from pipeline.store.folder import RunFolder
from pipeline.store.lease import Lease
from tests.pipeline.driver.slurm_stand_ins import GRID, StandIns
from tests.pipeline.lab import LEARNING, deyo, predictions, toy_model
from tests.pipeline.store.killing import killed

MORE = GRID | {"methods": [*GRID["methods"], "bn"]}


def by_hand(lab, **grid):
    for number in range(2):
        lab.run("--shard", f"{number}/2", out=lab.out / f"shard-{number}", **grid)


def stored_rows(lab):
    return len(pd.read_parquet(lab.out / "results.parquet"))


def test_a_run_around_shards_adds_to_them_with_the_weights_that_only_they_have(lab):
    model = {"models": [toy_model(checkpoint := lab.path / "mine.safetensors")]}
    by_hand(lab, **GRID | model)
    checkpoint.unlink()
    assert "4 done already, 2 to run" in lab.run("--dry-run", **MORE | model).out
    assert "2 of 6 streams to run" in lab.run("--estimate", **MORE | model).out
    assert "2 of 6 streams to run" in lab.run(**MORE | model).err
    assert (lab.counts(), stored_rows(lab), lab.results().weights_digest.nunique()) == ({"done": 6}, 6, 1)
    with pipeline.open_stream(lab.out, "method=bn", "seed=1") as stream:
        assert len(next(stream.batches)[0]) == 8


def test_shards_inside_a_run_add_to_it_and_bring_its_files_up_to_date(lab):
    lab.run(**GRID)
    by_hand(lab, **MORE)
    assert (lab.counts(), stored_rows(lab)) == ({"done": 6}, 6)
    assert len(list(lab.out.rglob("streams/*/result.json"))) == 6
    assert sum(len(pipeline.load_results(shard)) for shard in lab.out.glob("shard-*")) == 6


def test_a_run_grown_by_submit_needs_neither_its_record_of_jobs_nor_links(lab, monkeypatch):
    lab.run(**GRID)
    (slurm := StandIns(lab, monkeypatch)).submit("--jobs", 2, **MORE)
    slurm.run(1, "0")
    (lab.out / "slurm.json").unlink()
    assert lab.counts() == {"done": 5, "pending": 1}
    assert not [path for path in lab.out.rglob("*") if path.is_symlink()]
    assert "1 of 6 streams to run" in deyo("resume", lab.out, "--in-process").err
    assert (lab.counts(), stored_rows(lab)) == ({"done": 6}, 6)


@pytest.mark.parametrize(("begun", "resumed"), [("shard-0", ""), ("", "shard-1")])
def test_a_checkpoint_is_resumed_and_counted_wherever_it_lies(lab, begun, resumed):
    lab.run(out=lab.path / "quiet")
    grid = lab.grid(checkpoint_seconds=0)
    assert killed(["run", grid, "--out", lab.out / begun, "--in-process"], at=3, name="state")
    assert "sends 44 images" in lab.run("--dry-run", out=lab.out / resumed).out
    assert "continues at image 16" in lab.run(out=lab.out / resumed).err
    assert predictions(lab.out) == predictions(lab.path / "quiet")
    assert not list(lab.out.rglob("checkpoint"))


def test_a_model_that_one_shard_has_trained_is_not_trained_again(lab):
    grid = GRID | {"models": [lab.model | {"train": {"epochs": 1}}]}
    assert "epoch 1" in lab.run("--shard", "0/2", out=lab.out / "shard-0", **grid).err
    assert "epoch 1" not in lab.run("--shard", "1/2", "--only", "seed=1", out=lab.out / "shard-1", **grid).err
    assert "epoch 1" not in deyo("resume", lab.out, "--in-process").err
    assert lab.counts() == {"done": 4}


def test_a_running_shard_keeps_a_driver_out_and_its_streams_from_being_submitted(lab, monkeypatch):
    lab.run("--shard", "0/2", "--only", "seed=1", out=lab.out / "shard-0", **GRID)
    others = 4 - len(RunFolder(lab.out / "shard-0").plan.shard)
    with Lease(lab.out / "shard-0", print):
        assert "another driver is using" in lab.run(code=2, **GRID).err
        assert f": {others} stream" in (slurm := StandIns(lab, monkeypatch)).submit().err
    assert "0" not in slurm.tasks(1)


def test_two_tasks_may_need_one_computation(lab, monkeypatch):
    grid = {"methods": ["source"], "limit": None}
    (slurm := StandIns(lab, monkeypatch)).submit(**grid, seeds=[1])
    lab.write("queue/1", "0|PENDING|None\n")
    slurm.submit(**grid, seeds=[1, 2])
    slurm.run(2, "1")
    slurm.run(1, "0")
    assert sorted(lab.results().derived) == [False, True]


def test_a_rerun_replaces_a_result_in_another_home_and_leaves_no_stale_copy(lab):
    by_hand(lab, **GRID)
    assert "4 of 4 streams to run" in lab.run("--rerun", **GRID).err
    assert {path.parents[2] for path in lab.out.rglob("predictions.parquet")} == {lab.out}
    assert len(pipeline.load_results(lab.out.glob("shard-*"))) == 4


def test_an_interrupted_rerun_shows_the_old_result_says_so_and_is_resumed(lab):
    table, grid = lab.run().out, lab.grid(checkpoint_seconds=0)
    for _ in range(2):  # The second starts afresh.
        assert killed(["run", grid, "--out", lab.out, "--in-process", "--rerun"], at=2, name="state")
    shown = deyo("table", lab.out)
    (note,) = set(shown.out.splitlines()) ^ set(table.splitlines())
    assert ("--rerun" in note, "--rerun has yet to replace" in shown.err, lab.counts()) == (True, True, {"done": 1})
    with pytest.warns(UserWarning) as warned:
        assert lab.results().to_rerun.tolist() == [True]
    assert [warning.message.notice.code for warning in warned] == ["unfinished_rerun"]
    assert pq.read_table(lab.out / "results.parquet")["to_rerun"].to_pylist() == [True]
    resumed = deyo("resume", lab.out, "--in-process")
    assert ("continues at image 8" in resumed.err, "--rerun" in resumed.err) == (True, False)
    assert pq.read_table(lab.out / "results.parquet")["to_rerun"].to_pylist() == [False]


def test_a_rerun_that_fails_keeps_the_result_and_shows_the_failure(lab, monkeypatch):
    lab.run(methods=["bn"])
    with monkeypatch.context() as broken:
        broken.setattr("deyo.BN.step", lambda self, images: 1 / 0)
        assert "--rerun has yet to replace" in lab.run("--rerun", code=1, methods=["bn"]).err
    status = lab.status()
    assert (lab.counts(), len(status["failures"]), status["to_rerun"]) == ({"failed": 1}, 1, 1)
    with pytest.warns(UserWarning):
        assert len(lab.results()) == 1
    assert deyo("resume", lab.out, "--in-process").code == 0
    assert (lab.counts(), lab.status()["to_rerun"]) == ({"done": 1}, 0)


def test_nothing_is_tuned_on_results_that_a_rerun_has_yet_to_replace(lab, monkeypatch):
    grid = lab.grid(methods=[{"name": "tent", "lr": {"sweep": [0.01, 0.1]}}], limit=8)
    tune = ["tune", grid, "--on", "day", "--out", lab.out, "--in-process"]
    assert deyo(*tune).code == 0
    monkeypatch.setattr("deyo.Tent.step", lambda self, images: 1 / 0)
    assert "Nothing is chosen yet" in deyo(*tune, "--rerun").err


def test_a_rerun_ends_on_a_host_whose_clock_is_behind(lab, monkeypatch):
    lab.run(limit=8)
    monkeypatch.setattr("pipeline.store.shard_folders.time", type("Slow", (), {"time": lambda: 1000.0}))
    assert "1 of 1 streams to run" in lab.run("--rerun", out=lab.out / "shard-0", limit=8).err
    assert lab.status()["to_rerun"] == 0
    lab.run(out=lab.out / "shard-1", limit=8, seeds=[1, 2])
    assert lab.counts() == {"done": 2}


def test_a_kill_at_any_moment_of_replacing_a_result_leaves_one_that_is_whole(lab):
    lab.run(methods=["bn"], limit=8, save_weights=True)
    (name,), moments = lab.results().stream_id, 0
    again = ["run", lab.grid(methods=["bn"], limit=8, save_logits=True), "--in-process", "--out"]
    while killed([*again, copy := shutil.copytree(lab.out, lab.path / str(moments))], at=moments + 1, within=name):
        moments += 1
        status = deyo("status", copy, "--json")
        assert (json.loads(status.out)["done"], status.err) == (1, "")
        assert RunFolder(copy).adapted_file(RunFolder(copy).plan.streams[0]).exists()
        assert deyo("resume", copy, "--in-process").code == 0
        assert "logits" in pd.read_parquet(copy / "streams" / name / "predictions.parquet")
        assert not list(copy.glob("incoming/*"))
    assert moments >= 6


def extras(lab):
    return {
        ("logits" in pd.read_parquet(path / "predictions.parquet"), (path / "adapted.safetensors").exists())
        for path in lab.out.rglob("streams/*")
    }


@pytest.mark.parametrize("keys", [("save_logits", "save_weights"), ("save_weights", "save_logits")])
def test_what_a_stream_stored_is_kept_whenever_it_is_computed_again(lab, keys):
    grid = GRID | {"seeds": [1]}
    for key in keys:
        assert "2 of 2 streams to run" in lab.run(**grid, **{key: True}).err
    assert extras(lab) == {(True, True)}
    shutil.rmtree(lab.out / "computations")
    lab.run("--rerun", out=lab.out / "shard-0", **grid)
    assert extras(lab) == {(True, True)}
    for path in lab.out.rglob("streams/*/predictions.parquet"):
        path.write_bytes(b"cut")
    lab.run(**grid)
    assert extras(lab) == {(True, True)}


def test_a_stream_has_logits_for_all_its_images_or_none(lab):
    grid = {"methods": ["source"], "domains": "all"}
    lab.run("--only", "domain=day", save_logits=True, **grid)
    lab.run(scenarios=["continual"], **grid)
    assert "logits" not in predictions(lab.out).popitem()[1]


@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: b"", lambda data: data[:-4] + b"????"]
)
def test_damaged_adapted_weights_are_named_and_computed_again(lab, damage):
    lab.run(methods=[LEARNING], limit=8, save_weights=True)
    (path,) = lab.out.glob("streams/*/adapted.safetensors")
    intact = load_file(path)
    path.write_bytes(damage(path.read_bytes()))
    said = lab.run(methods=[LEARNING], limit=8).err
    assert f"{path} is damaged" in said and "1 of 1 streams to run" in said
    assert all((value == intact[name]).all() for name, value in load_file(path).items())
    path.unlink()
    assert "0 of 1 streams to run" in lab.run(methods=[LEARNING], limit=8).err
