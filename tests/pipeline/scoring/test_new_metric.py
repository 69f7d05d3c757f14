"""A metric is one function, and a run stored before it existed gains it with no rerun and no dataset."""

import shutil

import pandas as pd
import pytest

import pipeline
from pipeline.scoring.metrics import METRICS, metric
from pipeline.store.folder import RunFolder
from pipeline.tracking.records import stream_record, summary_records
from tests.pipeline.lab import deyo
from tests.pipeline.store.test_format_1 import FROZEN
from tests.pipeline.tables.reading import records


@pytest.fixture
def old(tmp_path):
    @metric("Doubt", "%", higher_is_better=False)
    def doubt(rows):
        return 100 * (1 - rows["confidence"]).mean(dtype=float)

    yield RunFolder(shutil.copytree(FROZEN / "run", tmp_path / "run"))
    del METRICS["doubt"]


def doubts(folder):
    files = folder.path.glob("streams/*/predictions.parquet")
    return {file.parent.name: 100 * (1 - pd.read_parquet(file).confidence.astype(float).mean()) for file in files}


def test_load_results_and_the_table_gain_it(old):
    frame = pipeline.load_results(old.path)
    assert dict(frame[["stream_id", "doubt"]].values) == pytest.approx(doubts(old))
    shown = {cell["method"]: float(cell["mean"]) for cell in records(old, metrics=["doubt"]) if cell["mean"]}
    assert shown == pytest.approx(frame.groupby("method").doubt.mean().to_dict())
    assert "Doubt (%)" in deyo("table", old.path, "--metric", "doubt").out


def test_the_records_for_mlflow_gain_it(old):
    results = {stream.id: result for stream in old.plan.streams if (result := old.result(stream))}
    points = {s.id: stream_record(s, results[s.id]).points for s in old.plan.streams if s.id in results}
    logged = {name: value for name, own in points.items() for key, value, _ in own if key == "doubt"}
    assert logged == pytest.approx(doubts(old))
    summaries = list(summary_records(old.plan.streams, results))
    assert summaries
    assert all("doubt_mean" in [key for key, _, _ in record.points] for record in summaries)


def test_predictions_are_read_only_for_a_metric_that_is_not_stored(old):
    stored = deyo("table", old.path, "--metric", "ece").out
    for file in old.path.glob("streams/*/predictions.parquet"):
        file.write_bytes(bytes(file.stat().st_size))
    for command in (["table"], ["status"], ["table", "--metric", "ece"]):
        assert (last := deyo(*command, old.path)).err == ""
    assert last.out == stored
    assert deyo("table", old.path, "--metric", "doubt").err.count("predictions.parquet is damaged") == 3
