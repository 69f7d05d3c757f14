"""The figures in a table's cells, and the marks beside them."""

import re

import pyarrow as pa
import pytest

from pipeline.data.corruptions import CORRUPTIONS
from pipeline.errors import InputError
from pipeline.tables.formats import FORMATS
from pipeline.tables.table import render_table
from tests.pipeline.synthetic import (
    finish,
    make_folder,
    make_grid,
    make_method,
    make_predictions,
    make_run,
    make_stream,
)
from tests.pipeline.tables.reading import cells, line_of, means, notices, records

GROUPS = ("a", "b", "c", "d")


def test_a_collapsed_seed_is_counted_and_flagged(tmp_path):
    streams = make_grid(["sar"], ["noise"], range(5), samples=10_000)
    folder = make_folder(tmp_path, streams)
    for stream, accuracy in zip(streams, (62.4, 0.21, 33.2, 33.6, 63.5), strict=True):
        finish(folder, stream, accuracy, nan=9000 * (accuracy < 1))
    text = render_table([folder])
    assert float(records(folder)[0]["std"]) == pytest.approx(26.04995)  # The root of 2714.4 / 4, just under 26.05.
    assert line_of(text, "sar") == "sar 5 38.6 ± 26.0†"
    assert re.fullmatch(r"† .*: sar on noise \(seed 1\)\.", collapsed := notices(folder)["collapsed"])
    assert collapsed in text


def test_the_average_is_taken_within_each_seed_first(tmp_path):
    scores = {("noise", 1): 10, ("blur", 1): 30, ("noise", 2): 30, ("blur", 2): 10}
    folder = make_run(
        tmp_path, make_grid(["tent"], seeds=[1, 2]), lambda stream: scores[stream.corruption, stream.seed]
    )
    assert line_of(render_table([folder]), "tent") == "tent 2 20.0 ± 14.1 20.0 ± 14.1 20.0 ± 0.0"


def test_one_seed_has_no_deviation(tmp_path):
    assert line_of(render_table([make_run(tmp_path, [make_stream()], 42)]), "deyo") == "deyo 1 42.0"


def test_the_average_leaves_out_a_seed_that_lacks_a_corruption_and_says_so(tmp_path):
    grid = make_grid(["tent"], seeds=[1, 2, 3])
    folder = make_run(tmp_path, grid, lambda stream: 10 * stream.seed, failed=[grid[2]])
    text = render_table([folder])
    assert line_of(text, "tent") == "tent 2–3/3 15.0 ± 7.1!(2) 20.0 ± 10.0 15.0 ± 7.1!(2)"
    assert "tent on noise (seed 3)" in notices(folder)["failed"]
    assert cells(folder)["tent", "average"]["flags"] == "failed; incomplete"


@pytest.mark.parametrize("planned", [True, False])
def test_a_row_without_a_corruption_has_no_average(tmp_path, planned):
    grid = make_grid(seeds=[1])
    folder = make_run(tmp_path, grid if planned else grid[:-1], missing=grid[-1:])
    text = render_table([folder])
    assert line_of(text, "deyo") == "deyo 0–1/1 50.0* – –"
    assert ("3 of 4 streams" if planned else "not every row") in notices(folder)["incomplete"]


@pytest.mark.parametrize("format", FORMATS)
def test_a_run_with_nothing_finished_shows_what_is_to_come(tmp_path, format):
    table = render_table([make_folder(tmp_path, make_grid())], format, paper=True)
    assert "deyo" in table
    assert "incomplete" in table.lower()


@pytest.mark.parametrize(
    ("metric", "best"), [("accuracy", ["tent", "deyo"]), ("error", ["tent", "deyo"]), ("seconds", ["source"])]
)
def test_the_best_follows_the_metric_and_ties_share_it(tmp_path, metric, best):
    folder = make_run(
        tmp_path, make_grid(["source", "tent", "deyo"], ["fog"]), lambda s: 20 + 30 * bool(s.method.settings)
    )
    assert [cell["method"] for cell in records(folder, metrics=[metric]) if cell["best"] == "True"] == best


def test_a_shorter_stream_does_not_compete_for_the_best(tmp_path):
    scores = {"source": 20, "deyo": 40, "memo": 90}
    streams = [make_stream("source"), make_stream("deyo"), make_stream("memo", limit=200)]
    folder = make_run(tmp_path / "full", streams[:2], lambda stream: scores[stream.method.name])
    short = make_run(tmp_path / "short", streams[2:], 90)
    assert [cell["method"] for cell in records(folder, short) if cell["best"] == "True"] == ["deyo"]


def test_corruptions_stand_in_the_papers_order_under_their_families(tmp_path):
    folder = make_run(tmp_path, make_grid(["tent"], sorted(CORRUPTIONS), [1]))
    assert [cell["corruption"] for cell in records(folder)] == [*CORRUPTIONS, "average"]
    assert render_table([folder]).splitlines()[1].replace("─", "").split() == ["Noise", "Blur", "Weather", "Digital"]


def test_domains_keep_their_names_and_order(tmp_path):
    text = render_table([make_run(tmp_path, make_grid(["tent"], ["noise", "contrast", "brightness"], [1]))])
    assert text.splitlines()[1].split() == ["Method", "n", "noise", "contrast", "brightness", "Avg."]


def test_each_group_metric_has_its_own_name(tmp_path):
    stream = make_stream(corruption="test", samples=20)
    predictions = make_predictions(stream, 100, 2, GROUPS).drop_columns(["group", "label", "prediction"])
    columns = {"group": [0] * 8 + [1] * 4 + [2] * 4 + [3] * 4, "label": [1] * 20}
    columns["prediction"] = [1] * 8 + [1, 1, 0, 0] + [1, 0, 0, 0] + [1, 1, 1, 0]
    for name, values in columns.items():
        predictions = predictions.append_column(name, pa.array(values))
    folder = make_folder(tmp_path, [stream], classes=2, groups=GROUPS)
    finish(folder, stream, predictions=predictions)

    text = render_table([folder])
    assert (line_of(text, "Method"), line_of(text, "deyo")) == ("Method n Group mean Worst group", "deyo 1 62.5 25.0")
    assert line_of(render_table([folder], metrics=["accuracy"]), "deyo") == "deyo 1 70.0"
    assert line_of(render_table([folder], metrics=["groups"]), "deyo") == "deyo 1 100.0 50.0 25.0 75.0"
    assert line_of(render_table([folder], metrics=["group_accuracy_b"]), "deyo") == "deyo 1 50.0"


def test_an_empty_group_is_noted(tmp_path):
    stream = make_stream()
    folder = make_folder(tmp_path, [stream], groups=GROUPS)
    finish(folder, stream, predictions=make_predictions(stream, [20, 40], groups=GROUPS[:2]))
    text = render_table([folder])
    assert line_of(text, "deyo") == "deyo 1 30.0° 20.0°"
    assert notices(folder)["empty_groups"].endswith(": c; d.")


@pytest.mark.parametrize(("scenario", "order"), [("continual", ["fog", "snow"]), ("mixed", ["snow", "fog"])])
def test_a_stream_over_several_corruptions_shows_each(tmp_path, scenario, order):
    folder = make_run(tmp_path, [make_stream("tent", ("fog", "snow"), scenario=scenario)], lambda _: [20, 60])
    assert [cell["corruption"] for cell in records(folder)] == [*order, "average"]
    assert means(folder) == {("tent", "fog"): 20, ("tent", "snow"): 60, ("tent", "average"): 40}
    assert means(folder, metrics=["error"])["tent", "fog"] == 80
    assert list(means(folder, metrics=["ece"])) == [("tent", "all")]


def test_a_limit_that_ends_before_a_corruption_leaves_no_average(tmp_path):
    stream = make_stream("tent", ("fog", "snow"), scenario="continual", limit=100)
    folder = make_folder(tmp_path, [stream])
    finish(folder, stream, predictions=make_predictions(stream, [20, 60]).slice(0, 100))
    assert line_of(render_table([folder]), "tent") == "tent 1 20.0 n/a n/a 20.0"


def test_a_seed_without_a_figure_is_not_dropped_from_the_mean(tmp_path):
    grid = make_grid(["tent"], ["noise"])
    folder = make_run(tmp_path, grid)
    finish(folder, grid[0], nan=10)
    assert line_of(render_table([folder], metrics=["nll"]), "tent") == "tent 3 n/a†"
    assert list(notices(folder, metrics=["nll"])) == ["collapsed", "undefined"]


@pytest.mark.parametrize("format", FORMATS)
def test_what_is_not_the_full_benchmark_is_marked_in_every_format(tmp_path, format):
    folder = make_run(tmp_path, make_grid(seeds=[1], limit=200, subset=5000, precision="bf16", full_size=50_000))
    table = render_table([folder], format)
    assert all(caveat in table for caveat in ("limit 200", "subset 5000", "bf16", "partial data"))
    assert format == "csv" or "200 of the benchmark" in table


def test_marks_appear_beside_the_metrics_they_concern(tmp_path):
    streams = [make_stream(make_method("deyo", plpd_threshold=1.0)), make_stream(make_method("roid", calibrated=False))]
    folder = make_folder(tmp_path, [*streams, source := make_stream("source")])
    finish(folder, streams[0])
    finish(folder, streams[1], usage={"shared_device": True})
    finish(folder, source, derived=True)
    flags = {
        name: [cell["flags"] for cell in records(folder, metrics=[name])]
        for name in ("accuracy", "nll", "ece", "seconds")
    }
    assert flags == {
        "accuracy": ["never_selected", "", ""],
        "nll": ["never_selected", "uncalibrated", ""],
        "ece": ["never_selected", "uncalibrated", ""],
        "seconds": ["never_selected", "shared_device", "derived"],
    }
    assert records(folder, metrics=["peak_memory_mb"])[1]["flags"] == "upper_bound"


def test_costs_are_metrics_too_and_a_derived_stream_is_not_free(tmp_path):
    source, deyo = make_stream("source"), make_stream("deyo")
    folder = make_folder(tmp_path, [source, deyo])
    finish(folder, source, derived=True)
    selected = finish(folder, deyo).scores.selected
    costs = ("seconds", "passes_per_image", "peak_memory_mb", "selected_percent")
    assert [list(means(folder, metrics=[name]).values()) for name in costs] == [
        [0.2, 0.6],
        [1, 2],
        [300, 300],
        [None, selected / 2],
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": ["acuracy"]}, "Did you mean 'accuracy'"),
        ({"metrics": ["worst_group_accuracy"]}, "needs a dataset with groups"),
        ({"format": "tex"}, "Did you mean '(la)?text?'"),
    ],
)
def test_bad_options_are_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        render_table([make_folder(tmp_path, make_grid())], **options)
