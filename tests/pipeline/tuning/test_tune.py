"""`deyo tune`, and the run of the grid that it writes."""

import csv
import html

import pytest

import pipeline
from pipeline.grid.load import read_grid
from tests.pipeline.data import builders
from tests.pipeline.lab import deyo

# `scale` makes it surer without changing an answer. `bias` makes it answer class 0.
DIAL = """
import deyo, torch

class Dial(deyo.Method):
    class Settings(deyo.Settings):
        bias: float = 0.0
        scale: float = 1.0

    def step(self, images):
        if self.settings.bias == 13:
            raise RuntimeError("unlucky")
        logits = self.model(images).detach()
        logits = (logits - logits.mean(0)) / logits.std(0)
        return self.settings.scale * logits + torch.tensor([self.settings.bias, 0, 0]) * 1e3
"""
TENT = {"name": "tent", "lr": {"sweep": [0.001, 0.3, 3.0]}}


def dial(lab, **settings):
    return {"name": f"{lab.write('dial.py', DIAL)}:Dial", **settings}


def tune(lab, *flags, code=0, **changes):
    grid = lab.grid(**{"domains": ["day", "night"], "limit": 24} | changes)
    ended = deyo("tune", grid, "--out", lab.path / "tuning", "--in-process", *flags)
    assert ended.code == code, ended.err
    return ended


def tuned(lab):
    return read_grid(lab.path / "tuning/tuned.yaml")


def run_tuned(lab, *flags):
    ended = deyo("run", lab.path / "tuning/tuned.yaml", "--out", lab.out, "--in-process", *flags)
    assert ended.code == 0, ended.err
    return ended


def records(lab):
    return list(csv.DictReader(deyo("table", lab.out, "--format", "csv").out.splitlines()))


def test_the_best_value_on_one_part_runs_on_the_others_and_every_table_says_so(lab, monkeypatch):
    ended = tune(lab, "--on", "DAY", methods=["source", TENT], seeds=[1, 2])
    tried = pipeline.load_results(lab.path / "tuning")
    assert (len(tried), set(tried.corruption), set(tried.method_name)) == (6, {"day"}, {"tent"})
    means = tried.groupby("method_lr").accuracy.mean().sort_values(ascending=False, kind="stable")
    assert means.nunique() > 1
    assert [line.split()[1:3] for line in ended.out.splitlines()[1:]] == [
        [f"lr={lr}", f"{mean:.2f}"] for lr, mean in means.items()
    ]
    again = tune(lab, "--on", "day", methods=["source", TENT], seeds=[1, 2])
    assert (again.out, "0 of 6 streams to run" in again.err) == (ended.out, True)

    run_tuned(lab)
    results = lab.results()
    assert (set(results.corruption), list(results.method.unique())) == ({"night"}, ["source", "tent"])
    assert set(results.method_lr.dropna()) == {means.index[0]}
    note = f"lr={means.index[0]} chosen among 3 by accuracy on day."
    for format in ("text", "markdown", "latex", "csv"):
        table = deyo("table", lab.out, "--format", format).out
        assert (note in table, "oracle" in table) == (True, False)
    monkeypatch.setattr("pipeline.report.page.charts_of", lambda *_: [])
    deyo("report", lab.out)
    assert note in html.unescape((lab.out / "report.html").read_text(encoding="utf-8"))
    by_hand = lab.ids(methods=["source", TENT | {"lr": means.index[0]}], domains=["night"], seeds=[1, 2], limit=24)
    assert list(results.stream_id) == by_hand

    changed = run_tuned(lab, "--set", "methods.tent.lr=0.02", "--set", "domains=[day, night]", "--set", "seeds=1")
    assert "Changed afterwards to lr=0.02." in changed.out
    assert [r["corruption"] for r in records(lab) if "oracle" in r["flags"]] == ["day", "average"]


@pytest.mark.parametrize(("by", "bias"), [("entropy", 1), ("information", 0)])
def test_entropy_prefers_a_collapse_and_information_does_not_and_both_keep_every_part(lab, by, bias):
    method = dial(lab, scale=5, bias={"sweep": [1e36, 0, 1]})  # The first gives infinite logits.
    ended = tune(lab, "--on", "day", "--by", by, methods=[method])
    assert ended.out.splitlines()[-1].split()[1:] == ["bias=1e+36", "n/a", "collapsed"]
    assert (tuned(lab)["methods"][0]["bias"], tuned(lab)["corruptions"]) == (bias, ["day", "night"])
    assert ("bias=0.0 is the lowest value tried" in ended.err, "Warning" in ended.err) == (bias == 0, bias == 0)
    table = run_tuned(lab).out
    assert (f"{by} on day, without labels." in table, "oracle" in table) == (True, False)
    assert ("That is the lowest bias tried." in table) == (bias == 0)


@pytest.mark.parametrize("on", [["--on", "all"], ["--on", "night, day"]])
def test_choosing_by_the_test_labels_is_marked_as_an_oracle(lab, on):
    ended = tune(lab, *on, methods=["bn", dial(lab, scale={"sweep": [1, 2]})])
    assert "oracle" in ended.err
    assert [line.split()[-1] for line in ended.out.splitlines()[1:]] == ["chosen", "tied"]
    assert "◊ An oracle" in run_tuned(lab).out
    assert {(r["method"], "oracle" in r["flags"]) for r in records(lab)} == {("bn", False), ("Dial", True)}
    assert r"\diamond" in deyo("table", lab.out, "--format", "latex").out


def test_each_model_and_scenario_gets_its_own_value_even_where_a_label_is_anothers_name(lab):
    scenarios = [{"name": "mild", "label": "mild", "batch_size": 8}, {"name": "mild", "label": "big", "batch_size": 12}]
    models = [lab.model, lab.model | {"label": "twin"}]
    methods = [
        dial(lab),
        dial(lab, scale={"sweep": [1, 2]}, only={"scenario": "big"}),
        dial(lab, scale={"sweep": [0.5, 0.1]}),
        dial(lab, bias={"sweep": [0]}, scale=3, only={"scenario": "big", "model": "twin"}),
    ]
    tune(lab, "--on", "day", "--by", "entropy", methods=methods, scenarios=scenarios, models=models, domains=["night"])
    run_tuned(lab)
    found = {(r["model"], r["scenario"]): r["chosen"].partition(" by")[0] for r in records(lab) if r["chosen"]}
    assert found == {
        ("toy", "mild"): "scale=0.5 chosen among 2",
        ("twin", "mild"): "scale=0.5 chosen among 2",
        ("toy", "big"): "scale=2.0 chosen among 4",
        ("twin", "big"): "bias=0.0, scale=3.0 chosen among 5",
    }
    assert {r["method"] for r in records(lab)} == {"Dial", "Dial (tuned)"}


def test_a_stream_over_several_parts_keeps_their_order_and_a_transfer_is_named(lab):
    continual = [{"name": "continual", "batch_size": 8}]
    method = dial(lab, scale={"sweep": [1, 2]}, only={"domain": "all"})
    tune(lab, "--on", "day", methods=[method], scenarios=continual, domains=["night", "day", "night"])
    assert (tuned(lab)["corruptions"], tuned(lab)["methods"][0]["only"]) == (["night", "night"], {"domain": "all"})
    assert "on day in the scenario continual." in run_tuned(lab, "--set", "scenarios.0.label=other").out


def test_nothing_is_chosen_from_part_of_a_sweep(lab):
    methods = [dial(lab, bias={"sweep": [0, 13]})]
    assert "Nothing is chosen yet: 1 stream" in tune(lab, "--on", "day", methods=methods, code=1).err
    methods = [dial(lab, bias={"sweep": [0, 1]})]
    ended = tune(lab, "--on", "day", "--only", "method=Dial (bias=0)", methods=methods, seeds=[1, 2])
    assert "Nothing is chosen yet: 2 streams" in ended.err
    assert not (lab.path / "tuning/tuned.yaml").exists()
    assert "n = 1" in tune(lab, "--on", "day", "--only", "seed=1", methods=methods, seeds=[1, 2]).out
    assert tuned(lab)["seeds"] == [1, 2]


@pytest.mark.parametrize(
    ("flags", "methods", "words"),
    [
        (["--on", "day"], ["tent"], "no method has a sweep"),
        (["--on", "nihgt"], [TENT], "Did you mean 'night'?"),
        (["--on", "train"], [TENT], "training split"),
        (["--on", ","], [TENT], "--on names no part"),
        (["--on", "day", "--by", "luck"], [TENT], "information"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(lab, flags, methods, words):
    assert words in tune(lab, *flags, methods=methods, code=2).err
    assert not (lab.path / "tuning").exists()


def test_a_dry_run_counts_the_sweeps_alone(lab):
    assert "grid-tuning: 3 streams" in tune(lab, "--on", "day", "--dry-run", methods=["source", TENT]).out


@pytest.mark.slow
def test_an_estimate_counts_them_too_and_writes_nothing(lab):
    assert "3 streams" in tune(lab, "--on", "day", "--estimate", methods=["source", TENT]).out
    assert not (lab.path / "tuning").exists()


def test_the_tuned_run_takes_the_weights_that_the_tuning_trained(lab):
    model = lab.model | {"checkpoint": None, "train": {"epochs": 1, "pretrained": False}}
    assert "epoch 1" in tune(lab, "--on", "day", models=[model], methods=[dial(lab, scale={"sweep": [1]})]).err
    assert "epoch 1" not in run_tuned(lab).err
    assert set(lab.results().weights_digest) == set(pipeline.load_results(lab.path / "tuning").weights_digest)


@pytest.mark.slow
def test_with_outliers_and_a_time_limit_each_scenario_is_ranked_by_its_own_figure(lab):
    builders.image_folder(lab.path / "strangers", classes=["ant", "bee"], seed=9)
    outliers = {"dataset": "strangers", "score": {"sweep": ["energy", "entropy"]}}
    grid = {
        "scenarios": [{"name": "mild", "batch_size": 4, "outliers": outliers, "stream_speed": 1}],
        "methods": [TENT],
    }
    for by, column in (("accuracy", "accuracy"), ("entropy", "mean_entropy"), ("h_score", "h_score")):
        rankings = tune(lab, "--on", "day", "--by", by, **grid).out.split("\n\n")
        tried = pipeline.load_results(lab.path / "tuning")
        assert tried.missed_percent.min() > 0 and tried[column].nunique() > 1
        for ranking, entry, (label, own) in zip(
            rankings, tuned(lab)["methods"], tried.groupby("scenario"), strict=True
        ):
            own = own.sort_values(column, ascending=by == "entropy", kind="stable")
            shown = [float(line.split()[2]) for line in ranking.splitlines()[1:]]
            assert shown == pytest.approx(own[column].tolist(), abs=0.006)
            assert (entry["only"], entry["lr"]) == ({"scenario": label}, own.method_lr.iloc[0])
    assert rankings[0].splitlines()[1:] != rankings[1].splitlines()[1:]
    table = run_tuned(lab).out
    assert (set(lab.results().corruption), len(lab.results())) == ({"night"}, 2)
    assert "by H-score on day." in " ".join(table.split()) and "oracle" not in table
    assert "oracle" in run_tuned(lab, "--set", "domains=day").out


def test_the_h_score_is_refused_before_launch_without_outliers(lab):
    assert "needs `outliers`" in tune(lab, "--on", "day", "--by", "h_score", methods=[TENT], code=2).err
    assert not (lab.path / "tuning").exists()


def test_an_h_score_of_rounding_noise_chooses_nothing(lab):
    builders.image_folder(lab.path / "strangers", classes=["ant", "bee"], seed=9)
    grid = {"scenarios": [{"name": "mild", "outliers": "strangers"}]}
    grid["methods"] = [{"name": "lame", "neighbours": {"sweep": [1, 3]}}]
    flags = "--on", "day", "--by", "h_score"
    assert "`score: entropy`" in tune(lab, *flags, **grid, code=2).err
    assert not (lab.path / "tuning/tuned.yaml").exists()
    assert "0 of 2 streams" in tune(lab, *flags, "--set", "scenarios.mild.outliers.score=entropy", **grid).err
