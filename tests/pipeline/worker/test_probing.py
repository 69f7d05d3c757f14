"""Forgetting, and the adapted weights."""

import re
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import pipeline
from cluster import Link
from pipeline.data.dataset import Dataset
from pipeline.driver.planning import Request, make_plan
from pipeline.report.charts import charts_of
from pipeline.report.page import write_report
from pipeline.store.checkpoints import Checkpoints
from pipeline.store.folder import RunFolder
from pipeline.tables.blocks import load_blocks
from pipeline.tracking.records import stream_record, summary_records
from tests.pipeline.data import builders
from tests.pipeline.driver.watching import Watched
from tests.pipeline.lab import KWARGS, LEARNING, Lab, deyo, predictions, toy_network
from tests.pipeline.tables.reading import means
from tests.pipeline.worker.test_resuming import EXAMPLES
from tests.shared import ROOT
from tests.waiting import wait_until

WILD = {"name": "tent", "label": "wild", "lr": 100.0, "layers": "all"}
IN_TURN = {"scenarios": [{"name": "continual", "batch_size": 8}], "domains": "all"}
FIGURES = ["probe_accuracy_before", "probe_accuracy", "forgetting"]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    """24 more images of the toys' classes."""
    return builders.image_folder(tmp_path_factory.mktemp("probe") / "clean", seed=7, per_class=8).location


@pytest.fixture(scope="module")
def probed(tmp_path_factory, toys, clean):
    """A run on a model that was trained, so that it has something to forget."""
    recipe = {"epochs": 4, "lr": 0.05, "batch_size": 10, "pretrained": False}
    model = {"name": "resnet18", "kwargs": KWARGS, "train": recipe, "input_size": 32, "crop_pct": 1.0}
    lab = Lab(tmp_path_factory.mktemp("probed"), toys[0], model)
    grid = IN_TURN | {"methods": ["source", "bn", WILD], "seeds": [1, 2], "probe_dataset": clean}
    lab.said = lab.run("--tracking-uri", "none", **grid)
    return lab


def tallies(out):
    folder = RunFolder(out)
    return {stream.title: folder.result(stream).scores.probes for stream in folder.plan.streams}


def test_source_and_bn_forget_nothing_and_far_too_high_a_rate_does(probed):
    results = probed.results().set_index(["method", "seed"]).sort_index()
    assert results.probe_accuracy_before.min() > 50  # Chance is a third.
    assert results.forgetting[["source", "bn"]].tolist() == [0] * 4
    assert results.forgetting["wild"].min() > 20
    assert (results.forgetting == results.probe_accuracy_before - results.probe_accuracy).all()
    assert (results.probe_accuracy_visit_2 == results.probe_accuracy).all()
    # Tent predicts before it learns. So it starts as bn, unless one probe batch teaches the next.
    assert set(results.probe_accuracy_before["wild"]) == set(results.probe_accuracy_before["bn"])
    assert results.forward_images["wild"].tolist() == [120, 120]


def test_a_probe_follows_the_batch_in_which_a_visit_ends(probed):
    assert {tuple((t.position, t.images) for t in own) for own in tallies(probed.out).values()} == {
        ((0, 24), (64, 24), (120, 24))
    }


def test_tables_mlflow_and_the_report_show_forgetting(probed):
    folder, expected = RunFolder(probed.out), probed.results().groupby("method")[FIGURES].mean()
    assert "Probe: 24 images of toy (clean)" in probed.said.err
    assert "Forgetting (points of probe accuracy lost)" in probed.said.out
    for name in FIGURES:
        shown = {method: mean for (method, _), mean in means(folder, metrics=[name]).items()}
        assert shown == pytest.approx(expected[name].to_dict())
    results = {stream.id: folder.result(stream) for stream in folder.plan.streams}
    *_, wild = summary_records(folder.plan.streams, results)
    assert ("forgetting_mean", pytest.approx(expected.forgetting["wild"]), 0) in wild.points
    stream = folder.plan.streams[-1]
    curve = [(probe.accuracy, visit) for visit, probe in enumerate(results[stream.id].scores.probes)]
    logged = stream_record(stream, results[stream.id]).points
    assert [(value, step) for name, value, step in logged if name == "online_probe_accuracy"] == curve
    (chart,) = (chart for chart in charts_of(load_blocks([folder])[0]) if chart.kind == "probes")
    assert [(record["percent"], record["visit"]) for record in chart.records[-3:]] == curve


@pytest.mark.parametrize(("against", "colours"), [(None, set()), ("bn", {"213 94 0"}), ("wild", {"0 158 115"})])
def test_the_report_tints_more_forgetting_as_a_loss(probed, tmp_path, monkeypatch, against, colours):
    monkeypatch.setattr("pipeline.report.page.charts_of", lambda block: [])
    page = write_report([RunFolder(probed.out)], out=tmp_path / "page.html", against=against).read_text()
    forgetting = page.partition("<h3>Forgetting")[2].partition("</section>")[0]
    assert "wild" in forgetting
    assert set(re.findall(r"rgb\(([\d ]+) /", forgetting)) == colours


def test_the_probe_scores_the_images_that_it_names(lab, clean):
    """Here with the classes in another order, and with one that the test set lacks."""
    builders.class_folders(lab.path / "wider", ["cat", "dog", "fox", "ant"], per_class=8, seed=7)
    builders.pack("image-folder", [lab.path / "wider"], lab.path / "shards")
    said = lab.run(methods=["source"], domains="all", probe_dataset="shards", probe_samples=100).err
    assert "probe_samples is 100, but it has only 24" in said
    assert len(RunFolder(lab.out).plan.computations) == 3  # Both domains share one probe.
    probe = lab.results().probe_accuracy
    lab.out = lab.path / "streamed"
    lab.run(methods=["source"], dataset=clean, domains=None)
    assert probe.tolist() == [lab.results().accuracy.item()] * 2


@pytest.mark.parametrize("every_method", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_probe_leaves_the_streams_bits_and_counts_alone(lab, clean, every_method):
    grid = IN_TURN | {"subset": 12, "save_logits": True}
    grid |= lab.every_method(*EXAMPLES) if every_method else {"methods": [LEARNING, "source"]}
    lab.run(out=lab.path / "plain", **grid)
    lab.run(**grid, probe_dataset=clean, probe_samples=12)
    assert predictions(lab.out) == predictions(lab.path / "plain")
    counts = ["forward_images", "backward_images", "passes_per_image"]
    counts += ["forward_texts", "backward_texts"] if every_method else []
    assert lab.results()[counts].equals(pipeline.load_results(lab.path / "plain")[counts])
    assert not {"forgetting", "probe_data"} & set(pipeline.load_results(lab.path / "plain"))
    assert (
        "needs a run whose grid has a `probe_dataset`"
        in deyo("table", lab.path / "plain", "--metric", "forgetting").err
    )


def test_a_stream_that_stops_after_every_batch_of_its_probes_ends_the_same(lab, clean, monkeypatch):
    grid = IN_TURN | {"subset": 8, "probe_dataset": clean, "probe_samples": 12, "save_weights": True}
    grid["methods"] = [{"name": "eata", "lr": 1.0, "fisher_samples": 8, "entropy_threshold": 1.0}]
    lab.run(out=lab.path / "quiet", **grid)
    monkeypatch.setattr(Link, "stopping", True)
    lab.run(**grid)
    (stream,), stops = RunFolder(lab.out).plan.streams, []
    while saved := Checkpoints(RunFolder(lab.out).directory(stream)).load():
        stops.append((saved.position, sum(tally.images for tally in saved.probes)))
        deyo("resume", lab.out, "--in-process")
    assert stops == [(0, 8), (0, 12), (8, 12), (8, 20), (8, 24), (16, 24), (16, 32)]
    assert tallies(lab.out) == tallies(lab.path / "quiet")
    assert predictions(lab.out) == predictions(lab.path / "quiet")
    ours, quiet = (load_file(RunFolder(out).adapted_file(stream)) for out in (lab.out, lab.path / "quiet"))
    torch.testing.assert_close(ours, quiet, rtol=0, atol=0)


@pytest.mark.slow
def test_a_stream_that_is_killed_during_a_probe_resumes_to_the_same_figures(lab, clean):
    watched = Watched(lab, **IN_TURN, subset=16, probe_dataset=clean)
    watched.order("hang", 32)  # Only the last probe has this position.
    driver = watched.start("--in-process")
    wait_until(lambda: any(lab.out.glob("streams/*/checkpoint/state")))
    wait_until(lambda: any(step.position == 32 for step in watched.steps()))
    driver.kill()
    driver.wait()
    watched.hurry()
    assert lab.counts() != {"done": 1}
    resumed = deyo("resume", lab.out, "--in-process")
    assert "continues at image" in resumed.err
    assert tallies(lab.out) == tallies(lab.path / "quiet")
    assert predictions(lab.out) == watched.undisturbed


def test_visits_within_one_batch_and_beyond_the_limit(lab, clean):
    scenarios = [{"name": "recurring", "visits": 6, "batch_size": 16}]
    lab.run(scenarios=scenarios, subset=6, limit=20, probe_dataset=clean, probe_samples=4, methods=["source", "bn"])
    assert [[tally.position for tally in own] for own in tallies(lab.out).values()] == [[0, 16, 16, 20, 20]] * 2
    assert lab.results().probe_accuracy_visit_5.isna().all()


def test_doubtful_probes(lab):
    assert "probe_dataset: missing. `probe_samples` needs" in lab.refusal(probe_samples=5)
    assert "probe_dataset: there is no dataset at" in lab.refusal(probe_dataset="nowhere")
    others = builders.image_folder(lab.path / "others", classes=["ant", "bee"]).location
    assert "toy calls its classes ant, bee, and toy cat" in lab.refusal(probe_dataset=others)
    (notice,) = lab.plan(probe_dataset=str(lab.dataset)).notices
    assert notice.code == "probe_is_streamed" and "day" in notice.text


def test_classes_numbered_from_0_are_not_matched_with_those_from_1(lab):
    test = builders.image_folder(lab.path / "test", classes=["0", "1", "2"]).location
    clean = builders.image_folder(lab.path / "clean", classes=["1", "2", "3"], seed=7).location
    grid = {"dataset": test, "domains": None}
    assert "would shift every label" in lab.refusal(**grid, probe_dataset=clean)
    assert "would shift every label" in lab.refusal(dataset=clean, domains=None, probe_dataset=test)
    eata = {"name": "eata", "fisher_samples": 4}
    assert "would shift every label" in lab.refusal(**grid, clean_dataset=clean, methods=[eata])


@pytest.mark.parametrize(
    ("classes", "codes"),
    [
        (["cat", "dog", "fox"], []),
        (["cat", "dog", "vixen"], ["probe_lacks_classes"]),
    ],
)
def test_the_first_lines_say_where_the_probes_classes_are_not_the_test_sets(lab, classes, codes):
    probe = builders.image_folder(lab.path / "probe", classes=classes, seed=7).location
    plan = lab.plan(probe_dataset=probe)
    assert [notice.code for notice in plan.notices] == codes
    assert all("fox" in notice.text and notice.warning in plan.briefing for notice in plan.notices)
    assert plan.briefing[len(codes)].startswith("Probe: ")


@pytest.mark.slow
def test_the_quickstart_is_probed_on_clean_digits_also_in_a_folder_of_the_first_release(tmp_path):
    def plan(*settings):
        return make_plan(Request("quickstart", tmp_path, settings=("methods=bn", *settings))).plan

    fresh = plan("probe_dataset=bundled:digits")
    assert fresh.probe_data.location == fresh.data.location
    assert {(s.corruption == "clean", s.probe.samples, *(p.name for p in s.probe.parts)) for s in fresh.streams} == {
        (False, 2500, "clean")
    }
    assert not fresh.notices
    dataset = Dataset.open(fresh.data.location)
    clean, bright = (dataset.index(dataset.part(name)) for name in ("clean", "brightness"))
    assert np.array_equal(clean.keys, bright.keys)

    shutil.rmtree(tmp_path / "digits/clean")
    earlier = dataset.manifest.model_copy(update={"parts": dataset.parts[:5], "held_out": []})
    (tmp_path / "digits/dataset.json").write_text(earlier.model_dump_json())
    assert [s.id for s in plan("probe_dataset=bundled:digits").streams] == [s.id for s in fresh.streams]


def test_saved_weights_are_the_model_at_the_end_of_the_stream(lab):
    grid = {"methods": ["source", {"name": "tent", "lr": 0.05}]}
    lab.run(**grid)
    first = lab.results().stream_id.tolist()
    assert not list(lab.out.glob("streams/*/adapted.safetensors"))
    assert "2 of 2 streams to run" in lab.run(**grid, save_weights=True).err
    assert "0 of 2 streams to run" in lab.run(**grid, save_weights=True).err
    assert lab.results().stream_id.tolist() == first
    source, tent = (load_file(lab.out / "streams" / name / "adapted.safetensors") for name in first)
    assert not any(name.startswith("model.") for name in source)

    with pipeline.open_stream(lab.out, "method=tent") as stream:
        for images, _ in stream.batches:
            stream.method(images)
        replayed = stream.method.model.state_dict()
    with pipeline.open_stream(lab.out, "method=tent") as stream:
        stream.method.load_state_dict(tent)
        torch.testing.assert_close(stream.method.model.state_dict(), replayed)
    assert not torch.equal(toy_network().bn1.weight, replayed["bn1.weight"])


@pytest.mark.parametrize(
    ("name", "prefix", "batch_statistics"),
    [("tent", "model.", True), ("cotta", "teacher.", True), ("rotta", "teacher.", False)],
)
def test_the_manual_loads_saved_weights_into_a_model_that_predicts_as_the_method(
    lab, monkeypatch, name, prefix, batch_statistics
):
    own = {"tent": {}, "cotta": {"teacher_momentum": 0.5}, "rotta": {"teacher_momentum": 0.5, "update_every": 8}}
    methods = [{"name": name, "label": "tent", "lr": 0.05, **own[name]}]
    lab.run(out=lab.path / "runs/probed", methods=methods, subset=16, save_weights=True)
    monkeypatch.chdir(lab.path)
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/protocols.md").read_text(), re.M | re.S)
    exec("".join(blocks).replace('"model."', repr(prefix)), found := {})
    source, adapted = toy_network().train(batch_statistics), found["model"].train(batch_statistics)
    torch.testing.assert_close(adapted(found["images"]), found["logits"], atol=1e-4, rtol=0)
    assert not torch.allclose(source(found["images"]), found["logits"], atol=1e-2)
