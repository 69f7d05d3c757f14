"""Sweeps, recorded values, colours and paths in the report."""

import csv
import math
import re

import numpy as np
import pyarrow as pa
import pytest

from pipeline.report.charts import charts_of
from pipeline.report.drawing import draw
from pipeline.report.palette import choose_palette
from pipeline.report.short_paths import ShortPaths
from pipeline.report.sweep_panels import scale_for
from pipeline.store.folder import RunFolder
from pipeline.tables.blocks import load_blocks
from tests.pipeline.lab import deyo
from tests.pipeline.plugins.test_plugins import LOSSES, OURS
from tests.pipeline.report.test_charts import charts, values
from tests.pipeline.report.test_page import text_of
from tests.pipeline.synthetic import (
    fail,
    finish,
    make_folder,
    make_grid,
    make_method,
    make_predictions,
    make_run,
    make_scenario,
)

RATES, THRESHOLDS = [0.001, 0.01, 0.1, 1.0], [0.1, 0.2, 0.3, 0.4]
BEST = "Ours (lr=0.1, plpd_threshold=0.2)"


def swept(name="deyo", label="Ours", **settings):
    return make_method(name, f"{label} ({', '.join(f'{k}={v}' for k, v in settings.items())})", **settings)


def peak(lr=0.1, plpd_threshold=0.2, **_):
    return 80 - 4 * round(abs(math.log10(lr) + 1)) - round(10 * abs(plpd_threshold - 0.2))


def scored(stream):
    return peak(**stream.method.settings) + 2 * stream.seed - 3 if stream.method.settings else 70


@pytest.fixture(scope="module")
def sixteen(tmp_path_factory):
    methods = ["source", *(swept(lr=lr, plpd_threshold=threshold) for lr in RATES for threshold in THRESHOLDS)]
    return make_run(tmp_path_factory.mktemp("sweep"), make_grid(methods, ["fog"], [1, 2]), scored)


def test_two_settings_get_lines_and_a_heat_map_and_other_figures_the_best_row(sixteen):
    found = charts(sixteen)
    lines = found["sweeps"].records
    assert values(lines, "value", "mean", setting="lr", line=1) == [(lr, peak(lr)) for lr in RATES]
    assert values(lines, "value", "mean", setting="plpd_threshold", line=1) == [(t, peak(0.1, t)) for t in THRESHOLDS]
    assert (len(lines), lines[0]["std"]) == (32, pytest.approx(math.sqrt(2)))
    assert "lr of Ours at plpd_threshold=0.2" in found["sweeps"].caption
    assert values(found["pairs"].records, "x", "y", "mean") == [(x, y, peak(x, y)) for x in RATES for y in THRESHOLDS]
    for kind in ("accuracy", "quartiles", "calibration"):
        assert (list(found[kind].series), "oracle" in found[kind].caption) == (["source", BEST], True)


def test_the_figures_are_drawn_on_axes_that_fit(sixteen):
    palette, found = choose_palette(load_blocks([sixteen])), charts(sixteen)
    svgs = {kind: draw(found[kind], palette, kind, False)[0] for kind in ("sweeps", "pairs", "accuracy")}
    texts = {kind: re.findall(r"<text [^>]*>(.*?)</text>", svg) for kind, svg in svgs.items()}
    assert {"lr", "0.001", "1", "plpd_threshold", "Ours"} <= set(texts["sweeps"])
    squares = [f"{peak(x, y):.1f}".replace("80.0", "80.0◊") for x in RATES for y in THRESHOLDS]
    assert [text for text in texts["pairs"] if text in squares] == squares
    ticks = texts["accuracy"][texts["accuracy"].index("200") + 1 : texts["accuracy"].index("Accuracy (%)")]
    assert 55 < min(map(float, ticks)) < max(map(float, ticks)) < 95


def test_settings_varied_one_at_a_time_get_no_heat_map_and_named_rows_stay(tmp_path):
    named = make_method("deyo", "no filter", plpd_filter=False)
    methods = ["deyo", named, swept(label="deyo", lr=0.1), swept(label="deyo", layers="all")]
    found = charts(make_run(tmp_path, make_grid(methods, ["fog"], [1]), scored))
    assert values(found["sweeps"].records, "setting", "value") == [
        ("lr", 0.001),
        ("lr", 0.1),
        ("layers", "lower"),
        ("layers", "all"),
    ]
    assert ("pairs" in found, list(found["accuracy"].series)) == (False, ["no filter", "deyo (lr=0.1)"])


def test_a_row_that_lacks_a_part_is_not_taken_for_the_best(tmp_path):
    grid = make_grid([swept(lr=lr) for lr in RATES[:3]], seeds=[1])
    found = charts(make_run(tmp_path, grid, scored, missing=grid[-1:]))
    assert values(found["sweeps"].records, "value") == [(0.001,), (0.01,)]
    assert list(found["accuracy"].series) == ["Ours (lr=0.01)"]


@pytest.mark.parametrize(
    ("tried", "scale"),
    [
        ([1e-4, 3e-4, 1e-3], "log"),
        ([1, 2, 4, 8], "log"),
        ([0.1, 0.4, 0.7, 1.0], "linear"),
        ([0, 0.1, 0.2], "linear"),
        ([0, 1e-4, 1e-2, 1], "even"),
        (["patch", "pixel"], "even"),
    ],
)
def test_the_axis_suits_the_values(tried, scale):
    assert scale_for(tried) == scale


def test_a_method_keeps_its_colour_whatever_its_label_and_its_company(tmp_path, sixteen):
    def colours(name, *methods):
        blocks = load_blocks([make_folder(tmp_path / name, make_grid(methods, ["fog"], [1]))])
        return [look.colour for look in choose_palette(blocks).values()]

    plain = colours("a", "deyo", "cotta", "tent")
    assert colours("b", make_method("deyo", "tent"), "roid", make_method("cotta", "theirs"))[::2] == plain[:2]
    assert {look.colour for look in list(choose_palette(load_blocks([sixteen])).values())[1:]} == {plain[0]}
    assert len(set(colours("c", *(f"method{number}" for number in range(15))))) == 15


def test_each_recorded_value_gets_a_curve_over_the_images_that_have_one(tmp_path):
    grid = make_grid(["tent"], ["fog"], [1, 2], scenarios=[make_scenario("mild", batch_size=100)], samples=300)
    folder = make_folder(tmp_path, grid)
    for stream in grid:
        loss = np.repeat([stream.seed, np.nan, 5.0], 100)
        loss[:50] = np.nan
        recorded = {"Loss": loss, "loss": pa.array([None] * 200 + [True, False] * 50)}
        recorded["diverging"] = np.repeat([1.0, np.inf, np.nan] if stream.seed == 1 else [3.0, 3.0, 3.0], 100)
        finish(folder, stream, predictions=pa.table(make_predictions(stream).to_pydict() | recorded))
    (block,) = load_blocks([folder])
    curves = {c.subject: values(c.records, "images", "mean", "n") for c in charts_of(block) if c.kind == "recorded"}
    assert curves == {"Loss": [(100, 1.5, 2), (300, 5, 2)], "loss": [(300, 0.5, 2)], "diverging": [(100, 2, 2)]}


def test_only_works_as_in_a_table(sixteen, tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.report.page.charts_of", lambda block: charts_of(block)[:1])
    only = [f"--only=method={swept(lr=lr, plpd_threshold=0.1).label}" for lr in RATES[:2]]
    ended = deyo("report", sixteen.path, *only, "--only=seed=1", "--out", tmp_path / "a.html", "--figures", tmp_path)
    assert ended.code == 0, ended.err
    text = text_of((tmp_path / "a.html").read_text(encoding="utf-8"))
    assert ("2 of 2 streams finished" in text, "; seed=1" in text, BEST in text) == (True, True, False)
    rows = csv.DictReader(next(tmp_path.glob("*-sweeps.csv")).read_text().splitlines())
    assert [(row["value"], row["mean"]) for row in rows] == [("0.001", "70.0"), ("0.01", "74.0")]
    assert "Did you mean 'source'" in deyo("report", sixteen.path, "--only", "method=sorce").err


def test_the_page_of_a_real_run_shows_no_absolute_path(lab, monkeypatch):
    monkeypatch.setattr("pipeline.report.page.charts_of", lambda block: [])
    for name, text in {"my code/ours.py": OURS, "my code/losses.py": LOSSES, "my data/scale.txt": "2"}.items():
        lab.write(name, text)
    lab.run(methods=[{"name": "my code/ours.py:Ours", "scale_file": "my data/scale.txt"}], seeds=[1, 2], limit=8)
    fail(folder := RunFolder(lab.out), folder.plan.streams[1], "OSError: '/home/some one/x.pt' or /home/else/y.pt")
    (folder.directory(folder.plan.streams[1]) / "result.json").write_text("{")
    deyo("report", lab.out)
    text = text_of((lab.out / "report.html").read_text(encoding="utf-8"))
    assert not re.findall(rf"{lab.path.parent.name}|/home|/tmp|my code|my data", text)
    for words in ("ours.py:Ours", "scale_file: scale.txt", "from toy.safetensors", "'x.pt' or y.pt", "run/streams/"):
        assert words in text


def test_shortening_leaves_other_slashes_alone(tmp_path):
    short = ShortPaths([make_folder(tmp_path, make_grid(), grid={"dataset": "/data", "subset": "file:///x/keys"})])
    for text in ("tent / cnn / mild", "s3://bucket/data/x", "1/2/3", "n/a", "</a></b>", "R&D/data"):
        assert short.in_text(text) == text
    assert short.in_text("at /data, /data/a.tar, /data2/b and file:///x/keys.") == "at data, data/a.tar, b and keys."
