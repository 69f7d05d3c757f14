"""Whole runs on Ray, with real servers around them."""

import json
import os
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from pipeline.store.folder import RunFolder
from tests.cluster.local_cluster import LocalCluster
from tests.pipeline.data.s3 import s3_server
from tests.pipeline.driver.watching import Watched
from tests.pipeline.lab import DEYO, LEARNING, deyo, predictions
from tests.pipeline.tracking.stores import Server, assert_mirrored, runs_in
from tests.waiting import wait_until

GRID = {"methods": ["source", "tent", LEARNING], "domains": "all", "seeds": [1, 2], "save_logits": True}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    # These GPUs exist for Ray alone, so the node's workers are told not to try them.
    unchecked = "sys.modules['pipeline.worker.gpu'] = types.SimpleNamespace(require_gpu=lambda link: None)"
    site = tmp_path_factory.mktemp("site")
    (site / "sitecustomize.py").write_text(f"import sys, types; {unchecked}")
    with LocalCluster(job_server=True) as cluster:
        cluster.add_node("gpus", cpus=2, gpus=2, environment={"PYTHONPATH": str(site)})
        yield cluster


@pytest.mark.slow
def test_one_worker_two_workers_and_in_process_agree_and_mlflow_mirrors_them(lab, monkeypatch):
    lab.run(**GRID)
    lab.write("pipeline.py", "raise SystemExit('the user has a pipeline.py too')")
    monkeypatch.setenv("PYTHONPATH", str(lab.path), prepend=os.pathsep)
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    for workers, flags in ((1, ["--tracking-uri", "none"]), (2, [])):
        driver = lab.start(
            "run", lab.grid(**GRID), "--out", out := lab.path / f"{workers}", "--workers", workers, *flags
        )
        assert driver.wait() == 0, driver.log()
        assert predictions(out) == predictions(lab.out)
    assert not (lab.path / "1/mlflow.db").exists()
    assert f"deyo ui {out}" in driver.log()

    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{out}/mlflow.db")
    runs = mlflow.search_runs(experiment_names=["grid"]).dropna(subset="metrics.accuracy")
    results = pd.read_parquet(out / "results.parquet")
    assert len(runs) == len(results) == 12
    assert dict(runs[["tags.stream_id", "metrics.accuracy"]].values) == dict(results[["stream_id", "accuracy"]].values)


@pytest.mark.slow
def test_two_actors_get_a_gpu_each_unless_their_streams_are_to_share(lab, cluster):
    watched = Watched(lab, seeds=[1, 2])
    driver = watched.start("--address", cluster.address, environment=cluster.environment)
    wait_until(lambda: len({step.pid for step in watched.steps()}) == 2 or driver.poll() is not None)
    watched.hurry()
    watched.assert_undisturbed(driver)
    assert {step.gpu for step in watched.steps()} == {"0", "1"}
    assert not lab.results().shared_device.any()

    grid = {"scenarios": ["mild", "batch_size_1"], "seeds": [1, 2], "limit": 8}
    flags = ["--out", lab.out, "--address", cluster.address, "--rerun", "--workers", 3]
    for share, expected in ((None, [False, False, True, True]), (0.5, [True] * 4)):
        with cluster.joined():
            ended = deyo("run", lab.grid(**grid, gpus_per_worker=share), *flags)
        assert ended.code == 0, ended.err
        assert lab.results().shared_device.tolist() == expected


@pytest.mark.slow
def test_a_stream_that_lacks_memory_on_a_shared_gpu_continues_on_a_whole_one(lab, cluster):
    watched = Watched(lab, limit=8)
    watched.changes["gpus_per_worker"] = 0.5
    watched.hurry()
    watched.order("out of memory", 4)
    with cluster.joined():
        ended = deyo("run", lab.grid(**watched.changes), "--out", lab.out, "--address", cluster.address)
    assert ended.code == 0 and "now gets a whole one. OutOfMemoryError" in ended.err, ended.err
    assert predictions(lab.out) == watched.undisturbed


@pytest.mark.slow
def test_data_in_s3_and_an_mlflow_server_that_restarts_serve_a_whole_run(lab, monkeypatch, empty_database):
    watched = Watched(lab, seeds=[1, 2, 3], limit=40)
    monkeypatch.setenv("DEYO_CACHE_DIR", str(lab.path / "cache"))
    with s3_server() as s3, Server(lab.path / "server", empty_database).start() as server:
        s3.put(str(lab.dataset), "bucket/toy", recursive=True)
        for seed in (2, 3):  # These hold the run until the server has stopped, and until it is back.
            watched.order("wait", 20, seed=seed, always=True)
        flags = ["--dataset", "s3://bucket/toy", "--tracking-uri", server.uri, "--workers", 1]
        driver = watched.start(*flags)
        wait_until(lambda: runs_in(server.uri, "grid") or driver.poll() is not None)
        server.stop()
        (watched.control / "2-20.always").unlink()
        wait_until(lambda: watched.steps(3) and watched.steps(3)[-1].position == 20)
        assert lab.status()["done"] == 2
        wait_until(lambda: "cannot be written to" in driver.log())
        server.start()
        (watched.control / "3-20.always").unlink()
        watched.assert_undisturbed(driver)
        assert driver.log().count("cannot be written to") == 1
        assert_mirrored(RunFolder(lab.out), server.uri, "grid")
        assert "Runs written: 0" in deyo("sync", lab.out).out
    assert list((lab.path / "cache").rglob("*.tar"))


@pytest.mark.slow
def test_a_job_sent_with_ray_job_submit_finishes(lab, cluster):
    lab.write("job/ours.py", "import deyo\nclass Ours(deyo.Tent): pass")
    lab.write("job/pipeline.py", "raise SystemExit('the user has a pipeline.py too')")
    lab.write("job/grid.yaml", json.dumps(json.loads(lab.grid().read_text()) | {"methods": ["ours.py:Ours"]}))
    submit = [Path(DEYO).with_name("ray"), "job", "submit", "--address", cluster.job_address, "--working-dir", "job"]
    lost, kept = (
        subprocess.run(
            [*submit, "--", DEYO, "run", "grid.yaml", "--out", out],
            env=cluster.environment,
            capture_output=True,
            text=True,
        )
        for out in ("relative", lab.out)
    )
    assert "Give --out as an absolute path" in lost.stdout
    assert kept.returncode == 0, kept.stdout + kept.stderr
    assert lab.counts() == {"done": 1}
