"""Run folders as 5246b3f wrote them. Never make them again: they stand for the folders on users' disks.

`run` has two shards, a probe, a tuned row, warnings, and a model that was fed with guessed values. One stream has a
checkpoint, and one has not begun. In `by-position`, the probe's classes were matched by their position.
"""

import json
import shutil
from pathlib import Path

import pytest

import pipeline
from tests.pipeline.lab import deyo

FROZEN = Path(__file__).with_name("format_1_in_shards")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "none")
    return shutil.copytree(FROZEN, tmp_path / "moved")


def counts(run):
    status = json.loads(deyo("status", run, "--json").out)
    return status["done"], status["pending"]


def assert_as_undisturbed(run):
    expected = json.loads((FROZEN / "nll.json").read_text())
    assert dict(pipeline.load_results(run)[["stream_id", "nll"]].values) == pytest.approx(expected, abs=1e-3)


def test_its_tables_keep_their_figures_and_notes(folder):
    assert counts(folder / "run") == (12, 2)
    tables = deyo("table", folder / "run", "--metric", "accuracy", "--metric", "forgetting")
    assert tables.out == (FROZEN / "tables.txt").read_text()
    assert (
        deyo("table", folder / "by-position", "--metric", "forgetting").out == (FROZEN / "by-position.txt").read_text()
    )


def test_each_shard_resumes(folder):
    resumed = [deyo("resume", folder / "run" / shard, "--in-process") for shard in ("shard-0", "shard-1")]
    assert [each.code for each in resumed] == [0, 0], resumed
    assert "continues at image" in resumed[0].err
    assert_as_undisturbed(folder / "run")


def test_a_probe_that_was_matched_by_position_resumes(folder):
    resumed = deyo("resume", folder / "by-position", "--in-process")
    assert (resumed.code, counts(folder / "by-position")) == (0, (2, 0)), resumed.err


def test_its_grid_keeps_its_ids_once_the_guessed_values_are_written_out(folder):
    run = ["run", folder / "grid.yaml", "--out", folder / "run/shard-0", "--shard", "0/2", "--in-process"]
    assert deyo(*run).code == 2
    guessed = {"input_size": 224, "crop_pct": 0.95, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
    again = deyo(*run, *(f"--set=models.0.{key}={value}" for key, value in guessed.items()))
    assert again.code == 0, again.err
    assert ("continues at image 8" in again.err, "[1/1]" in again.err) == (True, True)
    assert counts(folder / "run") == (13, 1)
