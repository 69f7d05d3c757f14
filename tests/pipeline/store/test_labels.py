"""Two labels with equal settings name one stream. It is computed once, and shown under each."""

import pandas as pd

import pipeline
from pipeline.store.folder import RunFolder
from tests.pipeline.tracking.stores import assert_mirrored, own_uri, runs_in

NIGHT = {"name": "bn", "label": "at night", "only": {"domain": "night"}}
ROWS = [("at night", "night"), ("bn", "day"), ("bn", "night")]


def rows(frame):
    return sorted(zip(frame.method, frame.corruption, strict=True))


def test_each_label_has_its_rows_in_the_file_and_in_mlflow(lab, quick_mirror, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    for methods in ([NIGHT, "bn"], ["bn", NIGHT]):
        lab.run(methods=methods, domains="all", limit=8)
        stored, folder = pd.read_parquet(lab.out / "results.parquet"), RunFolder(lab.out)
        done = runs_in(own_uri(folder), "grid", "tags.state = 'done'")
        assert rows(stored) == rows(lab.results()) == rows(pd.DataFrame(run.data.params for run in done)) == ROWS
        assert stored.forward_images.sum() == sum(run.data.metrics["forward_images"] for run in done) == 16
    assert lab.counts() == {"done": 2}
    assert_mirrored(folder, experiment="grid", others=1)


def test_merged_folders_have_a_row_for_each_label(lab):
    lab.run(methods=[NIGHT], domains="all", limit=8)
    lab.run(methods=["bn"], domains="all", limit=8, out=lab.path / "other")
    merged = pipeline.load_results(lab.out, lab.path / "other", lab.out)
    assert (rows(merged), merged.forward_images.sum()) == (ROWS, 16)
