"""The stream loop against the library, called by hand on the same images."""

import threading
import weakref
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms

import deyo
from cluster import in_process
from cluster.sizing import Shape
from deyo.catalogue import BUILT_IN
from pipeline.packing import imagenet
from pipeline.store.folder import RunFolder
from pipeline.worker import actor, loop
from tests.deyo.support import cheap
from tests.pipeline.data import builders
from tests.pipeline.lab import LEARNING, predictions, toy_model, toy_network, toy_vit

SETTINGS = {key: value for key, value in LEARNING.items() if key != "name"}

WIDTH = """
import deyo

class Width(deyo.Source):
    def step(self, images):
        logits = self.model(images)
        self.record(width=logits.shape[1])
        return logits
"""

OUTSIDE = """
import deyo, torch

class Shift(deyo.Method):
    def setup(self):
        self.model.requires_grad_(False)
        self.shift = torch.nn.Parameter(torch.zeros(3))

    def step(self, images):
        self.update(deyo.entropy(logits := self.model(images) + self.shift))
        return logits

class Idle(deyo.Method):
    def step(self, images):
        return self.model(images)
"""


def tables(lab):
    folder = RunFolder(lab.out)
    return [folder.predictions(stream) for stream in folder.plan.streams]


def logits_of(table):
    return torch.tensor(table["logits"].to_pylist())


def test_a_stream_is_the_method_applied_to_the_seeds_permutation(lab):
    lab.run(save_logits=True)
    (table,), (row,) = tables(lab), lab.results().to_dict("records")
    files = sorted(Path(f"{lab.dataset}-source", "day").glob("*/*"))
    order = np.random.RandomState(1).permutation(60)
    load = transforms.Compose(
        [transforms.ToTensor(), transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
    )
    method, logits, selected = deyo.DeYO(toy_network(), seed=1, batch_size=8, **SETTINGS), [], []
    for batch in torch.stack([load(Image.open(files[index])) for index in order]).split(8):
        logits.append(method(batch))
        selected += method.records["selected"].tolist()
    logits = torch.cat(logits)

    torch.testing.assert_close(logits_of(table), logits, atol=1e-3, rtol=0)
    assert table["position"].to_pylist() == list(range(60))
    assert table["key"].to_pylist() == [f"{files[index].parent.name}/{files[index].name}" for index in order]
    assert table["label"].to_pylist() == (order // 20).tolist()
    assert table["selected"].to_pylist() == selected
    assert 0 < sum(selected) < 60
    np.testing.assert_allclose(table["entropy"], deyo.entropy(logits), atol=1e-3)
    assert row["accuracy"] == pytest.approx(100 * np.mean(logits.argmax(1).numpy() == order // 20))
    assert (row["forward_images"], row["backward_images"]) == (method.forward_images, method.backward_images)
    assert row["seconds"] > 0
    assert row["peak_memory_mb"] > 0


@pytest.mark.slow
def test_every_method_runs_and_nothing_leaks_from_one_stream_to_the_next(lab):
    grid = lab.every_method()
    lab.run(**grid, limit=17, seeds=[1, 2])
    assert len(together := predictions(lab.out)) == 2 * len(BUILT_IN)
    lab.run(**grid | {"methods": grid["methods"][::-1]}, limit=17, seeds=[2], out=lab.path / "alone")
    assert predictions(lab.path / "alone").items() <= together.items()


@pytest.mark.parametrize("limit", [None, 10])
@pytest.mark.parametrize(("name", "settings"), [("Source", {}), ("MEMO", {"views": 2, "lr": 0.01})])
def test_a_derived_stream_equals_the_same_stream_computed_directly(lab, name, settings, limit):
    lab.write("direct.py", f"import deyo\nclass Direct(deyo.{name}): pass")  # A subclass does not inherit the promise.
    scenarios = ["label_shift", "batch_size_1", "mixed"]
    methods = [{"name": name, **settings}, {"name": "direct.py:Direct", **settings}]
    lab.run(methods=methods, scenarios=scenarios, domains=["night", "day"], subset=9, limit=limit, save_logits=True)
    found = {
        (s.method.label, s.scenario.name, s.corruption): table
        for s, table in zip(RunFolder(lab.out).plan.streams, tables(lab), strict=True)
    }
    for (method, *place), direct in found.items():
        if method == "Direct":
            derived = found[name.lower(), *place]
            assert derived.column_names == direct.column_names
            assert derived.select(["position", "key", "label"]) == direct.select(["position", "key", "label"])
            torch.testing.assert_close(logits_of(derived), logits_of(direct), atol=1e-4, rtol=0)


def test_shared_work_is_done_once_and_counted_once(lab):
    grid = {"methods": ["source"], "scenarios": ["mild", "label_shift"], "seeds": [1, 2]}
    lab.run(**grid)
    lab.run(**grid | {"seeds": [1, 2, 3]})
    results = lab.results()
    assert (results["samples"].sum(), results["forward_images"].sum()) == (540, 60)
    assert results["derived"].sum() == (results["seconds"] == 0).sum() == 5
    lab.run("--rerun", "--only", "seed=1", **grid)
    assert lab.results()["forward_images"].sum() == 60


def test_a_stream_over_several_computations_reports_how_all_of_them_ran(lab, monkeypatch):
    lab.run(methods=["source"], domains=["day"], gpus_per_worker=0)
    monkeypatch.setattr(in_process, "own_shape", lambda threads, gpus: Shape(threads, 0.5, gpu_optional=True))
    monkeypatch.setattr(loop, "device_name", lambda device: "another")
    monkeypatch.setattr(loop, "peak_memory_mb", lambda device: 1e9)
    lab.run(methods=["source"], domains=["day", "night"], scenarios=["continual"])
    (row,) = lab.results().itertuples()
    assert (row.shared_device, row.environment_device, row.peak_memory_mb) == (True, "cpu | another", 1e9)


def test_a_limit_computes_no_more_than_it_needs(lab):
    lab.run(methods=["source"], limit=7)
    assert lab.results()["forward_images"].tolist() == [7]


def test_replay_follows_the_file_and_a_subset_its_keys(lab):
    np.save(lab.path / "order.npy", np.array([2.0, 0.0, 2.0]))
    (lab.path / "keys.txt").write_text("fox/001.jpg\r\ncat/003.jpg\r\n\r\ndog/000.jpg\r\n", encoding="utf-8-sig")
    lab.run(scenarios=[{"name": "replay", "order": "order.npy"}], subset="keys.txt", methods=["source", "bn"])
    assert [table["key"].to_pylist() for table in tables(lab)] == [["fox/001.jpg", "cat/003.jpg", "fox/001.jpg"]] * 2


def test_continual_goes_through_the_domains_as_listed_and_scores_each(lab):
    printed = lab.run(scenarios=["continual"], domains=["night", "day"]).out
    (table,), folder = tables(lab), RunFolder(lab.out)
    assert table["corruption"].to_pylist() == ["night"] * 60 + ["day"] * 60
    right = np.equal(table["label"], table["prediction"])
    expected = {"night": 100 * right[:60].mean(), "day": 100 * right[60:].mean()}
    assert folder.result(folder.plan.streams[0]).scores.corruption_accuracy == pytest.approx(expected)
    assert "night" in printed


def test_logits_are_cut_to_the_datasets_classes_before_a_method_sees_them(lab):
    wnids, everything = imagenet.wnids("imagenet-r"), imagenet.wnids()
    dataset = builders.image_folder(lab.path / "r", classes=wnids, per_class=1).location
    whole = builders.image_folder(lab.path / "whole", classes=wnids[:1], per_class=1).location
    lab.write("width.py", WIDTH)
    grid = {"domains": None, "models": [toy_model(lab.path / "w", num_classes=1000)], "methods": ["width.py:Width"]}
    lab.run(dataset=dataset, save_logits=True, **grid)
    (cut,) = tables(lab)
    lab.run(dataset=whole, save_logits=True, **grid)
    assert set(cut["width"].to_pylist()) == {200}
    expected = logits_of(tables(lab)[0])[0, [everything.index(wnid) for wnid in wnids]]
    torch.testing.assert_close(logits_of(cut)[cut["label"].to_pylist().index(0)], expected, atol=1e-4, rtol=0)


@pytest.mark.slow
def test_the_fisher_is_reused_only_where_its_inputs_are_the_same(lab, monkeypatch):
    studied, study = [], deyo.EATA.study
    monkeypatch.setattr(deyo.EATA, "study", lambda self, batches: (studied.append(1), study(self, batches)))
    eata = {"name": "eata", "fisher_samples": 16, "entropy_threshold": 0.9, "similarity_threshold": 1.0}
    swept = eata | {"lr": {"sweep": [0.01, 0.02]}, "layers": {"sweep": ["all", "lower"]}}
    scenarios = [{"name": "mild", "batch_size": {"sweep": [4, 8]}}]
    lab.run(methods=[swept], domains="all", seeds=[1, 2], scenarios=scenarios, limit=16)
    assert (len(lab.results()), len(studied)) == (32, 8)
    reused = predictions(lab.out)
    monkeypatch.setattr(deyo.EATA, "preparation_key", lambda self: None)
    lab.run("--rerun", "--only", "seed=2", methods=[swept], domains="all", seeds=[1, 2], scenarios=scenarios, limit=16)
    assert len(studied) == 24
    assert predictions(lab.out) == reused


def test_nan_logits_count_as_wrong_and_flag_the_stream(lab):
    step = "return self.model(x) * (float('nan') if self.position >= 16 else 1)"
    lab.write("nan.py", f"import deyo\nclass Nan(deyo.BN):\n def step(self, x): {step}")
    assert "Collapsed" in lab.run(methods=["nan.py:Nan"]).out
    assert set(tables(lab)[0]["prediction"].to_pylist()[16:]) == {-1}
    assert lab.results()["collapsed"].all()


def test_a_stream_that_never_selects_is_flagged(lab):
    lab.run(methods=[LEARNING, {"name": "deyo", "label": "strict", "plpd_threshold": 1.0}])
    assert lab.results()["never_selected"].tolist() == [False, True]
    assert lab.status()["flagged"][0]["flag"] == "never selected a sample"


def test_a_method_without_a_filter_that_can_never_step_is_flagged_too(lab):
    ends_at_one_pixel = toy_model(lab.path / "w", output_stride=32)
    lab.run(models=[ends_at_one_pixel], methods=["tent"], scenarios=["mild", "batch_size_1"], limit=8)
    assert lab.results()["never_selected"].tolist() == [False, True]


def test_a_part_that_comes_twice_is_looked_up_rightly_under_a_limit(lab):
    lab.write("direct.py", "import deyo\nclass Direct(deyo.Source): pass")
    grid = {"scenarios": ["continual"], "domains": ["all", "all"], "limit": 150, "save_logits": True}
    lab.run(methods=["source", "direct.py:Direct"], **grid)
    torch.testing.assert_close(*map(logits_of, tables(lab)), atol=1e-4, rtol=0)


def test_a_worker_builds_a_network_once_for_all_its_streams(lab, monkeypatch):
    monkeypatch.setattr(actor, "built", counted := Mock(wraps=actor.built))
    lab.run(seeds=[1, 2], methods=["bn", "tent"])
    assert counted.call_count == 1


@pytest.mark.parametrize(
    ("fast", "error"), [({"precision": "bf16"}, 0.1), pytest.param({"compile": True}, 1e-3, marks=pytest.mark.slow)]
)
def test_a_transformer_adapts_alike_on_the_opt_in_paths(lab, fast, error):
    grid = {"models": [toy_vit(lab.path / "vit")], "methods": [{"name": "tent", "lr": 0.1}], "save_logits": True}
    lab.run(limit=24, **grid)
    exact = logits_of(tables(lab)[0])
    lab.run("--rerun", limit=24, **grid | fast)
    torch.testing.assert_close(logits_of(tables(lab)[0]), exact, atol=error, rtol=0)
    assert lab.results().environment_compile.item() == str("compile" in fast)


def test_bf16_is_close_to_float32_and_marked(lab):
    lab.run(methods=["bn"], save_logits=True)
    exact = logits_of(tables(lab)[0])
    assert "bf16" in lab.run(methods=["bn", LEARNING], save_logits=True, precision="bf16").out
    assert 1e-4 < (logits_of(tables(lab)[0]) - exact).abs().mean() < 0.1


def test_asking_for_logits_later_computes_them(lab):
    lab.run(methods=["source", "bn"])
    assert "2 of 2 streams to run" in lab.run(methods=["source", "bn"], save_logits=True).err
    assert all("logits" in table.column_names for table in tables(lab))
    assert lab.results()["forward_images"].tolist() == [60, 60]
    assert "0 of 2 streams to run" in lab.run(methods=["source", "bn"]).err


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_gpu_repeats_its_bits_and_agrees_with_the_cpu(lab):
    grid = {**lab.every_method(settings=cheap), "limit": 24, "save_logits": True}
    lab.run(**grid, gpus_per_worker=0)
    on_cpu = [logits_of(table) for table in tables(lab)]
    lab.run("--rerun", **grid)
    first = predictions(lab.out)
    for table, expected in zip(tables(lab), on_cpu, strict=True):
        torch.testing.assert_close(logits_of(table), expected, atol=1e-2, rtol=0)
    lab.run("--rerun", **grid)
    assert predictions(lab.out) == first
    assert set(lab.results()["environment_device"]) == {torch.cuda.get_device_name()}


def test_a_finished_streams_network_is_freed_before_the_next_one_starts(lab, monkeypatch):
    models, alive = [], []

    def setup(self):
        self.model.fc.register_forward_hook(lambda *_: setattr(self, "calls", 1))  # A cycle of a plug-in's own.
        if threading.current_thread().name == "job":
            alive.append(sum(model() is not None for model in models))
            models.append(weakref.ref(self.model))

    monkeypatch.setattr(deyo.Tent, "setup", setup)
    lab.run(methods=["tent"], seeds=[1, 2, 3], limit=8)
    assert alive == [0, 0, 0]


def test_a_plug_in_knows_the_images_size_in_setup(lab, monkeypatch):
    sizes = set()
    monkeypatch.setattr(deyo.Tent, "setup", lambda self: sizes.add(self.image_hw))
    lab.run(methods=["tent"], limit=1)
    assert sizes == {(32, 32)}


OWN_WORDS = """
import deyo

class Ours(deyo.Method):
    class Settings(deyo.Method.Settings):
        image_hw: int = 3
        chosen_by: str = "entropy"
        latex_label: str = ""

    def step(self, images):
        self.record(side=self.settings.image_hw)
        return self.model(images)
"""


def test_a_plug_in_may_have_settings_with_names_that_the_first_release_left_free(lab):
    lab.write("ours.py", OWN_WORDS)
    lab.run(methods=["ours.py:Ours", {"name": "ours.py:Ours", "label": "five", "image_hw": 5}], limit=2)
    assert [each["side"] for each in predictions(lab.out).values()] == [[3, 3], [5, 5]]


def test_a_plug_in_that_learns_without_a_backward_pass_through_the_model_is_not_flagged(lab):
    lab.write("outside.py", OUTSIDE)
    lab.run(methods=["outside.py:Shift", "outside.py:Idle"], limit=8)
    assert lab.results()["never_selected"].tolist() == [False, True]
