"""Streams with outliers, from the grid to predictions.parquet."""

import json
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.special import logsumexp

import pipeline
from pipeline.plan.outliers import Outliers
from tests.pipeline.data import builders
from tests.pipeline.lab import deyo, predictions, toy_model
from tests.pipeline.protocols.reading import EXAMPLES, rows_of

SPY = """
import deyo

class Spy(deyo.Tent):
    def step(self, images):
        self.record(brightness=self.denormalise(images).mean((1, 2, 3)))
        return super().step(images)
"""


def scenario(dataset, name="mild", batch_size=8, **mixing):
    return {"name": name, "batch_size": batch_size, "outliers": {"dataset": str(dataset), **mixing}}


@pytest.mark.parametrize("case", EXAMPLES["mixing"])
def test_the_worked_examples_of_mixing(case):
    outliers = Outliers(dataset="any", share=case["share"], mix=case["mix"])
    pools, sizes = np.array(case["known_parts"]), case["pool_sizes"]
    latest, drawn = outliers.mixed_into(pools, sizes, case["seed"])
    starts = np.cumsum([0, *sizes])[pools[latest]]
    assert np.where(drawn < 0, -1, drawn - starts).tolist() == case["outlier_index"]


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.integers(0, 2), min_size=1, max_size=30), st.integers(1, 9), st.sampled_from(["even", "shuffled"]))
def test_mixing_equals_a_walk_along_the_stream(pools, tenths, mix):
    sizes, known, random = [1, 4, 7], len(pools), np.random.RandomState([3, 1])
    count = known * tenths // (10 - tenths)
    total = known + count
    even = [(i + 1) * count // total > i * count // total for i in range(total)]
    left, seen, walked = [[], [], []], 0, []
    for is_outlier in even if mix == "even" else random.permutation(total) < count:
        seen += not is_outlier
        pool = pools[max(seen - 1, 0)]
        if is_outlier and not left[pool]:
            left[pool] = random.permutation(sizes[pool]).tolist()
        walked.append(sum(sizes[:pool]) + left[pool].pop(0) if is_outlier else -1)
    outliers = Outliers(dataset="any", share=tenths / 10, mix=mix)
    assert outliers.mixed_into(np.array(pools), sizes, 3)[1].tolist() == walked


def test_outliers_join_the_same_known_images_and_source_predicts_those_alike(lab, strangers):
    scenarios = [{"name": "mild", "batch_size": 8, "label": "closed"}, scenario(strangers) | {"label": "open"}]
    said = lab.run(scenarios=scenarios, methods=["source"], save_logits=True).err
    closed, mixed = (rows_of(lab.out, scenario=label) for label in ("closed", "open"))
    known, outliers = mixed[~mixed.outlier], mixed[mixed.outlier]
    assert "outliers: strangers" in said
    assert not {"outlier", "energy", "missed"} & set(closed)
    assert mixed.outlier.tolist() == [False, True] * 60
    assert known.key.tolist() == closed.key.tolist() and known.prediction.tolist() == closed.prediction.tolist()
    assert set(outliers.label) == {-1} and outliers.key[:25].nunique() == 25 == outliers.key.nunique()
    assert mixed.energy.tolist() == pytest.approx(logsumexp(np.stack(mixed.logits), axis=1), abs=1e-5)
    assert lab.results().accuracy.nunique() == 1


def test_a_method_gets_nothing_but_the_images(lab, strangers):
    """So it predicts alike when it is called by hand with the images alone."""
    lab.run(scenarios=[scenario(strangers, mix="shuffled", share=0.25)], save_logits=True)
    mixed = rows_of(lab.out)
    with pipeline.open_stream(lab.out) as stream:
        batches = list(stream.batches)
        replayed = torch.cat([stream.method(images) for images, _ in batches])
    assert torch.cat([labels for _, labels in batches]).tolist() == mixed.label.tolist()
    assert mixed.outlier.sum() == 20
    np.testing.assert_allclose(replayed, np.stack(mixed.logits), atol=1e-4)


@pytest.fixture(scope="module")
def corrupted(tmp_path_factory):
    """A test set, and outliers whose grey level tells their corruption and severity."""
    path = tmp_path_factory.mktemp("corrupted")
    builders.imagenet_c_tree(path / "known", ["gaussian_noise", "fog"], range(1, 6), per_class=1)
    for name, level in (("gaussian_noise", 0), ("fog", 100)):
        for severity in range(1, 6):
            grey = Image.new("L", (32, 32), level + 20 * severity)
            builders.write(path / f"odd/{name}/{severity}/n01440764/0.JPEG", builders.encoded(grey))
    known, odd = (builders.pack("imagenet-c", [path / name], path / f"{name}-c").location for name in ("known", "odd"))
    return {"dataset": known, "models": [toy_model(path / "toy.safetensors", num_classes=1000)]}, odd


@pytest.mark.parametrize("name", ["gradual", "mixed"])
def test_an_outlier_has_the_corruption_of_the_known_image_before_it(lab, corrupted, name):
    grid, odd = corrupted
    lab.write("spy.py", SPY)
    entry = scenario(odd, name, mix="shuffled", share=0.6)
    lab.run(**grid, domains=["gaussian_noise", "fog"], scenarios=[entry], methods=["spy.py:Spy"])
    rows = rows_of(lab.out)
    marks = rows[["corruption", "visit", "severity"] if name == "gradual" else ["corruption"]]
    assert (marks.where(~rows.outlier, axis=0).ffill().bfill() == marks).all(axis=None)
    level = 100 * (rows.corruption == "fog") + 20 * rows.get("severity", 5)
    assert (255 * rows.brightness[rows.outlier]).tolist() == pytest.approx(level[rows.outlier].tolist(), abs=1)


def test_a_probe_follows_the_outliers_that_end_a_visit(lab, strangers, tmp_path):
    clean = builders.image_folder(tmp_path / "clean", seed=7, per_class=1).location
    lab.run(domains="all", subset=11, scenarios=[scenario(strangers, "continual", batch_size=3)], probe_dataset=clean)
    (result,) = lab.out.glob("streams/*/result.json")
    assert [tally[0] for tally in json.loads(result.read_text())["scores"]["probes"]] == [0, 24, 44]


def test_a_limit_counts_outliers_and_gives_the_start_of_the_whole_stream(lab, strangers):
    grid = {"scenarios": [scenario(strangers, mix="shuffled")]}
    lab.run(out=lab.path / "whole", **grid)
    lab.run(limit=72, **grid)
    assert rows_of(lab.out).equals(rows_of(lab.path / "whole")[:72])


def test_outliers_have_no_group(lab, strangers, tmp_path):
    birds = builders.pack("waterbirds", [builders.waterbirds_tree(tmp_path / "birds")], tmp_path / "shards").location
    model = toy_model(tmp_path / "two.safetensors", num_classes=2)
    lab.run(dataset=birds, domains=None, models=[model], scenarios=[scenario(strangers)], methods=["bn"])
    rows = rows_of(lab.out)
    assert set(rows.group[rows.outlier]) == {-1} and set(rows.group[~rows.outlier]) == {0, 1, 2, 3}


def test_larger_outliers_are_resized_where_the_test_images_came_resized(lab, tmp_path):
    """Fed as ImageNet-C's own 224 px are, they would lose all but their centre."""
    builders.imagenet_c_tree(tmp_path / "known", ["fog"], per_class=1, size=224)
    known = builders.pack("imagenet-c", [tmp_path / "known"], tmp_path / "known-c").location
    framed = Image.new("L", (448, 448), 255)
    framed.paste(0, (112, 112, 336, 336))
    for name, size in (("large", 448), ("cropped", 224)):
        builders.write(tmp_path / name / "0.png", builders.encoded(framed.resize((size, size)), "PNG"))
        builders.pack("unlabelled", [tmp_path / name], tmp_path / f"{name}-set")
    lab.write("spy.py", SPY)
    model = toy_model(tmp_path / "toy.safetensors", num_classes=1000) | {"input_size": 224, "crop_pct": 0.875}
    scenarios = [scenario(f"{name}-set") | {"label": name} for name in ("large", "cropped")]
    lab.run(dataset=known, domains=["fog"], models=[model], methods=["spy.py:Spy"], scenarios=scenarios)
    large, cropped = (rows_of(lab.out, scenario=own["label"]).query("outlier").brightness.mean() for own in scenarios)
    assert large == pytest.approx(1 - (128 / 224) ** 2, abs=0.01)  # Resized to 256 px, and then cropped.
    assert cropped == pytest.approx(0.75, abs=0.01)


def test_the_id_holds_the_outliers_and_their_mix_but_not_their_place_or_score(lab, strangers, tmp_path):
    def ids(*entries):
        return lab.ids(scenarios=[entry | {"label": str(i)} for i, entry in enumerate(entries)])

    shutil.copytree(strangers, tmp_path / "copy")
    others = builders.pack("unlabelled", [builders.class_folders(tmp_path / "strangers", seed=8)], tmp_path / "others")
    plain, usual = {"name": "mild", "batch_size": 8}, scenario(strangers)
    alike = [scenario("copy"), scenario(strangers, score="entropy"), plain | {"outliers": strangers}]
    assert len(ids(usual, scenario(strangers, share=0.5, mix="even"), *alike)) == 1
    unlike = [scenario(others.location), scenario(strangers, share=0.2), scenario(strangers, mix="shuffled"), plain]
    assert len(ids(usual, *unlike)) == 5


def test_the_settings_of_outliers_are_swept_and_set_like_any_other(lab, strangers):
    def labels(scenarios):
        return [stream.scenario.label for stream in lab.plan(scenarios=scenarios).listed]

    swept = [scenario(strangers, share={"sweep": [0.2, 0.5]})]
    assert labels(swept) == ["mild (outliers.share=0.2)", "mild (outliers.share=0.5)"]
    either = [{"name": "mild", "outliers": {"sweep": [None, strangers]}}]
    assert labels(either) == ["mild (outliers=null)", "mild (outliers.dataset=strangers)"]
    plan = lab.plan(f"scenarios.mild.outliers={strangers}", "scenarios.mild.outliers.share=0.25", scenarios=["mild"])
    assert plan.streams[0].samples == 80


def test_a_run_finds_its_outliers_after_both_have_moved(lab, strangers, tmp_path):
    shutil.copytree(strangers, tmp_path / "before/odd")
    grid = {"scenarios": [scenario("before/odd")], "seeds": [1, 2, 3], "limit": 8}
    lab.run("--only", "seed=1", out="before/run", **grid)
    (tmp_path / "before").rename("between")
    lab.run("--only", "seed=2", out="between/run", **grid)
    (tmp_path / "between").rename("after")
    assert deyo("resume", "after/run", "--in-process").code == 0
    assert len(predictions("after/run")) == 3


@pytest.mark.parametrize(
    ("mixing", "words"),
    [
        *(({"share": share}, "outliers.share") for share in (0, 1, -0.1, 1.5, 50, "half", True)),
        ({"share": 0.001}, "no outlier"),
        ({"mix": "random"}, "'even' or 'shuffled'"),
        ({"score": "msp"}, "'energy' or 'entropy'"),
        ({"shares": 0.2}, "Did you mean 'share'"),
        ({"dataset": None}, "--set scenarios.mild.outliers.dataset=DIR"),
        ({"dataset": "nowhere"}, "no dataset at"),
    ],
)
def test_a_wrong_setting_is_refused_before_launch(lab, strangers, mixing, words):
    assert words in lab.refusal(scenarios=[{"name": "mild", "outliers": {"dataset": strangers} | mixing}])


def test_a_setting_beside_outliers_is_sent_under_them(lab, strangers):
    assert "`outliers: {share: 0.2}`" in lab.refusal(scenarios=[{"name": "mild", "outliers": strangers, "share": 0.2}])


def test_a_dry_run_shows_the_settings_of_both_protocols(lab, strangers):
    shown = lab.run("--dry-run", scenarios=[scenario(strangers) | {"stream_speed": 0.5}], methods=["source"]).out
    assert "stream_speed=0.5 backward_cost=1.5 outliers.share=0.5 outliers.mix=even outliers.score=energy" in shown


def test_data_that_cannot_serve_is_refused_before_launch(lab, strangers, corrupted):
    assert "also test images" in lab.refusal(scenarios=[scenario(lab.dataset)])
    assert "no part day" in lab.refusal(scenarios=[scenario(corrupted[1])])
    for key in ("dataset", "clean_dataset", "probe_dataset"):
        assert f"{key}: {strangers} has no labels" in lab.refusal(**{key: strangers})
    assert "all outliers" in lab.refusal(
        limit=1, seeds=[1, 2], scenarios=[scenario(strangers, share=0.9, mix="shuffled")]
    )
    twins = [scenario(strangers, score=score) | {"label": "same"} for score in ("energy", "entropy")]
    assert "`label`" in lab.refusal(scenarios=twins)


def test_a_method_does_not_study_the_outliers_of_its_stream(lab, tmp_path):
    clean = builders.image_folder(tmp_path / "clean", seed=5).location
    grid = {"clean_dataset": clean, "methods": [{"name": "eata", "fisher_samples": 4}]}
    assert "must not see" in lab.refusal(**grid, scenarios=[scenario(clean)])


def test_a_plug_in_that_records_under_a_name_of_the_scenario_is_refused_before_launch(lab, strangers):
    lab.write("spy.py", SPY.replace("brightness", "energy"))
    scenarios = [{"name": "mild", "label": "closed"}, scenario(strangers)]
    assert "already have a column 'energy'" in lab.refusal(methods=["spy.py:Spy"], scenarios=scenarios)
    lab.run("--only", "scenario=closed", "--dry-run", methods=["spy.py:Spy"], scenarios=scenarios)
