"""The report of streams with outliers or a time limit."""

import csv

import numpy as np
import pytest

from pipeline.report import page
from pipeline.report.charts import charts_of
from pipeline.tables.blocks import load_blocks
from tests.pipeline.synthetic import finish, make_folder, make_run, make_scenario, make_stream, predictions_from_logits
from tests.pipeline.tables.reading import records
from tests.pipeline.tables.test_speeds import swept


def open_set(name="mild", score="energy", **fields):
    return make_scenario(name, outliers={"dataset": "letters", "score": score, "share": 0.2}, **fields)


def charts(folder):
    (block,) = load_blocks([folder])
    return {chart.kind: chart for chart in charts_of(block)}


@pytest.mark.parametrize(("score", "sign"), [("energy", 1), ("entropy", -1)])
def test_the_histograms_hold_every_image_at_its_score(tmp_path, score, sign):
    folder = make_run(tmp_path, [stream := make_stream("tent", scenario=open_set(score=score))])
    rows, chart = folder.predictions(stream).to_pandas(), charts(folder)["scores"]
    for among, own in (("Known images", rows[~rows.outlier]), ("Outliers", rows[rows.outlier])):
        bins = [record for record in chart.records if (record["among"], record["score"]) == (among, score)]
        inner = [record["to"] for record in bins[:-1]]
        expected = np.bincount(np.searchsorted(inner, sign * own[score], side="right"), minlength=len(bins))
        assert [record["images"] for record in bins] == expected.tolist()
        assert sum(record["percent"] for record in bins) == pytest.approx(100)


def test_a_constant_energy_is_marked(tmp_path):
    folder = make_folder(tmp_path, [stream := make_stream("lame", scenario=open_set())])
    finish(folder, stream, log_probabilities=True)
    assert list(charts(folder)["scores"].series) == ["lame ∅"]


def test_the_other_figures_count_known_images_and_the_plane_served_ones(tmp_path):
    scenario = open_set("continual", stream_speed=1, batch_size=10)
    folder = make_run(tmp_path, [stream := make_stream("deyo", ("fog", "snow"), scenario=scenario)], groups=("a", "b"))
    known, drawn = folder.predictions(stream).to_pandas().query("not outlier"), charts(folder)
    areas = [record for record in drawn["plane"].records if record["kind"] == "area"]
    quartiles = [record for record in drawn["quartiles"].records if record["group"] is None]
    for found, rows in ((drawn["calibration"].records, known), (quartiles, known), (areas, known[~known.missed])):
        assert sum(record["images"] for record in found) == len(rows)
        right = sum(record["images"] * record["accuracy"] / 100 for record in found)
        assert right == pytest.approx((rows.prediction == rows.label).sum())
    assert drawn["accuracy"].stages == {"fog": 125, "snow": 250}


def test_a_stream_of_outliers_alone_has_only_their_scores(tmp_path):
    scenario = make_scenario("continual", outliers={"dataset": "letters", "share": 0.9})
    stream = make_stream("deyo", ("fog", "snow"), scenario=scenario, limit=5)
    folder = make_folder(tmp_path, [stream], groups=("a", "b"))
    finish(folder, stream, predictions=predictions_from_logits(stream, groups="ab")[1:])  # The first is known.
    assert {record["mean"] for record in records(folder)} == {""}
    drawn = charts(folder)
    assert {record["among"] for record in drawn["scores"].records} == {"Outliers"}
    assert not drawn.keys() & {"quartiles", "calibration", "plane"}


def test_the_page_draws_the_scores_and_a_curve_with_gaps(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "charts_of", lambda b: [c for c in charts_of(b) if c.kind in ("scores", "accuracy")])
    scenario = make_scenario("mild", batch_size=8, outliers={"dataset": "letters", "share": 0.9, "mix": "shuffled"})
    folder = make_run(tmp_path, [make_stream("tent", seed=seed, scenario=scenario, samples=20) for seed in (1, 2)])
    assert None in [record["percent"] for record in charts(folder)["accuracy"].records]
    text = page.write_report([folder]).read_text(encoding="utf-8")
    assert all(words in text for words in ("Known images</text>", "Energy</text>", "H-score", "Outliers letters"))


def test_a_sweep_of_speeds_is_drawn_with_the_tables_figures(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "charts_of", lambda block: [])
    folder = swept(tmp_path / "run")
    text = page.write_report([folder], tmp_path / "figures", against="source").read_text(encoding="utf-8")
    assert all(words in text for words in ("no limit</text>", "no limit</th>", "Stream speed</text>"))
    (file,) = (tmp_path / "figures").glob("*-speeds.csv")
    drawn = [(r["method"], r["stream_speed"], r["mean"]) for r in csv.DictReader(file.read_text().splitlines())]
    assert sorted(drawn) == sorted((r["method"], r["scenario_stream_speed"], r["mean"]) for r in records(folder))
