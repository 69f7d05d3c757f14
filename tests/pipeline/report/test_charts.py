"""The numbers behind the figures, on cases small enough to work out by hand."""

import math

import numpy as np
import pyarrow as pa
import pytest

from pipeline.report.charts import charts_of
from pipeline.report.palette import choose_palette
from pipeline.report.summaries import at_a_glance, gains
from pipeline.tables.blocks import load_blocks
from pipeline.tables.layout import lay_out
from pipeline.tables.table import default_frames
from tests.pipeline.synthetic import (
    finish,
    make_folder,
    make_grid,
    make_method,
    make_predictions,
    make_run,
    make_scenario,
    make_stream,
)

NAN = math.nan


def charts(*folders):
    (block,) = load_blocks(folders)
    return {chart.kind: chart for chart in charts_of(block)}


def charts_from(path, right, groups=(), method="deyo", **columns):
    """One stream over two classes whose predictions are `right` or not, with the given columns."""
    stream = make_stream(method, samples=len(right))
    made = make_predictions(stream, 0, 2, groups).to_pydict()
    folder = make_folder(path, [stream], classes=2, groups=groups)
    finish(folder, stream, predictions=pa.table(made | {"label": [1] * len(right), "prediction": right} | columns))
    return charts(folder)


def values(records, *keys, **where):
    return [tuple(r[key] for key in keys) for r in records if where.items() <= r.items()]


def test_quartiles_overall_and_within_the_worst_group(tmp_path):
    entropy = [0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1]
    found = charts_from(tmp_path, [1, 1, 1, 0, 1, 1, 0, 0], ("a", "b"), entropy=entropy, group=[0, 1, 0, 1, 0, 0, 1, 1])
    records = found["quartiles"].records
    assert values(records, "images", "accuracy", among="All images") == [(2, 0), (2, 100), (2, 50), (2, 100)]
    assert values(records, "group", "accuracy", among="Worst group") == [("b", 0), ("b", 0), ("b", 0), ("b", 100)]


def test_ties_leave_no_quartile_empty_and_broken_logits_rank_last(tmp_path):
    found = charts_from(tmp_path, [-1, 1, 1, 1], entropy=[NAN, 0.0, 0.0, 0.0])
    assert values(found["quartiles"].records, "quartile", "accuracy") == [(1, 100), (2, 100), (3, 100), (4, 0)]


def test_the_four_areas_with_entropy_as_a_fraction_of_its_maximum(tmp_path):
    entropy = math.log(2) * np.array([0.1, 0.49, 0.1, 0.1, 0.51, 0.9])  # The thresholds are 0.5 and 0.2.
    found = charts_from(tmp_path, [1, 1, 1, 0, 1, 0], entropy=entropy, plpd=[0.95, 0.21, 0.19, -0.35, 0.5, 0.0])
    plane = found["plane"]
    assert values(plane.records, "entropy", "plpd", "images", "accuracy", kind="area") == [
        ("high", "low", 1, 0),
        ("high", "high", 1, 100),
        ("low", "low", 2, 50),
        ("low", "high", 2, 100),
    ]
    assert (0.475, 0.25, 1) in values(plane.records, "entropy", "plpd", "images", kind="bin")
    assert "counted as one" not in plane.caption


def test_images_without_a_plpd_are_not_taken_for_a_low_one(tmp_path):
    plane = charts_from(tmp_path, [1, 1, 0], entropy=[0.1, 0.6, 0.6], plpd=[0.5, NAN, NAN])["plane"]
    assert values(plane.records, "entropy", "plpd", "accuracy", kind="area") == [
        ("high", "not measured", 50),
        ("low", "high", 100),
    ]
    assert values(plane.records, "images", kind="bin") == [(1,)]
    assert "counted as one" in plane.caption


def test_calibration(tmp_path):
    roid = make_method("roid", calibrated=False)
    chart = charts_from(tmp_path, [1, 0, 1, 1], method=roid, confidence=[0.55, 0.57, 0.98, 1.0])["calibration"]
    assert values(chart.records, "method", "images", "accuracy") == [("roid §", 2, 50), ("roid §", 2, 100)]
    assert [record["confidence"] for record in chart.records] == pytest.approx([56, 99])
    assert "not calibrated" in chart.caption


def test_every_seed_has_a_curve_and_only_selecting_methods_a_share(tmp_path):
    grid = make_grid(corruptions=["noise"], seeds=[1, 2], scenarios=[make_scenario("mild", batch_size=100)])
    folder = make_run(tmp_path, grid)
    finish(folder, grid[-1], 25, collapse=True)
    found = charts(folder)
    assert len(set(values(found["accuracy"].records, "method", "seed"))) == 4
    assert values(found["accuracy"].records, "images", "percent", "seed", collapsed=True) == [(100, 50, 2), (200, 0, 2)]
    assert set(values(found["selected"].records, "method")) == {("deyo",)}


def test_a_continual_stream_shows_where_its_corruptions_end(tmp_path):
    folder = make_run(tmp_path, [make_stream("tent", ("fog", "snow"), scenario="continual")])
    assert charts(folder)["accuracy"].stages == {"fog": 100, "snow": 200}
    folder = make_run(tmp_path, [make_stream("tent", ("fog", "snow", "fog"), scenario="continual", samples=300)])
    assert charts(folder)["accuracy"].stages == {"fog (visit 1)": 100, "snow": 200, "fog (visit 2)": 300}


@pytest.mark.parametrize("planned", [True, False])
def test_a_row_without_a_corruption_is_marked_or_left_out(tmp_path, planned):
    grid = make_grid(seeds=[1])
    found = charts(make_run(tmp_path, grid if planned else grid[:-1], 30, missing=grid[-1:]))
    assert list(found["quartiles"].series) == ["source", "deyo [1 of 2 streams]"]
    assert values(found["cost"].records, "method", "mean", "passes_per_image", "milliseconds_per_image") == [
        ("source", 30, 1, 1)
    ]
    assert "deyo" in found["cost"].caption


def gain_table(*folders):
    frame = gains(default_frames(load_blocks(folders)[0])[0])
    return frame and lay_out(frame)


def test_the_gain_is_paired_by_seed(tmp_path):
    grid = make_grid(corruptions=["noise"], seeds=[1, 2, 3])
    folder = make_run(tmp_path, grid, lambda s: 20 * s.seed + 5 * (s.method.name == "deyo"), missing=grid[:1])
    ((cell,),) = (line.cells for line in gain_table(folder).lines)
    assert (cell.figure, cell.spread, cell.signs) == ("+5.0", "0.0", "(2)")


def test_the_gain_of_a_sweeps_best_row_is_explained_as_an_oracle(tmp_path):
    methods = ["source", *(make_method("tent", f"tent (lr={lr})", lr=lr) for lr in (1, 2))]
    folder = make_run(tmp_path, make_grid(methods, ["fog"], [1]), lambda s: 50 + 10 * s.method.settings.get("lr", 0))
    table = gain_table(folder)
    assert [line.cells[0].signs for line in table.lines] == ["", "◊"]
    assert [notice.code for notice in table.notices] == ["sweep_oracle"]


def test_no_gain_is_claimed_over_a_source_that_saw_other_images(tmp_path):
    folders = [make_run(tmp_path / "a", make_grid()), make_run(tmp_path / "b", make_grid(["memo"], limit=200))]
    table = gain_table(*folders)
    assert [line.label for line in table.lines] == ["deyo"]
    assert "memo (limit 200)" in table.notes[0]
    assert gain_table(folders[1]) is None


def test_the_baseline_is_known_by_what_it_declares_and_not_by_its_name(tmp_path):
    copy = make_method("source").model_copy(update={"name": "mine.py:Frozen", "label": "frozen"})
    table = gain_table(make_run(tmp_path, make_grid(["bn", copy], ["fog"], [1])))
    assert (table.title, [line.label for line in table.lines]) == ("Gain over frozen (points, paired by seed)", ["bn"])


def test_the_papers_methods_keep_their_colours_in_any_order(tmp_path):
    folder = make_folder(tmp_path, make_grid(["deyo", "bn", "tent", "source"], ["fog"], [1]))
    colours = [look.colour for look in choose_palette(load_blocks([folder])).values()]
    assert colours == ["#d1342f", "#e69f00", "#0072b2", "#8b929c"]


def test_the_summary_flags_uncalibrated_outputs(tmp_path):
    frame = at_a_glance(load_blocks([make_run(tmp_path, make_grid([make_method("roid", calibrated=False)]))])[0])
    signs = {mean.column.metric.name: mean.signs for mean in frame.means}
    assert (signs["ece"], signs["nll"], signs["seconds"]) == ("§", "§", "")
    assert frame.notices[0].code == "uncalibrated"


def test_no_two_rows_of_a_large_sweep_look_alike(tmp_path):
    methods = ["source", "deyo", *(make_method("tent", f"lr {lr}", lr=lr) for lr in range(40))]
    palette = choose_palette(load_blocks([make_folder(tmp_path, make_grid(methods, ["fog"], [1]))]))
    assert len({(look.colour, look.dashes) for look in palette.values()}) == 42
