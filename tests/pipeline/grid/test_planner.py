import shutil

import numpy as np
import pytest

from pipeline.plan.selection import select, shard_of
from tests.pipeline.data import builders
from tests.pipeline.lab import KWARGS, toy_model


def test_the_streams_are_the_product_of_the_axes(lab):
    plan = lab.plan(domains="all", seeds=[1, 2], scenarios=["mild", "label_shift", "mixed"], methods=["bn", "DeYO"])
    assert len({stream.id for stream in plan.streams}) == len(plan.streams) == 2 * 2 * (2 + 2 + 1)
    assert {(stream.scenario.name, stream.corruption, stream.samples) for stream in plan.streams} == {
        *(("mild", domain, 60) for domain in ("day", "night")),
        *(("label_shift", domain, 120) for domain in ("day", "night")),
        ("mixed", "all", 120),
    }
    assert {stream.method.label for stream in plan.streams} == {"bn", "deyo"}


def test_the_papers_settings_are_filled_in_and_shown(lab):
    grid = {"scenarios": ["mild", "batch_size_1"], "methods": ["deyo"]}
    mild, single = (stream.method.settings for stream in lab.plan(**grid).streams)
    assert (mild["lr"], mild["plpd_threshold"]) == (2.5e-4, 0.3)
    assert (single["lr"], single["plpd_threshold"]) == (2 * 2.5e-4 / 32, 0.2)
    assert lab.ids(scenarios=[{"name": "mild", "batch_size": 1}], methods=["deyo"]) == lab.ids(
        scenarios=[{"name": "mild", "batch_size": 1}], methods=[{"name": "deyo", **single}]
    )
    shown = lab.run("--dry-run", **grid).out
    assert "input_size=32" in shown
    assert "lr=1.5625e-05" in shown
    assert "2 streams of 120 images" in shown
    assert not lab.out.exists()


def test_an_id_ignores_paths_labels_spelled_out_defaults_and_the_cluster(lab):
    shutil.copytree(lab.dataset, lab.path / "copy")
    shutil.copy(lab.model["checkpoint"], lab.path / "copy.bin")
    assert lab.ids(methods=["tent"]) == lab.ids(
        name="other",
        dataset="copy",
        models=[lab.model | {"checkpoint": "copy.bin", "label": "other"}],
        methods=[{"name": "Tent", "label": "mine", "layers": "lower", "lr": 2.5e-4 / 4}],
        threads_per_worker=2,
        checkpoint_seconds=5,
        compile=True,
        limit=60,
    )


def test_an_id_changes_with_all_that_decides_the_result(lab):
    other_data = builders.image_folder(lab.path / "other", domains=["train", "day"], per_class=20, seed=1).location
    changes = [
        {},
        {"seeds": [2]},
        {"domains": ["night"]},
        {"dataset": other_data},
        {"limit": 10},
        {"subset": 10},
        {"precision": "bf16"},
        {"scenarios": [{"name": "mild", "batch_size": 4}]},
        {"methods": ["deyo"]},
        {"models": [lab.model | {"mean": [0.5, 0.5, 0.5]}]},
        {"models": [toy_model(lab.path / "other.safetensors", seed=1)]},
    ]
    assert len({lab.ids(**change)[0] for change in changes}) == len(changes)


def test_a_methods_revision_is_in_the_id(lab, monkeypatch):
    before = lab.ids()
    monkeypatch.setattr("deyo.DeYO.revision", 99)
    assert lab.ids() != before


def test_sweeps_and_namesakes_get_their_own_labels(lab):
    methods = [{"name": "deyo", "plpd_threshold": {"sweep": [0.2, 0.4]}}, "tent", {"name": "tent", "lr": 0.1}]
    labels = [stream.method.label for stream in lab.plan(methods=methods).streams]
    assert labels == ["deyo (plpd_threshold=0.2)", "deyo (plpd_threshold=0.4)", "tent", "tent (lr=0.1)"]
    ratios = [{"name": "label_shift", "imbalance_ratio": {"sweep": [1, 10]}}]
    assert [stream.scenario.imbalance_ratio for stream in lab.plan(scenarios=ratios).streams] == [1, 10]


def test_a_stream_under_two_labels_runs_once_and_has_both_rows(lab):
    table = lab.run(methods=["deyo", {"name": "deyo", "plpd_threshold": {"sweep": [0.3]}}]).out
    results = lab.results()
    assert (results["stream_id"].nunique(), results["derived"].tolist()) == (1, [False, True])
    assert "deyo (plpd_threshold=0.3)" in table


def test_only_gives_a_method_its_settings_for_each_model(lab):
    models = [lab.model, toy_model(lab.path / "b.safetensors", seed=1) | {"label": "b"}]
    methods = [{"name": "tent", "lr": lr, "only": {"model": model}} for model, lr in (("toy", 0.1), ("b", 0.2))]
    streams = lab.plan(models=models, methods=methods).streams
    found = [(stream.model.label, stream.method.label, stream.method.settings["lr"]) for stream in streams]
    assert found == [("toy", "tent", 0.1), ("b", "tent", 0.2)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"methods": ["dayo"]}, "unknown method 'dayo'. Did you mean 'deyo'?"),
        ({"methods": [{"name": "deyo", "plpd_treshold": 1}]}, "plpd_threshold"),
        ({"methods": [{"name": "deyo", "entropy_threshold": 2}]}, "entropy_threshold"),
        ({"methods": [{"name": "tent", "lr": [0.1, 0.2]}]}, "lr"),
        ({"methods": [{"name": "tent", "only": {"model": "tyo"}}]}, "Did you mean 'toy'?"),
        ({"methods": [{"name": "tent", "label": "a"}, {"name": "bn", "label": "a"}]}, "`label`"),
        ({"methods": ["eata"]}, "needs 2,000 clean images, and toy has 60"),
        ({"models": ["resnet50-gnn"]}, "Did you mean 'resnet50-gn'?"),
        ({"models": ["resnet18.a9_in1k"]}, "unknown weights"),
        ({"models": ["resnet18"]}, "the model has 1000 classes, and toy needs 3"),
        ({"models": [{"name": "resnet18", "kwargs": {"num_classes": 3}}]}, "a random classifier"),
        ({"models": [{"name": "resnet18", "kwargs": {"clases": 3}}]}, "clases"),
        ({"models": [{"name": "resnet18", "checkpoint": "absent.pt"}]}, "absent.pt does not exist"),
        ({"models": [{"name": "resnet18", "kwargs": {"act_layer": "rellu"}}]}, "rellu"),
        ({"models": [{"name": "resnet18", "kwargs": {"checkpoint_path": "a.pt"}}]}, "Use `checkpoint`"),
        ({"dataset": "~nobody-at-all/shards"}, "~nobody-at-all/shards names the home folder"),
        ({"scenarios": ["mixed"], "domains": ["all", "day"]}, "names a part twice"),
        ({"scenarios": ["label-shift"]}, "Did you mean 'label_shift'?"),
        ({"scenarios": ["replay"]}, "scenarios.replay.order: missing"),
        ({"scenarios": [{"name": "mild", "imbalance_ratio": 3}]}, "only `label_shift`"),
        ({"domains": ["nigth"]}, "Did you mean 'night'?"),
        ({"domains": ["train"]}, "training split"),
        ({"dataset": "absent"}, "no dataset at"),
        ({"subset": 61}, "is 61, but the part has 60"),
        ({"subset": "absent.txt"}, "cannot read"),
        ({"seeds": list(range(11_000)), "methods": ["bn"] * 10}, "the limit is 100,000"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(lab, changes, message):
    said = lab.refusal(**changes)
    assert message in said
    assert "grid.yaml" in said


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--only", "method=dyo"], "Did you mean 'deyo'?"),
        (["--only", "metod=deyo"], "Did you mean 'method'?"),
        (["--only", "deyo"], "AXIS=VALUE"),
        (["--shard", "3/3"], "I from 0"),
        (["--address", "auto"], "--in-process"),
        (["--tracking-uri", "mlruns"], "not a tracking URI"),
    ],
)
def test_bad_flags_are_refused(lab, flags, message):
    assert message in lab.refusal(*flags)


def test_eata_without_clean_data_names_the_counts_and_the_ways_out(lab):
    no_training = builders.image_folder(lab.path / "test", per_class=4).location
    said = lab.refusal(dataset=no_training, domains=None, methods=["eata"])
    assert all(words in said for words in ("2,000", "has 0", "clean_dataset", "fisher_weight: 0"))
    same_images = {"dataset": no_training, "clean_dataset": no_training, "domains": None}
    assert "12 of the test images" in lab.refusal(**same_images, methods=[{"name": "eata", "fisher_samples": 4}])
    assert lab.plan(dataset=no_training, domains=None, methods=[{"name": "eata", "fisher_weight": 0}]).streams


def test_a_model_with_10_classes_is_refused_on_imagenet(lab):
    dataset = builders.imagenet_c(lab.path / "c").location
    said = lab.refusal(dataset=dataset, domains=None, models=[toy_model(lab.path / "ten.pt", num_classes=10)])
    assert "has 10 classes, and imagenet-c needs 1000" in said


def test_a_limit_beyond_the_stream_is_told_with_both_counts(lab):
    assert "limit is 500, but a mild stream has 50 images" in lab.run(limit=500, subset=50).err
    assert lab.results()["samples"].tolist() == [50]


def test_weights_that_cannot_be_had_are_named_and_nothing_stands_in(lab, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(lab.path / "empty"))
    grid = {"dataset": builders.imagenet_c(lab.path / "c").location, "domains": None, "models": ["resnet18-bn"]}
    grid["methods"] = ["source"]
    assert "resnet18.tv_in1k, not cached" in lab.run("--dry-run", **grid).out
    said = lab.refusal(**grid)
    assert "resnet18.tv_in1k cannot be had" in said
    assert "checkpoint:" in said


def test_a_timm_name_is_pinned_to_its_tag_and_keeps_its_own_preprocessing(lab):
    dataset = builders.image_folder(lab.path / "val", classes=builders.WNIDS).location
    plain, preset = (
        s.model for s in lab.plan(dataset=dataset, domains=None, models=["resnet18", "resnet18-bn"]).streams
    )
    assert (plain.architecture, plain.preprocessing.interpolation) == ("resnet18.a1_in1k", "bicubic")
    assert (preset.preprocessing.crop_pct, preset.preprocessing.interpolation) == (0.875, "bilinear")


def test_a_replay_order_is_in_the_id_by_its_content(lab):
    ids = []
    for name, order in (("a.npy", [3, 1, 2]), ("b.npy", [3, 1, 2]), ("a.npy", [1, 2, 3])):
        np.save(lab.path / name, np.array(order, dtype=float))
        ids += lab.ids(scenarios=[{"name": "replay", "order": name}])
    assert ids[0] == ids[1] != ids[2]


def test_a_recipe_is_in_the_id(lab):
    model = {"name": "resnet18", "kwargs": KWARGS, "input_size": 32}
    recipes = [{"epochs": 1}, {"epochs": 2}, {"epochs": 1, "seed": 1}, {"epochs": 1, "pretrained": False}]
    assert len({lab.ids(models=[model | {"train": recipe}])[0] for recipe in recipes}) == 4


def test_shards_split_the_grid_evenly_and_keep_shared_work_together(lab):
    plan = lab.plan(domains="all", seeds=list(range(6)), methods=["source", "tent", "deyo"])
    shards = [shard_of(plan, f"{index}/3") for index in range(3)]
    assert sorted(name for shard in shards for name in shard) == sorted(stream.id for stream in plan.streams)
    loads = [sum(stream.cost for stream in plan.streams if stream.id in shard) for shard in shards]
    assert max(loads) < 1.2 * min(loads)
    shared = {stream.id for stream in select(plan.streams, ["method=source", "domain=day"])}
    assert any(shared <= set(shard) for shard in shards)


def test_a_method_whose_only_matches_no_stream_is_named(lab):
    methods = ["bn", {"name": "tent", "only": {"corruption": "night"}}]
    assert "matches no stream of this grid: tent." in lab.run("--dry-run", methods=methods).err
