"""`--paper`."""

import re

import pytest

from pipeline.data.corruptions import CORRUPTIONS
from pipeline.report.page import write_report
from pipeline.tables.paper import published
from pipeline.tables.table import render_table
from tests.pipeline.synthetic import (
    make_folder,
    make_grid,
    make_method,
    make_model,
    make_run,
    make_scenario,
    make_stream,
)
from tests.pipeline.tables.reading import cells, line_of, notices, records
from tests.shared import ROOT, shared

RESNET = make_model("resnet50-bn", preset="resnet50-bn")


def planned(path, **changes):
    """Table 1's row for DeYO, not yet run."""
    grid = {"methods": ["deyo"], "corruptions": CORRUPTIONS, "models": [RESNET], "samples": 50_000} | changes
    return make_folder(path, make_grid(**grid), kind="imagenet-c")


def test_the_bundled_figures_are_the_papers():
    assert (ROOT / "pipeline/tables/paper-results.csv").read_bytes() == shared("paper-results.csv").read_bytes()


def test_every_published_figure_can_be_reached(tmp_path):
    streams = {}
    for r in published():
        if r["corruption"] != "average":
            model = make_model(r["model"], preset=r["model"])
            stream = make_stream(r["method"], r["corruption"] or "test", 1, model, r["scenario"], dataset=r["dataset"])
            streams.setdefault(r["dataset"], {})[stream.id] = stream
    folders = [
        make_folder(tmp_path / kind, list(own.values()), kind=kind, groups=() if kind == "imagenet-c" else ("a", "b"))
        for kind, own in streams.items()
    ]
    keys = ("dataset", "scenario", "model", "method", "metric")
    shown = {(*map(r.get, keys), r["corruption"]): float(r["paper_mean"]) for r in records(*folders, paper=True)}
    assert shown == {(*map(r.get, keys), r["corruption"] or "test"): float(r["mean"]) for r in published()}


def test_the_difference_and_an_average_over_the_same_corruptions(tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.report.page.charts_of", lambda block: [])
    grid = make_grid(["deyo", "bn"], ["gaussian_noise", "fog"], models=[RESNET])
    folder = make_run(tmp_path, grid, 40, kind="imagenet-c")
    text = render_table([folder], paper=True)
    assert line_of(text, "paper") == "paper 35.6 ± 0.2 60.6 ± 0.0 48.1"
    assert line_of(text, "difference") == "difference +4.4 -20.6 -8.1"
    page = write_report([folder], tmp_path / "report.html").read_text(encoding="utf-8")
    assert re.search(r'title="(seed \d+: -20\.6&#10;){3}">-20\.6', page)
    assert cells(folder, paper=True)["bn", "fog"]["paper_mean"] == ""
    assert float(cells(folder, paper=True, metrics=["error"])["deyo", "fog"]["paper_mean"]) == pytest.approx(39.4)
    assert "unpublished" in notices(folder, paper=True, metrics=["nll"])


def test_the_papers_setup_is_called_so(tmp_path):
    found = notices(planned(tmp_path), paper=True)
    assert "Table 1 " in found["published"]
    assert ("as_in_paper" in found, "not_as_in_paper" in found) == (True, False)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"models": [make_model("resnet50-bn", preset="resnet50-bn", departures=["own weights"])]}, "own weights"),
        ({"models": ["resnet18"]}, "the model is resnet18, not resnet50-bn, so the published rows are context only"),
        ({"methods": [make_method("deyo", departures=["lr=0.1"])]}, "lr=0.1"),
        ({"scenarios": [make_scenario("mild", batch_size=8)]}, "batch_size=8"),
        ({"limit": 640}, "limit 640"),
        ({"subset": 5000}, "subset 5000"),
        ({"precision": "bf16"}, "bf16"),
        ({"severity": 3}, "severity 3, not 5"),
        ({"seeds": [1]}, "seed 1, not 2023, 2024, 2025"),
        ({"samples": 100, "full_size": 50_000}, "partial data"),
        ({"samples": 10_000}, "parts of 10,000 images, not 50,000"),
    ],
)
def test_each_departure_is_named(tmp_path, changes, words):
    folder = planned(tmp_path, **changes)
    found = notices(folder, paper=True)
    assert found["not_as_in_paper"].endswith(f"for deyo: {words}.")
    assert "as_in_paper" not in found
    assert cells(folder, paper=True)["deyo", "average"]["not_as_in_paper"] == words


def test_a_swapped_model_gets_no_figures_where_the_paper_has_two(tmp_path):
    folder = planned(tmp_path, models=["resnet18"], scenarios=["label_shift"])
    assert "resnet50-gn and vit-base-ln" in notices(folder, paper=True)["unpublished_model"]
    assert {cell["paper_mean"] for cell in records(folder, paper=True)} == {""}


def test_a_method_is_known_by_its_name_and_not_by_its_label(tmp_path):
    folder = planned(tmp_path, methods=[make_method("tent", "deyo"), make_method("roid", "tent")])
    found = cells(folder, paper=True)
    assert (found["deyo", "average"]["paper_mean"], found["tent", "average"]["paper_mean"]) == (tent_average(), "")


def tent_average():
    return next(
        r["mean"] for r in published() if (r["table"], r["method"], r["corruption"]) == ("1", "tent", "average")
    )


def test_a_biased_dataset_has_two_decimals_and_our_own_sentry(tmp_path):
    grid = make_grid(["sentry"], ["test"], [1], [make_model("r", preset="resnet18-bn")], ["biased"], severity=None)
    text = render_table([make_run(tmp_path, grid, [50, 50], kind="colored-mnist", groups=("a", "b"))], paper=True)
    assert (line_of(text, "paper"), line_of(text, "difference")) == ("paper 63.23 15.78", "difference -13.23 +34.22")
    assert "our own online version" in text


def test_a_dataset_that_the_paper_lacks(tmp_path):
    assert "image-folder in the mild" in notices(make_folder(tmp_path, make_grid()), paper=True)["unpublished"]


def test_an_oracle_that_the_second_decimal_beats_loses_its_mark(tmp_path):
    figures = {"tent (lr=1)": 50.01, "tent (lr=2)": 40, "deyo": 50.02}
    methods = [make_method(label[:4], label, lr=index) for index, label in enumerate(figures)]
    grid = make_grid(methods, ["test"], [1], scenarios=["biased"], severity=None, samples=20_000)
    folder = make_run(tmp_path, grid, lambda s: [figures[s.method.label]] * 2, kind="waterbirds", groups=("a", "b"))
    assert "◊" in render_table([folder])
    assert "◊" not in render_table([folder], paper=True)
