"""`dirichlet`, `gradual` and `recurring` from the grid to the tables and the report."""

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file, save_file

from pipeline.driver import shared_work
from pipeline.report.charts import charts_of
from pipeline.store import prediction_files
from pipeline.store.folder import RunFolder
from pipeline.tables.blocks import load_blocks
from pipeline.tables.table import render_table
from tests.pipeline.data import builders
from tests.pipeline.lab import Lab, deyo, predictions, toy_model
from tests.pipeline.tables.reading import line_of, means

TENT = {"name": "tent", "lr": 0.05}
GRADUAL = {"name": "gradual", "first_severity": 5, "batch_size": 10}
RECURRING = {"name": "recurring", "visits": 3, "batch_size": 16}


@pytest.fixture(scope="module")
def corrupted(tmp_path_factory):
    """Two corruptions at all severities, and a third that lacks some."""
    path = tmp_path_factory.mktemp("corrupted")
    builders.imagenet_c_tree(path / "source", ["snow"], [1, 5])
    builders.imagenet_c_tree(path / "source", ["gaussian_noise", "fog"], range(1, 6))
    builders.pack("imagenet-c", [path / "source"], path / "shards")
    model = toy_model(path / "toy.safetensors", num_classes=1000)
    return path / "shards", model


@pytest.fixture(scope="module")
def gradual(tmp_path_factory, corrupted):
    """The toy can only answer the three classes that have images, so its accuracy varies from visit to visit."""
    lab = Lab(tmp_path_factory.mktemp("gradual"), *corrupted)
    weights = load_file(lab.model["checkpoint"])
    weights["fc.weight"][[0, 303, 999]], weights["fc.bias"][[0, 303, 999]] = torch.eye(3, 8), 50
    save_file(weights, lab.model["checkpoint"])
    grid = {"domains": ["fog", "gaussian_noise"], "severities": [1, 5], "methods": ["source", TENT]}
    lab.run("--tracking-uri", "none", scenarios=[GRADUAL], **grid)
    return lab


def rows_of(lab, method):
    folder = RunFolder(lab.out)
    (stream,) = (stream for stream in folder.plan.streams if stream.method.name == method)
    rows = folder.predictions(stream).to_pandas()
    return rows.assign(right=100.0 * (rows.label == rows.prediction))


def shown(lab, method, **options):
    return {name: mean for (own, name), mean in means(RunFolder(lab.out), **options).items() if own == method}


@pytest.mark.parametrize("method", ["source", "tent"])
def test_gradual_keeps_each_predictions_visit_and_severity(gradual, method):
    visits = rows_of(gradual, method).groupby("visit")
    assert list(visits.groups) == list(range(1, 15))
    assert visits.severity.agg(set).tolist() == [{s} for s in (5, 4, 3, 2, 1, 1, 2, 3, 4, 5, 4, 3, 2, 1)]
    assert visits.corruption.agg(set).tolist() == [{"fog"}] * 5 + [{"gaussian_noise"}] * 9
    assert set(visits.key.nunique()) == set(visits.size()) == {12}


def test_gradual_reads_the_images_of_each_severity(gradual):
    confidence = rows_of(gradual, "source").groupby(["corruption", "severity", "key"]).confidence
    assert set(confidence.nunique()) == {1}
    assert len(confidence.first().unstack("key").drop_duplicates()) == 10


def test_gradual_shows_the_mean_over_visits_apart_from_severity_5(gradual):
    rows = rows_of(gradual, "tent")
    hardest = rows[rows.severity == 5]
    assert rows.groupby("visit").right.mean().nunique() > 1
    expected = {
        **rows.groupby("corruption").right.mean(),
        "average": rows.groupby("visit").right.mean().mean(),
        **hardest.groupby("corruption").right.mean().add_suffix(" (severity 5)"),
        "average (severity 5)": hardest.right.mean(),
    }
    assert shown(gradual, "tent") == pytest.approx(expected)
    text = render_table([RunFolder(gradual.out)], metrics=["error"])
    assert "Error (%), mean over the visits at all severities" in text
    assert "Error (%) at severity 5" in text
    assert "· severity" not in text
    by_rate = render_table([RunFolder(gradual.out)], columns="lr")
    assert "at severity 5, average of fog, gaussian_noise\n" in by_rate
    result = gradual.results().set_index("method").loc["tent"]
    assert pd.isna(result.severity)
    assert (result.accuracy, result.severity_accuracy_5) == pytest.approx((rows.right.mean(), hardest.right.mean()))
    assert not {"mean_visit", "mean_severity"} & set(result.index)


def test_the_report_plots_error_by_visit(gradual):
    (block,) = load_blocks([RunFolder(gradual.out)])
    charts = {chart.kind: chart for chart in charts_of(block)}
    drawn = {record["visit"]: record["percent"] for record in charts["visits"].records if record["method"] == "tent"}
    assert drawn == pytest.approx(dict(100 - rows_of(gradual, "tent").groupby("visit").right.mean()))
    assert charts["accuracy"].stages == {"fog": 60, "gaussian_noise": 168}


@pytest.mark.slow
def test_the_report_draws_that_plot(gradual):
    assert deyo("report", gradual.out, "--figures", gradual.path / "figures").code == 0
    assert "Error by visit" in (gradual.out / "report.html").read_text()
    assert len(list(gradual.path.glob("figures/*-visits.*"))) == 2


@pytest.mark.parametrize("domains", [["night", "day"], ["day"]])
def test_recurring_by_corruption_and_by_visit(lab, domains):
    said = lab.run(scenarios=[RECURRING], domains=domains, methods=[TENT])
    rows = rows_of(lab, "tent")
    assert rows.visit.tolist() == np.repeat([1, 2, 3], 60 * len(domains)).tolist()
    assert rows.severity.isna().all()
    by_visit = rows.groupby("visit").right.mean()
    assert by_visit.nunique() > 1
    expected = {**rows.groupby("corruption").right.mean(), **by_visit.add_prefix("visit ")}
    assert shown(lab, "tent") == pytest.approx(
        expected | dict.fromkeys(["average", "average (visits)"], by_visit.mean())
    )
    assert line_of(said.out.partition("by visit")[2], "Method") == "Method n 1 2 3 Avg."
    assert "Warning" not in said.err
    last = rows[(rows.visit == 3) & (rows.corruption == "day")]
    assert lab.results().visit_accuracy_day_3.item() == pytest.approx(last.right.mean())
    assert shown(lab, "tent", metrics=["nll"]) == pytest.approx({"all": rows.nll.mean()})


def test_a_limit_leaves_no_mean_over_visits_that_never_came(lab):
    lab.run(scenarios=[RECURRING], domains="all", methods=["bn"], limit=180)
    rows = rows_of(lab, "bn")
    found = {name: mean for name, mean in shown(lab, "bn").items() if mean is not None}
    assert found == pytest.approx({"visit 1": rows.right[:120].mean(), "all": rows.right.mean()})


def test_dirichlet_has_a_column_for_each_corruption_and_warns_of_a_small_subset(lab):
    said = lab.run(scenarios=["dirichlet"], domains="all", methods=["bn"], subset=15).err
    assert "Warning: in dirichlet, a part has only 5 images a class" in said
    assert "Raise `subset`" in said
    rows = rows_of(lab, "bn")
    assert rows.visit.tolist() == [1] * 15 + [2] * 15
    assert shown(lab, "bn") == pytest.approx({**rows.groupby("corruption").right.mean(), "average": rows.right.mean()})


def test_a_long_stream_is_stored_in_groups_wherever_its_checkpoints_fall(lab, monkeypatch):
    grid = {"scenarios": [RECURRING], "domains": "all", "methods": ["source", TENT]}
    lab.run(out=lab.path / "whole", **grid)
    for module in (prediction_files, shared_work):
        monkeypatch.setattr(module, "GROUP_ROWS", 50)
    lab.run(**grid)
    lab.run(out=lab.path / "hasty", checkpoint_seconds=0, **grid)
    assert predictions(lab.out) == predictions(lab.path / "whole")
    folders = [RunFolder(lab.path / name) for name in ("run", "hasty", "whole")]
    for stream in folders[0].plan.streams:
        grouped, hasty, whole = (folder.result(stream) for folder in folders)
        assert grouped.predictions_digest == hasty.predictions_digest != whole.predictions_digest
        assert grouped.scores == whole.scores


def test_what_these_scenarios_refuse(lab, corrupted):
    assert "gradual: it needs all five severities, and day in toy has none" in lab.refusal(scenarios=["gradual"])
    assert "names a part twice" in lab.refusal(scenarios=["recurring"], domains=["day", "day"])
    for entry in ({"first_severity": 3}, {"concentration": 0}, {"visits": 0}, {"slots": 0}):
        name = "gradual" if "first_severity" in entry else "recurring"
        assert f"scenarios.{name}.{next(iter(entry))}: should be" in lab.refusal(scenarios=[{"name": name, **entry}])
    assert "only `recurring` takes `visits`" in lab.refusal(scenarios=[{"name": "dirichlet", "visits": 2}])
    lab.dataset, lab.model = corrupted
    assert "snow in imagenet-c lacks 2, 3, 4" in lab.refusal(scenarios=["gradual"], domains=["fog", "snow"])


OWN_SEVERITY = """
import deyo

class Guess(deyo.BN):
    def step(self, images):
        self.record(severity=2.5)
        return super().step(images)
"""


def test_a_method_may_record_a_severity_where_the_scenario_has_none(lab):
    methods = [f"{lab.write('guess.py', OWN_SEVERITY)}:Guess"]
    said = lab.run(scenarios=["continual", "dirichlet"], methods=methods, code=1).err
    assert "already have a column 'severity'" in said
    assert lab.results().set_index("scenario").mean_severity.to_dict() == {"continual": 2.5}
