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


def test_a_shared_store_holds_each_stream_once_after_a_run_around_its_shards(
    lab, quick_mirror, empty_database, monkeypatch
):
    (lab.path / "shared.db").write_bytes(empty_database)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{lab.path}/shared.db")
    grid = {"methods": ["bn"], "limit": 8, "seeds": [1, 2]}
    for number in range(2):
        lab.run("--shard", f"{number}/2", out=lab.out / f"shard-{number}", **grid)
    lab.run(**grid | {"seeds": [1, 2, 3]})
    assert sorted(run.data.params["seed"] for run in runs_in(uri, "grid", "tags.state = 'done'")) == ["1", "2", "3"]
    assert len({run.data.tags["deyo_run"] for run in runs_in(uri, "grid-summary")}) == 1
