"""Tables and results.parquet of streams with outliers."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import pipeline
from pipeline.tables.formats import FORMATS
from pipeline.tables.table import make_tables, render_table
from tests.pipeline.lab import deyo
from tests.pipeline.synthetic import (
    finish,
    make_folder,
    make_grid,
    make_method,
    make_model,
    make_run,
    make_scenario,
    make_stream,
)
from tests.pipeline.tables.reading import cells, line_of, means, notices, records


def open_set(name="mild", label=None, **outliers):
    return make_scenario(name, label=label or name, outliers={"dataset": "letters", **outliers})


def run_of(path, scenario=None, **fields):
    return make_run(path, [make_stream("tent", scenario=scenario or open_set(), **fields)])


def auroc(rows, score="energy"):
    return 100 * roc_auc_score(~rows.outlier, rows.energy if score == "energy" else -rows.entropy)


def rows_of(folder, stream=None):
    return folder.predictions(stream or folder.plan.streams[0]).to_pandas()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    grid = make_grid(["source", "deyo"], seeds=[1, 2], scenarios=[open_set(share=0.2, mix="shuffled"), "biased"])
    return make_run(tmp_path_factory.mktemp("outliers"), grid)


def test_the_default_is_accuracy_auroc_and_h_score_under_a_heading_that_names_the_outliers(folder):
    heading = "digits · cnn · mild · severity 5 · outliers (letters, share 0.2, shuffled mix, energy score)"
    assert [(table.block.heading, table.title) for table in make_tables([folder])] == [
        *((heading, f"{title} (%)") for title in ("Accuracy", "AUROC", "H-score")),
        ("digits · cnn · biased · severity 5", "Accuracy (%)"),
    ]
    assert {"known_images"} == notices(folder).keys()


def test_one_corruption_has_its_metrics_side_by_side(tmp_path):
    (table,) = make_tables([run_of(tmp_path)])
    assert "noise" in table.title
    assert [column.title for column in table.columns] == ["Accuracy", "AUROC", "H-score"]


def test_a_cell_and_its_gain_are_those_of_the_predictions(folder):
    found = {}
    for stream in (stream for stream in folder.plan.streams if stream.scenario.outliers):
        found.setdefault(stream.method.label, []).append(auroc(rows_of(folder, stream)))
    cell = cells(folder, metrics=["auroc"], against="source")["deyo", "average"]
    assert float(cell["mean"]) == pytest.approx(np.mean(found["deyo"]))
    assert float(cell["gain"]) == pytest.approx(np.mean(found["deyo"]) - np.mean(found["source"]))
    assert (cell["scenario_outliers_dataset"], cell["scenario_outliers_score"]) == ("letters", "energy")


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_takes_fpr95_and_oscr(folder, format):
    text = render_table([folder], format, metrics=["fpr95", "oscr"], against="source").lower()
    assert all(word in text for word in ("fpr95", "oscr", "letters", "gain"))
    assert "biased" not in text


def test_the_lowest_fpr95_is_the_best(folder):
    column = [cell for cell in records(folder, metrics=["fpr95"]) if cell["corruption"] == "average"]
    assert [cell["best"] for cell in sorted(column, key=lambda cell: float(cell["mean"]))] == ["True", "False"]


@pytest.mark.parametrize(("metric", "key"), [("auroc", "`outliers`"), ("strict_accuracy", "`stream_speed`")])
def test_a_metric_that_no_stream_has_is_refused(folder, metric, key):
    ended = deyo("table", folder.path, "--metric", metric, "--only", "scenario=biased")
    assert (ended.code, key in ended.err) == (2, True)


@pytest.mark.parametrize("name", ["continual", "mixed", "recurring"])
def test_a_stream_over_several_corruptions_has_the_columns_of_accuracy(tmp_path, name):
    scenario = open_set(name).model_copy(update={"visits": 2} if name == "recurring" else {})
    folder = run_of(tmp_path, scenario, corruption=("fog", "snow"))
    shown, rows = means(folder, metrics=["auroc"]), rows_of(folder)
    assert shown.keys() == means(folder, metrics=["accuracy"]).keys()
    each = {part: auroc(own) for part, own in rows.groupby("corruption")}
    expected = each | {"average": np.mean([*each.values()])}
    if name == "recurring":
        visits = {
            f"visit {n}": np.mean([auroc(r) for _, r in own.groupby("corruption")]) for n, own in rows.groupby("visit")
        }
        expected |= visits | {"average (visits)": np.mean([*visits.values()])}
    assert {column: figure for (_, column), figure in shown.items()} == pytest.approx(expected)
    stored = pipeline.load_results(folder.path).iloc[0]
    assert [stored.auroc, stored.corruption_auroc_fog] == pytest.approx([expected["average"], each["fog"]])


def test_gradual_pools_a_corruptions_severities_and_shows_the_hardest_apart(tmp_path):
    stream = make_stream("tent", ("fog",) * 5, scenario=open_set("gradual"), severity=None)
    parts = tuple(replace(part, severity=n) for n, part in enumerate(stream.parts, 1))
    folder = make_run(tmp_path, [stream.model_copy(update={"parts": parts}).identified()])
    shown, rows = means(folder, metrics=["auroc"]), rows_of(folder)
    expected = [auroc(rows), auroc(rows[rows.severity == 5])]
    assert [shown["tent", "fog"], shown["tent", "fog (severity 5)"]] == pytest.approx(expected)


def test_a_stream_that_a_limit_cuts_short_still_has_a_figure(tmp_path):
    folder = run_of(tmp_path, open_set("continual"), corruption=("fog", "snow"), limit=100)
    whole = pytest.approx(auroc(rows_of(folder)))
    assert list(means(folder, metrics=["auroc"]).values()) == [whole, None, None, whole]


def test_each_label_of_one_stream_shows_its_own_score(tmp_path):
    first, alias = (make_stream("tent", scenario=open_set(label=s, score=s)) for s in ("energy", "entropy"))
    assert first.id == alias.id
    folder = make_run(tmp_path, [first], aliases=[alias])
    expected = pytest.approx({score: auroc(rows_of(folder), score) for score in ("energy", "entropy")})
    assert {r["scenario_outliers_score"]: float(r["mean"]) for r in records(folder, metrics=["auroc"])} == expected
    assert dict(pipeline.load_results(folder.path)[["scenario_outliers_score", "auroc"]].values) == expected


def test_folders_that_ask_for_other_scores_of_one_stream_are_not_merged(tmp_path):
    folders = [run_of(tmp_path / score, open_set(score=score)) for score in ("energy", "entropy")]
    expected = pytest.approx([auroc(rows_of(folders[0]), score) for score in ("energy", "entropy")])
    assert [float(cell["mean"]) for cell in records(*folders, metrics=["auroc"])] == expected
    with pytest.warns(UserWarning, match="do not average"):
        assert list(pipeline.load_results([folder.path for folder in folders]).auroc) == expected


def test_other_outliers_under_one_name_are_neither_averaged_nor_paired(tmp_path):
    ours = make_run(tmp_path / "a", make_grid(["source", "tent"], ["fog"], [1], scenarios=[open_set()]))
    theirs = make_run(tmp_path / "b", make_grid(["tent"], ["fog"], [1, 2], scenarios=[open_set()], outlier_images="x"))
    shown = cells(ours, theirs, metrics=["auroc"], against="source")
    assert {label: (cell["n"], bool(cell["gain"])) for (label, _), cell in shown.items()} == {
        "source (outliers #1)": ("1", False),
        "tent (outliers #1)": ("1", True),
        "tent (outliers #2)": ("2", False),
    }
    assert "other_outliers" in notices(ours, theirs)
    with pytest.warns(UserWarning, match="rows of tent differ"):
        pipeline.load_results(ours.path, theirs.path)


def test_nor_are_they_averaged_over_corruptions_that_the_folders_share_out(tmp_path):
    fog, snow = (run_of(tmp_path / name, corruption=name, outlier_images=name) for name in ("fog", "snow"))
    assert [figure for (_, column), figure in means(fog, snow, metrics=["auroc"]).items() if column == "average"] == [
        None
    ] * 2
    with pytest.warns(UserWarning, match="rows of tent differ"):
        pipeline.load_results(fog.path, snow.path)


@pytest.mark.parametrize("name", ["outliers.share", "share"])
def test_a_swept_share_can_be_the_columns(tmp_path, name):
    scenarios = [open_set(label=f"mild (outliers.share={share})", share=share) for share in (0.2, 0.5)]
    folder = make_run(tmp_path, make_grid(["tent"], ["fog"], [1], scenarios=scenarios))
    (table,) = make_tables([folder], ["auroc"], columns=name)
    assert table.block.heading.endswith("mild · severity 5 · outliers (letters, even mix, energy score)")
    assert ([column.title for column in table.columns], table.notes) == (["0.2", "0.5"], [])


def test_a_score_that_means_nothing_is_marked_and_never_the_best(tmp_path):
    methods = ["source", "lame", make_method("t3a", calibrated=False)]
    streams, aliases = (
        make_grid(methods, ["fog"], [1], scenarios=[open_set(label=score, score=score)])
        for score in ("energy", "entropy")
    )
    folder = make_folder(tmp_path, streams, aliases=aliases)
    for stream in streams:  # So poor that noise does better.
        finish(folder, stream, skill=-3, log_probabilities=stream.method.name == "lame")
    shown = {(r["scenario"], r["method"], r["metric"]): r for r in records(folder)}
    assert {place: cell["flags"] for place, cell in shown.items() if cell["flags"] and place[2] != "h_score"} == {
        ("energy", "lame", "auroc"): "constant_energy",
        ("energy", "t3a", "auroc"): "uncalibrated_score",
        ("entropy", "t3a", "auroc"): "uncalibrated_score",
    }
    column = [shown["energy", method, "auroc"] for method in ("source", "lame", "t3a")]
    assert max(column, key=lambda cell: float(cell["mean"])) is column[1]
    assert column[1]["best"] == "False"
    assert line_of(render_table([folder]), "lame").count("∅") == 2
    assert list(pipeline.load_results(folder.path).query("constant_energy").method) == ["lame", "lame"]


@pytest.mark.parametrize("scenario", [open_set(), make_scenario("mild", stream_speed=1)])
def test_neither_protocol_passes_for_the_papers(tmp_path, scenario):
    model = make_model("resnet50-bn", preset="resnet50-bn")
    grid = make_grid(["tent"], ["fog"], models=[model], scenarios=[scenario], samples=50_000)
    found = notices(make_folder(tmp_path, grid, kind="imagenet-c"), paper=True)
    assert "as_in_paper" not in found
    assert ("outliers" if scenario.outliers else "stream_speed") in found["not_as_in_paper"]


def test_a_users_metric_gets_known_images_unless_it_asks_for_all(tmp_path):
    folder, file = run_of(tmp_path / "run"), tmp_path / "mine.py"
    file.write_text(
        "def right(rows): return 100 * (rows.prediction == rows.label).mean()\n"
        "def blind(rows): return rows.outlier.mean()\n"
        "def share(rows): return rows.outlier.mean()\n"
        "share.sees_outliers = True\n"
    )
    assert means(folder, metrics=[f"{file}:right"]) == means(folder, metrics=["accuracy"])
    assert means(folder, metrics=[f"{file}:share"]) == {("tent", "noise"): 0.5}
    assert "blind.sees_outliers = True" in deyo("table", folder.path, "--metric", f"{file}:blind").err
