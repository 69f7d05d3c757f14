"""--against: gains paired by seed, their intervals and their tests."""

import html

import numpy as np
import pytest
from scipy import stats

import pipeline
from pipeline.scoring.statistics import Gain, correct_by_holm, paired
from pipeline.tables.formats import FORMATS
from pipeline.tables.table import render_table
from tests.pipeline.lab import deyo
from tests.pipeline.synthetic import finish, make_grid, make_method, make_run
from tests.pipeline.tables.reading import cells, line_of, notices, records

FIGURES = ("gain", "gain_low", "gain_high", "p", "p_holm")
SCORES = {"source": [20, 20, 20], "tent": [60, 70, 80], "sar": [70, 60, 85], "deyo": [62, 72.5, 82]}


def scoring(stream):
    name = stream.method.name
    return SCORES[name][stream.seed - 2023] + (stream.seed % 3 * len(name) if stream.corruption == "blur" else 0)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return make_run(tmp_path_factory.mktemp("run"), make_grid(SCORES), scoring)


@pytest.mark.parametrize("metric", ["accuracy", "nll"])
def test_intervals_and_p_values_are_scipys_on_the_stored_results(run, metric):
    frame = pipeline.load_results(run.path).pivot(index=["method", "seed"], columns="corruption", values=metric)
    frame["average"] = frame.mean(axis=1)
    found = cells(run, metrics=[metric], against="tent")
    for part, column in frame.items():
        tests = {name: stats.ttest_rel(column[name], column["tent"]) for name in ("source", "sar", "deyo")}
        ordered = sorted(test.pvalue for test in tests.values())
        for name, test in tests.items():
            holm = max(min(1, (3 - i) * p) for i, p in enumerate(ordered) if p <= test.pvalue)
            expected = (column[name] - column["tent"]).mean(), *test.confidence_interval(), test.pvalue, holm
            assert [float(found[name, part][key]) for key in FIGURES] == pytest.approx(expected, rel=1e-9)
        assert {found["tent", part][key] for key in FIGURES} == {""}


def test_holm_steps_down_never_falls_and_skips_what_has_no_test():
    gains = [Gain({}, p=p) for p in (0.01, 0.04, None, 0.03, 0.005, 0.9)]
    correct_by_holm(gains)
    assert [gain.p_holm for gain in gains] == pytest.approx([0.04, 0.09, None, 0.09, 0.025, 0.9])


def test_without_a_true_difference_about_one_test_in_twenty_rejects():
    random, columns = np.random.default_rng(0), 400
    single = family = 0
    for _ in range(columns):
        # Each seed's order moves all rows alike, and by much more than their own noise.
        baseline, *rows = (dict(enumerate(row)) for row in 88 + random.normal(0, 1, 3) + random.normal(0, 0.1, (5, 3)))
        correct_by_holm(gains := [paired(row, baseline) for row in rows])
        assert all((gain.p < 0.05) == (not gain.low <= 0 <= gain.high) for gain in gains)
        single += sum(gain.p < 0.05 for gain in gains) / len(gains)
        family += any(gain.p_holm < 0.05 for gain in gains)
    assert 0.03 < single / columns < 0.07
    assert 0.02 < family / columns < 0.07


def test_the_text_shows_the_gain_beneath_its_row(run):
    text = render_table([run], only=["method=tent,deyo", "corruption=noise"], against="Tent")
    shown = [line_of(text, label) for label in ("deyo", "gain", "95% interval", "p (Holm)")]
    assert shown == ["deyo 3 72.2 ± 10.0*", "gain +2.2", "95% interval [1.4, 2.9]", "p (Holm) 0.006"]
    assert "not the choice of images" in text
    assert "negative" not in notices(run, against="tent")["gain"]
    assert "negative" in notices(run, metrics=["error"], against="tent")["gain"]


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_has_the_test_also_beside_the_paper(tmp_path, format):
    grid = make_grid(["tent", "deyo"], ["fog"], dataset="imagenet-c", models=["resnet50-bn"])
    table = render_table([make_run(tmp_path, grid, scoring, kind="imagenet-c")], format, paper=True, against="tent")
    assert ("0.0058" if format == "csv" else "0.006") in table


def test_the_report_takes_it(run, tmp_path):
    assert deyo("report", run.path, "--against", "tnet").code == 2
    ended = deyo("report", run.path, "--against", "tent", "--out", out := tmp_path / "page.html")
    assert ended.code == 0, ended.err
    page = html.unescape(out.read_text(encoding="utf-8"))
    assert all(words in page for words in ("[1.4, 2.9]", "p (Holm)", "not the choice of images"))


def test_one_seed_gives_a_gain_and_no_test(run):
    cell = cells(run, only=["seed=2023"], against="tent")["deyo", "noise"]
    assert [cell[key] for key in (*FIGURES, "flags")] == ["2.0", "", "", "", "", "one_pair"]
    assert "one_pair" in notices(run, only=["seed=2023"], against="tent")


def test_only_the_seeds_that_both_rows_have_are_paired(tmp_path):
    grid = make_grid(["tent", "deyo"], ["noise"])
    folder = make_run(tmp_path, grid, scoring, missing=grid[:1])
    cell = cells(folder, against="tent")["deyo", "noise"]
    assert [cell[key] for key in ("gain", "n", "pairs", "flags")] == ["2.25", "3", "2", "unpaired_seeds"]
    assert float(cell["p"]) == pytest.approx(stats.ttest_rel([72.5, 82], [70, 80]).pvalue)
    text = render_table([folder], against="tent")
    assert line_of(text, "gain") == "gain +2.2(2)"
    assert "unpaired_seeds" in notices(folder, against="tent")


@pytest.mark.parametrize("gain", [0, 0.1])
def test_a_gain_that_never_varies_has_no_test(tmp_path, gain):
    grid = make_grid(["tent", "deyo"], ["noise"], samples=1000)
    folder = make_run(tmp_path, grid, lambda s: 30.3 * (s.seed - 2022) + gain * (s.method.name == "deyo"))
    cell = cells(folder, against="tent")["deyo", "noise"]
    assert (float(cell["gain"]), cell["p"], cell["flags"]) == (pytest.approx(gain), "", "constant_gain")
    assert notices(folder, against="tent")["constant_gain"].endswith(": deyo.")


def test_a_seed_without_a_figure_leaves_no_gain(tmp_path):
    folder = make_run(tmp_path, grid := make_grid(["tent", "deyo"], ["noise"]))
    finish(folder, grid[0], nan=1)
    assert line_of(render_table([folder], metrics=["nll"], against="tent"), "gain") == "gain n/a"


def test_rows_are_paired_only_under_the_same_conditions(run, tmp_path):
    short = make_run(tmp_path / "short", make_grid(["tent", "deyo"], ["noise"], limit=200), lambda s: scoring(s) + 5)
    alone = make_run(tmp_path / "alone", make_grid(["sar"], ["noise"], precision="bf16"))
    elsewhere = make_run(tmp_path / "elsewhere", make_grid(["deyo"], ["noise"], models=["vit"]))
    options = {"only": ["corruption=noise"], "against": "tent"}
    gains = {(cell["model"], cell["method"]): cell["gain"] for cell in records(run, short, alone, elsewhere, **options)}
    assert gains["cnn", "deyo (limit 200)"] == gains["cnn", "deyo"] != ""
    assert gains["cnn", "sar (bf16)"] == gains["vit", "deyo"] == ""
    found = notices(run, short, alone, elsewhere, **options)
    assert found["unpaired_rows"].endswith(": sar (bf16).")
    assert found["no_baseline"].endswith(" tent.")
    assert "other_conditions" in found


def test_a_label_must_name_one_row(tmp_path):
    methods = [make_method("tent", f"tent (lr={lr})", lr=lr) for lr in (0.1, 0.2)]
    folder = make_run(tmp_path, make_grid([*methods, make_method("deyo", "Ours")], ["fog"], [1]))
    assert "'tent (lr=0.1)', 'tent (lr=0.2)'" in deyo("table", folder.path, "--against", "tent").err
    assert "Did you mean 'Ours'" in deyo("table", folder.path, "--against", "our").err
    assert [deyo("table", folder.path, "--against", label).code for label in ("tent (lr=0.2)", "deyo", "")] == [0, 0, 2]
