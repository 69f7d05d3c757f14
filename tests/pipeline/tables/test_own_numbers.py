"""The means of what a method records, and metrics from a user's file. Neither needs a rerun or the dataset."""

import csv
import io
import shutil
import textwrap

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import pipeline
from deyo.checks import RESERVED_RECORDS
from pipeline.scoring.predictions import OWN_COLUMNS
from pipeline.store.folder import RunFolder
from pipeline.tables.table import render_table
from pipeline.tracking.records import stream_record, summary_records
from tests.pipeline.lab import deyo
from tests.pipeline.store.test_format_1 import FROZEN
from tests.pipeline.synthetic import finish, make_folder, make_grid, make_predictions, make_run, make_stream
from tests.pipeline.tables.reading import line_of, means, records


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return make_run(tmp_path_factory.mktemp("run"), make_grid(seeds=[1, 2]), lambda s: 20 * s.seed + len(s.method.name))


@pytest.fixture
def old(tmp_path):
    """A run of 8509569, without its dataset."""
    return RunFolder(shutil.copytree(FROZEN / "run", tmp_path / "run"))


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda code, name="mine.py": (tmp_path / name).write_text(textwrap.dedent(code))


def stored(folder):
    return {file.parent.name: pd.read_parquet(file) for file in folder.path.glob("streams/*/predictions.parquet")}


def test_a_method_can_record_under_every_name_that_counts_as_recorded():
    assert OWN_COLUMNS == RESERVED_RECORDS


def test_a_mean_is_over_the_images_that_have_a_value(tmp_path):
    folder = make_folder(tmp_path, [stream := make_stream("tent", samples=4)])
    columns = {
        "gap": [1e-5, np.nan, None, 3e-5],
        "kept": [True, False, False, False],
        "count": [2**60] * 4,
        "never": [np.nan] * 4,
        "burst": [1.0, np.inf, 1.0, 1.0],
    }
    predictions = make_predictions(stream)
    for name, values in columns.items():
        predictions = predictions.append_column(name, pa.array(values))
    finish(folder, stream, predictions=predictions)
    row = pipeline.load_results(tmp_path).iloc[0]
    found = [row[f"mean_{name}"] for name in columns]
    assert found == pytest.approx([2e-5, 0.25, 2**60, np.nan, np.nan], nan_ok=True)
    assert line_of(render_table([folder], metrics=["mean_gap"]), "tent") == "tent 1 0.0000200"


def test_a_recorded_value_is_a_metric_of_the_rows_that_have_it(run):
    frame = pipeline.load_results(run.path).set_index("stream_id")
    expected = {name: rows.plpd.astype(float).mean() for name, rows in stored(run).items() if "plpd" in rows}
    assert frame.mean_plpd.dropna().to_dict() == pytest.approx(expected)
    shown = means(run, metrics=["mean_plpd"])
    assert shown["deyo", "average"] == pytest.approx(np.mean(list(expected.values())), abs=1e-6)
    assert shown["source", "average"] is None


def test_an_earlier_run_gains_the_means_everywhere(old):
    expected = {name: rows.selected.mean() for name, rows in stored(old).items() if "selected" in rows}
    assert expected
    frame = pipeline.load_results(old.path).set_index("stream_id")
    assert frame.mean_selected.dropna().to_dict() == pytest.approx(expected)
    shown = {cell["method"]: float(cell["mean"]) for cell in records(old, metrics=["mean_selected"]) if cell["mean"]}
    assert shown == pytest.approx(frame.groupby("method").mean_selected.mean().dropna().to_dict())

    results = {stream.id: result for stream in old.plan.streams if (result := old.result(stream))}
    points = {s.id: stream_record(s, results[s.id]).points for s in old.plan.streams if s.id in results}
    logged = {name: value for name, own in points.items() for key, value, _ in own if key == "mean_selected"}
    assert logged == pytest.approx(expected)
    summaries = summary_records(old.plan.streams, results)
    averaged = {
        r.params["method"]: value for r in summaries for key, value, _ in r.points if key == "mean_selected_mean"
    }
    assert averaged == pytest.approx(shown)


def test_resuming_a_finished_earlier_run_adds_the_columns_to_its_file(old):
    old.save_plan(old.plan.model_copy(update={"streams": [s for s in old.plan.streams if old.has_result(s)]}))
    assert "mean_selected" not in pd.read_parquet(old.path / "results.parquet")
    ended = deyo("resume", old.path, "--in-process", "--tracking-uri", "none")
    assert "0 of 3 streams to run" in ended.err
    frame = pd.read_parquet(old.path / "results.parquet")
    assert frame[["mean_selected", "mean_entropy", "information"]].notna().any().all()


def test_a_users_function_scores_each_stream(run, write):
    write("SCALE = 100", "scale_of_mine.py")
    write("""
        from scale_of_mine import SCALE

        def hits(rows):
            print("scoring")
            return SCALE * (rows.prediction == rows.label).mean()
    """)
    ended = deyo("table", run.path, "--metric", "mine.py:hits", "--format", "csv")
    found = list(csv.DictReader(io.StringIO(ended.out)))
    for key in ("mean", "std"):
        assert [float(cell[key]) for cell in found] == pytest.approx([float(cell[key]) for cell in records(run)])
    assert {(cell["metric"], cell["best"]) for cell in found} == {("mine.py:hits", "False")}
    assert ended.err.count("scoring") == len(run.plan.streams)


def test_a_users_function_says_how_it_is_shown(run, write):
    write("""
        def misses(rows):
            return (rows.prediction != rows.label).mean()

        def undefined(rows):
            return float("nan")

        misses.title, misses.higher_is_better, misses.decimals = "Misses", False, 2
    """)
    text = render_table([run], metrics=["mine.py:misses"], only=["seed=1", "corruption=blur"])
    assert text.splitlines()[0].endswith(": Misses")
    assert (line_of(text, "source"), line_of(text, "deyo")) == ("source 1 0.74*", "deyo 1 0.76")
    assert line_of(render_table([run], metrics=["mine.py:undefined"]), "deyo") == "deyo 2 n/a n/a n/a"


def test_a_users_function_scores_an_earlier_run(old, write):
    write("def loss(rows): return rows.nll.mean()")
    assert means(old, metrics=["mine.py:loss"]) == pytest.approx(means(old, metrics=["nll"]), abs=1e-5)


@pytest.mark.parametrize(
    ("code", "metric", "words"),
    [
        ("", "mine.py", ["file.py:function"]),
        ("", "other.py:f", ["other.py does not exist"]),
        ("def hits(rows): return 1", "mine.py:hit", ["Did you mean 'hits'"]),
        ("def f(:", "mine.py:f", ["SyntaxError", "line 1"]),
        ("raise SystemExit(0)", "mine.py:f", ["SystemExit"]),
        ("def f(rows): return rows['plpd'].mean()", "mine.py:f", ["on source / cnn", "line 1, in f", "KeyError"]),
        ("def f(rows): return rows.nll.to_numpy()", "mine.py:f", ["returned ndarray"]),
        ("def f(rows): return '1'", "mine.py:f", ["returned str"]),
        ("def f(rows): rows.nll.mean()", "mine.py:f", ["returned NoneType"]),
        ("def f(rows): return 1\nf.decimals = 0.1", "mine.py:f", ["decimals should be from 0"]),
        ("def f(rows): return 1\nf.higher_is_better = 'no'", "mine.py:f", ["should be True or False"]),
        ("", "mean_gap", ["no finished stream recorded 'gap'", "mean_plpd"]),
        ("", "plpd", ["Did you mean 'mean_plpd'"]),
    ],
)
def test_a_metric_that_cannot_be_computed_is_refused_with_the_cause(run, write, code, metric, words):
    write(code)
    ended = deyo("table", run.path, "--metric", metric)
    assert (ended.code, ended.out) == (2, "")
    assert all(word in ended.err for word in words), ended.err
