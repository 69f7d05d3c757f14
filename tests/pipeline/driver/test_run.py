"""The driver's everyday work, in process."""

import json
import os
import pty
import shutil
import subprocess
import sys
from contextlib import suppress

import pandas as pd
import pytest

import pipeline
from pipeline.store.folder import RunFolder
from tests.pipeline.data import builders
from tests.pipeline.lab import DEYO, LEARNING, deyo, predictions, toy_model
from tests.pipeline.tracking.stores import assert_mirrored

GRID = {"methods": ["source", LEARNING], "seeds": [1, 2], "domains": "all"}


def stamps(lab):
    """A result holds the time at which it was finished, so one that was computed again differs."""
    return {path.parent.name: path.read_text() for path in lab.out.glob("streams/*/result.json")}


def test_a_run_stores_its_results_and_prints_the_table(lab):
    ended = lab.run(**GRID)
    assert ended.out == deyo("table", lab.out).out
    assert "±" in ended.out
    assert "[8/8]" in ended.err
    assert "\x1b" not in ended.err
    results = pd.read_parquet(lab.out / "results.parquet")
    pd.testing.assert_frame_equal(results, pipeline.load_results(lab.out))
    fixed = ["stream_id", "dataset", "model", "method", "scenario", "corruption", "severity", "seed", "samples"]
    assert {*fixed, "accuracy", "seconds", "environment_torch", "environment_cpu", "environment_device"} <= set(results)
    for row in results.itertuples():
        rows = pd.read_parquet(lab.out / "streams" / row.stream_id / "predictions.parquet")
        assert {"position", "key", "confidence", "entropy"} <= set(rows)
        assert ("plpd" in rows) == ("selected" in rows) == (row.method == "deyo")
        assert row.accuracy == pytest.approx(100 * (rows.label == rows.prediction).mean())


def test_running_again_computes_only_what_is_missing(lab):
    lab.run(**GRID)
    before = stamps(lab)
    assert "8 done already, 4 to run" in lab.run("--dry-run", "--set", "seeds=[1, 2, 3]", **GRID).out
    assert "4 of 12 streams to run" in lab.run("--set", "seeds=[1, 2, 3]", **GRID).err
    assert before.items() < stamps(lab).items()
    lab.run("--set", "seeds=3", **GRID)
    assert set(pd.read_parquet(lab.out / "results.parquet").seed) == {3}
    assert "0 of 8 streams to run" in lab.run(**GRID).err


def test_only_runs_a_part_and_rerun_computes_it_again(lab):
    lab.run("--only", "method=deyo", "--only", "seed=1,2", "--only", "domain=day", **GRID)
    assert lab.counts() == {"done": 2, "pending": 6}
    lab.run(**GRID)
    before, predicted = stamps(lab), predictions(lab.out)
    lab.run("--rerun", "--only", "seed=2", **GRID)
    changed = {name for name, stamp in stamps(lab).items() if stamp != before[name]}
    assert changed == set(lab.results().query("seed == 2").stream_id)
    assert predictions(lab.out) == predicted


def test_a_changed_checkpoint_is_never_served_old_results(lab):
    lab.run(models=[toy_model(lab.path / "mine.safetensors")])
    before = lab.results()
    assert "1 of 1 streams to run" in lab.run(models=[toy_model(lab.path / "mine.safetensors", seed=1)]).err
    assert lab.results().weights_digest.item() != before.weights_digest.item()


def test_three_shards_merge_into_the_table_of_the_whole_grid(lab):
    whole = lab.run(**GRID).out
    folders = [lab.path / f"shard-{index}" for index in range(3)]
    for index, folder in enumerate(folders):
        lab.run("--shard", f"{index}/3", out=folder, **GRID)
    assert sum(len(pipeline.load_results(folder)) for folder in folders) == 8
    assert deyo("table", *folders).out == whole == deyo("table", *folders, lab.out).out
    assert json.loads(deyo("status", folders[0], "--json").out)["pending"] == 0
    assert " 0 of " in deyo("resume", folders[0], "--in-process").err


def test_a_run_resumes_from_anywhere_after_it_moved_with_its_data(lab, monkeypatch):
    shutil.copytree(lab.dataset, lab.path / "project/shards")
    lab.run("--only", "seed=1", out=lab.path / "project/run", dataset="project/shards", **GRID)
    (lab.path / "project").rename(lab.path / "moved")
    monkeypatch.chdir("/")
    assert deyo("resume", lab.path / "moved/run", "--in-process").code == 0
    lab.run(**GRID)
    assert predictions(lab.path / "moved/run") == predictions(lab.out)


@pytest.mark.parametrize("name", ["result.json", "predictions.parquet"])
def test_a_damaged_result_is_named_and_redone(lab, name):
    lab.run(**GRID)
    before, path = predictions(lab.out), lab.out / "streams" / lab.results().stream_id[5] / name
    data = path.read_bytes()
    path.write_bytes(
        data.replace(b'"accuracy": ', b'"accuracy": 1', 1) if "json" in name else data[:99] + b"?" + data[100:]
    )
    said = deyo("resume", lab.out, "--in-process").err
    assert f"{path} is damaged" in said
    assert "1 of 8 streams to run" in said
    assert predictions(lab.out) == before


def test_a_resume_reads_no_predictions_that_were_left_alone(lab, monkeypatch):
    lab.run(**GRID)
    monkeypatch.setattr("pipeline.store.results.digest_of", lambda path: pytest.fail("predictions were hashed"))
    assert "0 of 8 streams to run" in deyo("resume", lab.out).err


def test_damaged_weights_and_a_damaged_plan_are_made_again(lab):
    lab.run("--only", "seed=1", **GRID)
    (weights,) = lab.out.glob("weights/*.safetensors")
    weights.write_bytes(weights.read_bytes()[:-4] + b"????")
    (lab.out / "plan.json").write_text("{")
    assert "plan.json is damaged" in deyo("resume", lab.out).err
    said = lab.run(**GRID).err
    assert f"{weights} is damaged" in said
    assert "4 of 8 streams to run" in said
    assert lab.results().weights_digest.nunique() == 1


@pytest.mark.parametrize("fault", ["cut", "missing", "another severity"])
def test_a_bad_shard_is_named_and_after_repair_only_its_streams_run(lab, fault):
    dataset = builders.imagenet_c(lab.path / "c", severities=(3, 5))
    shard, other = (next((lab.path / "c" / dataset.part("fog", level).folder).glob("*.tar")) for level in (5, 3))
    intact = shard.read_bytes()
    shard.unlink()
    if fault != "missing":
        shard.write_bytes(intact[:3000] if fault == "cut" else other.read_bytes())
    grid = GRID | {"dataset": "c", "models": [toy_model(lab.path / "w", num_classes=1000)]}
    assert str(shard) in lab.run(code=1, **grid).err
    assert set(lab.results().corruption) == {"gaussian_noise"}
    assert lab.counts() == {"done": 4, "failed": 4}
    shard.write_bytes(intact)
    assert "4 of 8 streams to run" in deyo("resume", lab.out, "--in-process").err
    assert lab.counts() == {"done": 8}


def test_a_newer_format_is_refused_and_left_alone(lab):
    lab.run()
    newer = (lab.out / "plan.json").read_text().replace('"format": 1', '"format": 2')
    (lab.out / "plan.json").write_text(newer)
    for command in (["status"], ["table"], ["resume"], ["run", lab.grid(), "--out"]):
        ended = deyo(*command, lab.out)
        assert (ended.code, "has format 2" in ended.err) == (2, True)
    assert (lab.out / "plan.json").read_text() == newer


@pytest.mark.parametrize("command", ["status", "table", "resume", "report", "sync", "ui", "verify"])
def test_a_folder_of_something_else_is_refused(lab, command):
    ended = deyo(command, lab.path)
    assert (ended.code, str(lab.path) in ended.err) == (2, True)
    assert not list(lab.path.iterdir())


def test_python_does_what_the_command_does(lab):
    results = pipeline.run(lab.grid(**GRID), lab.out, set=["limit=8"], only="seed=1", in_process=True)
    assert (len(results), set(results.samples)) == (4, {8})
    with pytest.raises(pipeline.InputError, match="limt"):
        pipeline.run(lab.grid(limt=3), lab.out)
    lab.write("bad.py", "import deyo\nclass Bad(deyo.Tent):\n def step(self, images): 1 / 0")
    with pytest.raises(pipeline.StreamsFailed, match="1 stream failed"):
        pipeline.run(lab.grid(methods=["bad.py:Bad"]), lab.out, in_process=True)


def test_the_light_commands_import_no_heavy_library(lab):
    lab.run()
    for arguments in (["--help"], ["status", lab.out], ["table", lab.out], ["resume", lab.out]):
        ended = subprocess.run([sys.executable, "-X", "importtime", DEYO, *arguments], capture_output=True, text=True)
        imported = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
        assert ended.returncode == 0
        assert "pipeline.cli" in imported
        assert not imported & {"torch", "ray", "mlflow", "matplotlib"}


@pytest.mark.slow
def test_a_stream_runs_without_ray_or_mlflow_and_shows_bars_on_a_terminal(lab):
    code = "import sys; sys.modules.update(ray=None, mlflow=None); from pipeline.cli import main; main()"
    screen, terminal = pty.openpty()
    command = [sys.executable, "-c", code, "run", lab.grid(), "--out", lab.out, "--in-process"]
    with subprocess.Popen(command, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # On Linux, reading ends in an error when the other side closes.
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert process.returncode == 0
    assert b"1 of 1 jobs ended" in shown
    assert b"[1/1]" not in shown
    assert RunFolder(lab.out).result(RunFolder(lab.out).plan.streams[0])


def test_a_rerun_that_is_refused_deletes_nothing(lab):
    lab.run()
    ended = deyo("run", lab.grid(), "--out", lab.out, "--rerun", "--address", "ray://127.0.0.1:10001")
    assert (ended.code, lab.counts()) == (2, {"done": 1})


def test_a_limit_that_cuts_only_some_domains_leaves_one_row(lab):
    sizes = {"large": 4, "small": 2}
    folders = [builders.class_folders(lab.path / name, per_class=size) for name, size in sizes.items()]
    assert deyo("pack", "image-folder", *folders, "--out", "uneven").code == 0
    table = lab.run(dataset="uneven", domains="all", limit=8, methods=["bn"]).out
    assert [line.startswith("bn") for line in table.splitlines()].count(True) == 1, table
    assert "limit" in table


def test_results_from_other_sources_are_kept_with_a_notice(lab, monkeypatch):
    lab.run()
    assert "another version" not in lab.run().err
    monkeypatch.setattr("pipeline.driver.folder_setup.version", lambda: "edited")
    assert "Keeping 1 result from another version" in lab.run().err


@pytest.mark.slow
def test_sync_mirrors_a_run_with_its_tables_and_report(lab, quick_mirror, monkeypatch):
    lab.run(**GRID)
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    assert deyo("report", lab.out, "--figures", "figures").out.strip() == str(lab.out / "report.html")
    assert list(lab.path.glob("figures/*.pdf"))
    assert "Runs written: 8" in deyo("sync", lab.out, "--experiment", "later").out
    assert_mirrored(RunFolder(lab.out), experiment="later")
    uploaded = {path.name: path.read_text() for path in (lab.out / "mlflow-artifacts").rglob("*.*")}
    assert uploaded["table.tex"] == deyo("table", lab.out, "--format", "latex").out
    assert uploaded["report.html"] == (lab.out / "report.html").read_text()


def test_a_table_prints_in_an_ascii_locale(lab):
    table = lab.run(seeds=[1, 2]).out
    ended = subprocess.run(
        [DEYO, "table", lab.out], env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True
    )
    assert ended.stdout.decode() == table
