"""A run folder as 8509569 wrote it. Never make it again: it stands for the folders on users' disks.

Its streams are done, failed, checkpointed or not begun, and it has moved since it was written.
"""

import gzip
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import pipeline
from pipeline.store.folder import RunFolder
from tests.pipeline.lab import deyo
from tests.pipeline.tracking.stores import assert_mirrored

FROZEN = Path(__file__).with_name("format_1")


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    shutil.copytree(FROZEN, tmp_path, dirs_exist_ok=True)
    (tmp_path / "run/mlflow.db").write_bytes(gzip.decompress((tmp_path / "mlflow.db.gz").read_bytes()))
    return tmp_path / "run"


def test_it_opens_whole(run):
    status = json.loads(deyo("status", run, "--json").out)
    assert [status[state] for state in ("done", "failed", "running", "pending")] == [3, 1, 0, 4]
    stored = pd.read_parquet(run / "results.parquet")
    pd.testing.assert_frame_equal(pipeline.load_results(run)[stored.columns], stored)
    assert deyo("table", run).code == 0


def test_it_resumes_and_its_grid_still_has_the_same_ids(run, quick_mirror):
    ids = [stream.id for stream in RunFolder(run).plan.streams]
    resumed = deyo("resume", run, "--in-process")
    assert (resumed.code, resumed.err.count("continues at image 4")) == (0, 3), resumed.err
    assert "damaged" not in resumed.err
    assert "It did not check the image size" in resumed.err
    assert_mirrored(RunFolder(run), experiment="frozen")
    expected = json.loads((FROZEN / "nll.json").read_text())  # From an undisturbed run.
    assert dict(pipeline.load_results(run)[["stream_id", "nll"]].values) == pytest.approx(expected, abs=1e-4)

    again = deyo("run", run.parent / "grid.yaml", "--out", run, "--in-process", "--tracking-uri", "none")
    assert f"0 of {len(ids)} streams to run" in again.err
    assert "  images: 16 px" in again.err
    assert [stream.id for stream in RunFolder(run).plan.streams] == ids
