"""`deyo sync` against a real SQLite store."""

import itertools
import re
import shutil
import sqlite3
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from filelock import FileLock

from pipeline.store.folder import RunFolder
from pipeline.store.reruns import Rerun
from pipeline.tables.results_file import measures
from pipeline.tracking import records
from pipeline.tracking.experiments import STREAMS, SUMMARY
from tests.pipeline.lab import deyo
from tests.pipeline.synthetic import (
    fail,
    finish,
    make_folder,
    make_grid,
    make_method,
    make_model,
    make_run,
    make_scenario,
    make_stream,
)
from tests.pipeline.tracking.stores import assert_mirrored, client_of, own_uri, refusal, runs_in, sync

WRITES = ("create_run", "log_batch", "set_terminated", "update_run", "delete_tag", "delete_run", "log_artifacts")

pytestmark = pytest.mark.usefixtures("quick_mirror")


def tables(folder):
    formats = {"txt": "text", "md": "markdown", "tex": "latex", "csv": "csv"}
    return {f"table.{end}": deyo("table", folder.path, "--format", name).out.encode() for end, name in formats.items()}


def states(folder):
    return sorted((run.data.tags["state"], run.data.metrics.get("accuracy")) for run in runs_in(own_uri(folder)))


def means(uri, more=""):
    return runs_in(uri, "synthetic-summary", f"run_name != 'Tables and report' {more}")


def stored_tables(folder, uri=None):
    from mlflow.artifacts import download_artifacts

    where = f"run_name = 'Tables and report' and tags.deyo_run = '{folder.plan.run_id}'"
    (run,) = runs_in(uri or own_uri(folder), "synthetic-summary", where)
    copy = download_artifacts(run.info.artifact_uri)
    return {path.name: path.read_bytes() for path in Path(copy).iterdir()}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run"


def test_a_row_is_averaged_whole_when_another_label_ran_some_of_its_streams(path):
    noise, *others = make_grid(["deyo"], ["noise", "blur", "fog"], [1])
    first = make_stream(make_method("deyo", "only noise"), "noise", 1)
    assert first.id == noise.id
    accuracy = {"noise": 10, "blur": 20, "fog": 60}
    folder = make_run(path, [first, *others], lambda stream: accuracy[stream.corruption], aliases=[noise])
    sync(folder)
    assert_mirrored(folder)
    (row,) = runs_in(own_uri(folder), "synthetic-summary", "tags.is_average = 'true'")
    assert (row.data.params["method"], row.data.metrics["accuracy_mean"]) == ("deyo", 30)


def test_every_axis_and_setting_can_be_filtered_on(path):
    streams = make_grid(seeds=[1, 2], samples=1000)
    folder = make_run(path, streams, lambda stream: 40 + stream.seed)
    (path / "report.html").write_text("<p>")
    assert sync(folder) == len(streams)
    assert_mirrored(folder)
    last = streams[-1]
    settings = {"method_lr": "0.001", "method_plpd_filter": "true", "scenario_batch_size": "64"}
    where = " and ".join(f"params.{name} = '{value}'" for name, value in (last.axes | settings).items())
    (run,) = runs_in(own_uri(folder), where=where)
    assert (run.data.tags["stream_id"], run.data.tags["environment_torch"]) == (last.id, "2.6")
    assert run.data.metrics["online_selected_percent"] == folder.result(last).scores.curve[-1][2]
    assert run.data.metrics["mean_plpd"] == pytest.approx(folder.predictions(last).to_pandas().plpd.mean())

    (row,) = runs_in(own_uri(folder), "synthetic-summary", "run_name = 'deyo / cnn / mild / average-5'")
    assert (row.data.metrics["accuracy_mean"], row.data.metrics["accuracy_std"]) == (41.5, pytest.approx(0.5**0.5))
    assert row.data.metrics.keys() >= {"mean_plpd_mean", "mean_entropy_mean", "information_mean"}
    assert stored_tables(folder) == tables(folder) | {"report.html": b"<p>"}
    assert sync(folder) == 0


def test_users_text_stays_text(path):
    label = """=<b>Ours</b> & "co's" 50% | a_b é"""
    settings = {"α (x,y)": "<i>&", "α (x+y)": "x" * 9000, **{f"knob{index}": index for index in range(120)}}
    groups = ["y=0,red", "y=0+red", "../a", "a@b%"]
    folder = make_run(path, [make_stream(make_method("ours", label, **settings))], [10, 20, 30, 40], groups=groups)
    sync(folder)
    assert_mirrored(folder)
    (run,) = runs_in(own_uri(folder))
    assert (run.data.params["method"], run.data.params["method_α _x_y_"]) == (label, "<i>&")
    assert run.data.params["method_knob119"] == "119"
    assert sorted(v for name, v in run.data.metrics.items() if name.startswith("group_accuracy")) == [10, 20, 30, 40]


def test_a_failed_stream_that_later_succeeds_stays_one_run(path):
    stream = make_stream()
    folder = make_run(path, [stream], failed=[stream])
    sync(folder)
    fail(folder, stream, "ValueError: again")
    sync(folder)
    folder.clear_failure(stream)
    sync(folder)
    (failed,) = runs_in(own_uri(folder))
    assert (failed.info.status, failed.data.tags["state"]) == ("FAILED", "failed")
    assert failed.data.tags["error"] == "ValueError: again"
    assert "ours.py" in failed.data.tags["traceback"]
    finish(folder, stream)
    sync(folder)
    assert_mirrored(folder)
    assert runs_in(own_uri(folder))[0].info.run_id == failed.info.run_id


def test_a_result_and_its_mean_are_tagged_until_a_rerun_has_replaced_it(path):
    def tagged():
        current = runs_in(own_uri(folder), where="tags.state = 'done'") + means(own_uri(folder))
        return sorted(run.info.run_name.partition(" ")[0] for run in current if run.data.tags.get("to_rerun") == "true")

    folder = make_run(path, [stream := make_stream("tent"), make_stream("bn")])
    sync(folder)
    assert tagged() == []
    folder.save_rerun(Rerun(time=time.time(), streams=[stream.id], job=None))
    sync(folder)
    assert tagged() == ["tent", "tent"]
    finish(folder, stream, 30)
    sync(folder)
    assert tagged() == []


def test_a_rerun_supersedes_the_old_result_and_replaces_its_mean(path):
    stream = make_stream()
    folder = make_run(path, [stream], 80)
    sync(folder)
    shutil.rmtree(folder.directory(stream))
    sync(folder)
    assert states(folder) == [("superseded", 80)]
    finish(folder, stream, 30)
    sync(folder)
    assert states(folder) == [("done", 30), ("superseded", 80)]
    assert [run.data.metrics["accuracy_mean"] for run in means(own_uri(folder))] == [30]


def test_a_mirrored_run_gains_a_new_metric(path, monkeypatch):
    sync(folder := make_run(path, [make_stream()]))
    (before,) = runs_in(own_uri(folder))
    monkeypatch.setattr(records, "measures", lambda *run: measures(*run) | {"new": 7})
    assert [sync(folder), sync(folder)] == [1, 0]
    assert_mirrored(folder)
    (after,) = runs_in(own_uri(folder))
    assert (after.info.run_id, after.data.metrics) == (before.info.run_id, before.data.metrics | {"new": 7})


def test_a_relabelled_result_is_there_once(path):
    sync(make_run(path, [make_stream()]))
    sync(folder := make_folder(path, [make_stream(make_method("deyo", "Ours"))]))
    assert_mirrored(folder)
    assert runs_in(own_uri(folder))[0].data.params["method"] == "Ours"


def test_a_stream_that_leaves_the_plan_is_superseded_until_it_comes_back(path):
    old, new = make_stream(), make_stream(make_method("deyo", lr=0.5))
    sync(make_run(path, [old]))
    folder = make_run(path, [new])
    sync(folder)
    assert_mirrored(folder, others=1)
    (superseded,) = runs_in(own_uri(folder), where="tags.superseded = 'true'")
    assert superseded.info.run_name == f"{old.title} (superseded)"
    sync(folder := make_folder(path, [old]))
    assert_mirrored(folder, others=1)
    assert runs_in(own_uri(folder), where="tags.state = 'done'")[0].info.run_id == superseded.info.run_id


def test_two_peoples_runs_of_one_grid_stay_apart(tmp_path):
    uri, streams = f"sqlite:///{tmp_path}/lab/shared.db", make_grid(["deyo"], ["noise"], [1])
    folders = [make_run(tmp_path / name, streams, accuracy) for name, accuracy in [("ann", 10), ("bo", 20)]]
    assert [sync(folder, uri) for folder in folders * 2] == [1, 1, 0, 0]
    for folder in folders:
        assert_mirrored(folder, uri)
    assert sorted(run.data.metrics["accuracy_mean"] for run in means(uri)) == [10, 20]


def test_runs_beyond_the_first_page_are_found_again(path, monkeypatch):
    monkeypatch.setattr("pipeline.tracking.client.RUNS_PER_PAGE", 2)
    folder = make_run(path, make_grid(["source"], ["noise"], range(5)))
    assert [sync(folder), sync(folder)] == [5, 0]


def test_deleted_runs_and_experiments_come_back(path):
    folder = make_run(path, make_grid(["deyo"], ["noise"]))
    sync(folder)
    client, run = client_of(own_uri(folder)), runs_in(own_uri(folder))[0]
    client.delete_run(run.info.run_id)
    assert sync(folder) == 1
    assert_mirrored(folder)
    client.delete_experiment(run.info.experiment_id)
    sync(folder)
    assert_mirrored(folder)


@pytest.mark.parametrize("damage", ["deleted", "empty", "overwritten", "cut short"])
def test_a_lost_database_is_rebuilt(path, damage):
    folder = make_run(path, [make_stream()])
    sync(folder)
    database = path / "mlflow.db"
    if damage == "deleted":
        database.unlink()
    else:
        database.write_bytes({"empty": b"", "overwritten": b"junk" * 999}.get(damage, database.read_bytes()[:50_000]))
    assert sync(folder) == 1
    assert_mirrored(folder)
    assert (path / "mlflow.db.damaged").exists() == (damage != "deleted")


def test_a_database_from_another_version_of_mlflow_is_rebuilt_and_kept(path):
    folder = make_run(path, [make_stream()])
    sync(folder)
    for kept in ("mlflow.db.old", "mlflow.db.old-2"):
        with closing(sqlite3.connect(path / "mlflow.db")) as connection, connection:
            connection.execute("UPDATE alembic_version SET version_num = '451aebb31d03'")  # MLflow's first.
        old = (path / "mlflow.db").read_bytes()
        ended = deyo("sync", path)
        assert "Runs written: 1" in ended.out
        assert_mirrored(folder)
        assert (path / kept).read_bytes() == old
        assert "another version of MLflow" in ended.err and f"{path / kept}." in ended.err


def test_a_domain_called_average_is_told_from_the_average(path):
    streams = make_grid(["deyo"], ["average", "night"], [1])
    sync(folder := make_run(path, streams, lambda stream: 10 if stream.corruption == "average" else 30))
    runs = [run.data for run in means(own_uri(folder))]
    assert {run.params["corruption"]: (run.tags["is_average"], run.metrics["accuracy_mean"]) for run in runs} == {
        "average (domain)": ("false", 10),
        "night": ("false", 30),
        "average": ("true", 20),
    }
    assert len({run.tags["mlflow.runName"] for run in runs}) == 3


def test_only_the_hubs_weights_have_the_hubs_tag(path):
    models = [
        make_model("resnet18.a1_in1k", label="hub"),
        make_model("resnet18.a1_in1k", label="mine", checkpoint="mine.pt", checkpoint_digest="0", weights="mine"),
    ]
    sync(folder := make_run(path, [make_stream(model=model) for model in models]))
    for runs in (runs_in(own_uri(folder)), means(own_uri(folder))):
        params = [run.data.params for run in runs]
        assert {p["model"]: p["model_architecture"] for p in params} == {"hub": "resnet18.a1_in1k", "mine": "resnet18"}


def test_a_user_who_may_not_write_is_told_what_to_do(path):
    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):  # As a server with accounts refuses: status 403, and no JSON.
            self.send_error(403, "Permission denied")

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        said = refusal(make_run(path, [make_stream()]), f"http://127.0.0.1:{server.server_port}")
        server.shutdown()
    assert re.search("may not change the experiment 'synthetic'.*--experiment", said)


def test_a_damaged_database_that_others_share_is_left_alone(tmp_path):
    (tmp_path / "lab.db").write_bytes(b"junk" * 999)
    assert "not a database" in refusal(make_run(tmp_path / "run", [make_stream()]), f"sqlite:///{tmp_path}/lab.db")
    assert (tmp_path / "lab.db").read_bytes() == b"junk" * 999


def test_artifacts_follow_a_moved_folder(path, monkeypatch):
    sync(make_run(path, [stream := make_stream()]))
    moved = RunFolder(shutil.move(path, path.with_name("moved here é")))
    monkeypatch.setattr("mlflow.tracking._tracking_service.utils._artifact_repos_cache", {})  # As in a new process.
    assert sync(moved) == 0
    assert stored_tables(moved) == tables(moved)
    finish(moved, stream, 70)
    sync(moved)
    assert stored_tables(moved) == tables(moved)
    assert b"70.0" in stored_tables(moved)["table.md"]
    assert not path.exists()


def test_a_repeated_export_changes_no_file_and_brings_lost_tables_back(path):
    def stored():
        files = [path / "mlflow.db", *(path / "mlflow-artifacts").rglob("table.*")]
        return {file: (file.stat().st_mtime_ns, file.read_bytes()) for file in files}

    streams = make_grid(["deyo"], ["noise"], [1, 2])
    sync(folder := make_run(path, streams, failed=streams[:1]))
    before = stored()
    assert (sync(folder), stored()) == (0, before)
    shutil.rmtree(path / "mlflow-artifacts")
    sync(folder)
    assert stored_tables(folder) == tables(folder)


def test_a_second_export_is_kept_out(path):
    folder = make_run(path, [make_stream()])
    with FileLock(path / ".mlflow.lock"):
        assert "another process" in refusal(folder, own_uri(folder))
    assert sync(folder) == 1


def test_every_write_may_be_the_last(path, monkeypatch):
    """Stop after each write in turn, of a story with a new run, a failure that is mended and a rerun."""
    from mlflow import MlflowClient

    class Killed(BaseException):
        pass

    def counted(method):
        def call(*args, **kwargs):
            value = method(*args, **kwargs)
            if next(writes) == last:
                raise Killed
            return value

        return call

    for name in WRITES:
        monkeypatch.setattr(MlflowClient, name, counted(getattr(MlflowClient, name)))
    uri, streams = f"sqlite:///{path}/mlflow.db", make_grid(["deyo"], ["noise"], [1, 2])
    for last in itertools.count():
        folder = make_run(path / str(last), streams, failed=streams[:1])
        writes = itertools.repeat(None)
        sync(folder, uri)
        for stream in streams:
            finish(folder, stream, 70)
        try:
            writes = itertools.count()
            sync(folder, uri)
            break
        except Killed:
            sync(folder, uri)
            assert_mirrored(folder, uri, others=1)
            (mean,) = means(uri, f"and tags.deyo_run = '{folder.plan.run_id}'")
            assert mean.data.metrics["accuracy_mean"] == 70
            assert stored_tables(folder, uri) == tables(folder)
    assert last > 10


def test_each_run_has_the_figures_of_its_own_outlier_score_also_after_an_edit(path):
    def planned(label, score):
        scenario = make_scenario("mild", label=label, stream_speed=1, outliers={"dataset": "letters", "score": score})
        return make_stream("tent", scenario=scenario)

    folder = make_run(path, [planned("first", "energy")])
    numbers = {s: folder.result(planned("", s)).scores.numbers(planned("", s).scenario) for s in ("energy", "entropy")}
    assert numbers["energy"]["auroc"] != numbers["entropy"]["auroc"]
    names = ("auroc", "fpr95", "oscr", "h_score", "strict_accuracy", "missed_percent")
    for first, second in (("energy", "entropy"), ("entropy", "energy")):
        sync(folder := make_folder(path, [planned("first", first)], aliases=[planned("second", second)]))
        for runs, ending in ((runs_in(own_uri(folder)), ""), (means(own_uri(folder)), "_mean")):
            found = sorted((run.data.params["scenario"], run.data.params["scenario_outliers_score"]) for run in runs)
            assert found == [("first", first), ("second", second)]
            for run in runs:
                expected = numbers[run.data.params["scenario_outliers_score"]]
                assert [run.data.metrics[name + ending] for name in names] == [expected[name] for name in names]
            assert {"auroc" + ending, "strict_accuracy" + ending} <= {*(SUMMARY if ending else STREAMS).metrics}
