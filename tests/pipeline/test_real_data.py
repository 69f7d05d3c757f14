"""The bundled grids on real photographs and digits, with real weights."""

import gzip
import tarfile

import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from torchvision.transforms.functional import normalize, to_tensor

import pipeline
from pipeline.store.folder import RunFolder
from tests.pipeline.data import builders
from tests.pipeline.lab import deyo, interrupt_after_epoch
from tests.shared import hub_weights, shared

pytestmark = pytest.mark.slow
WEIGHTS = "resnet18.a1_in1k"
SMALL = f"models={{name: {WEIGHTS}, input_size: 64}}"


def succeed(*arguments):
    ended = deyo(*arguments)
    assert ended.code == 0, ended.err
    return ended


def settings(*assignments):
    return [word for assignment in assignments for word in ("--set", assignment)]


@pytest.fixture(scope="module")
def weights():
    hub_weights(WEIGHTS)


@pytest.fixture(scope="module")
def photos(tmp_path_factory, weights):
    path = tmp_path_factory.mktemp("photos")
    succeed("pack", "imagenet-c", *sorted(shared("data/photos/corrupted").glob("*.tar")), "--out", path / "c")
    succeed("pack", "image-folder", shared("data/photos/val"), "--out", path / "val")
    succeed("verify", path / "c")
    return path


def swapped(grid, photos, out, *more):
    changes = settings(f"clean_dataset={photos / 'val'}", f"models={WEIGHTS}", "seeds=2024", *more)
    return ["run", grid, "--dataset", photos / "c", "--out", out, "--in-process", *changes]


def test_the_source_model_on_ray_scores_what_plain_torchvision_does(lab, photos):
    grid = {"dataset": str(photos / "c"), "domains": None, "scenarios": None, "threads_per_worker": None}
    model = {"name": WEIGHTS, "label": "whole", "interpolation": "bilinear"}
    models = [model, model | {"label": "small", "input_size": 64, "crop_pct": 0.875}]
    methods = [{"name": name, "only": {"model": "small", "corruption": "brightness"}} for name in ("tent", "deyo")]
    methods.append({"name": "source", "only": {"model": "whole"}})
    driver = lab.start("run", lab.grid(**grid, models=models, methods=methods), "--out", lab.out)
    assert driver.wait() == 0, driver.log()
    grid |= {"models": [model], "methods": ["source"]}
    lab.run(out=lab.path / "3", **grid | {"domains": ["contrast", "jpeg_compression"], "severities": [3]})
    lab.run(out=lab.path / "clean", **grid | {"dataset": str(photos / "val"), "models": [model | {"crop_pct": 0.875}]})
    results = pd.concat([pipeline.load_results(out) for out in (lab.out, lab.path / "3", lab.path / "clean")])
    assert set(results.method) == {"source", "tent", "deyo"}
    found = results.fillna({"severity": 0}).query("method == 'source'").set_index(["corruption", "severity"])
    expected = pd.read_csv(shared("data/photos/expected-resnet18-source.csv"))
    assert len(found) == len(expected) == 18
    for part in expected.itertuples():
        assert found.accuracy[part.corruption, part.severity] == pytest.approx(part.correct, abs=1), part
    assert found.query("corruption != 'clean'").partial_data.all()


@pytest.mark.parametrize(("grid", "scenarios"), [("table1", 1), ("table5", 2)])
def test_an_imagenet_c_table_runs_with_the_model_swapped(lab, photos, grid, scenarios):
    command = swapped(grid, photos, lab.out, SMALL, "corruptions=[brightness, fog]", "methods.eata.fisher_samples=16")
    succeed(*command, *settings("limit=16"), "--only", "method=source,tent,eata,sar,deyo")
    assert lab.counts() == {"done": 10 * scenarios, "pending": 2 * scenarios}
    succeed(*command, *settings("limit=2", "methods.memo.views=8"), "--only", "method=memo")
    assert lab.results().samples.tolist() == [2] * 2 * scenarios
    assert "limit" in succeed("table", lab.out, "--paper").out


def test_the_papers_other_methods_run_on_a_whole_part(lab, photos):
    methods = "methods=[bn, sar, sentry, {name: eata, fisher_samples: 100}]"
    succeed(*swapped("table1", photos, lab.out, SMALL, "corruptions=brightness", methods))
    assert lab.counts() == {"done": 4}

    # Plain PyTorch in training mode gives the predictions under batch statistics.
    folder, network = RunFolder(lab.out), timm.create_model(WEIGHTS, pretrained=True).train()
    with tarfile.open(shared("data/photos/corrupted/weather.tar")) as archive:
        keys = folder.predictions(folder.plan.streams[0])["key"].to_pylist()[:64]
        images = (Image.open(archive.extractfile(f"brightness/5/{key}")) for key in keys)
        pixels = [to_tensor(image.resize((64, 64), Image.Resampling.BICUBIC)) for image in images]
    with torch.no_grad():
        logits = network(normalize(torch.stack(pixels), network.pretrained_cfg["mean"], network.pretrained_cfg["std"]))
    for stream in folder.plan.streams:  # No method has learnt anything before its first batch.
        assert folder.predictions(stream)["prediction"].to_pylist()[:64] == logits.argmax(1).tolist()


def test_the_continual_grid_runs(lab, photos):
    small = SMALL, "methods.cotta.views=2", "methods.eata.fisher_samples=100"
    succeed(*swapped("continual", photos, lab.out, "subset=null", "corruptions=[fog, snow]", *small))
    assert lab.results().samples.tolist() == [200] * 10
    assert "roid" in succeed("table", lab.out, "--metric", "ece").out


def test_the_ablations_run_and_each_gets_a_row(lab, photos):
    small = SMALL, "corruptions=brightness", "limit=16"
    table = succeed(*swapped("ablations", photos, lab.out, *small)).out
    labels = set(lab.results().method)
    assert len(labels) == 17
    assert all(label in table for label in labels)


def test_table3_trains_and_runs_on_a_stand_in(lab, weights, monkeypatch):
    succeed("pack", "waterbirds", builders.waterbirds_tree(lab.path / "birds"), "--out", "shards")
    changes = [f"models.0.name={WEIGHTS}", "models.0.train.epochs=2", "models.0.input_size=64", "seeds=1"]
    changes += ["methods.eata.fisher_samples=8", "methods.memo.views=2"]
    interrupt_after_epoch(1, monkeypatch)
    stopped = deyo("run", "table3", "--dataset", "shards", "--out", lab.out, "--in-process", *settings(*changes))
    assert stopped.code == 130
    resumed = succeed("resume", lab.out, "--in-process")
    assert ("epoch 1," in resumed.err, "epoch 2," in resumed.err) == (False, True)
    table = resumed.out
    assert "Worst" in table
    assert lab.results().worst_group_accuracy.notna().sum() == 7
    assert RunFolder(lab.out).plan.streams[-1].method.settings["lr"] == 5 * 2.5e-4


@pytest.mark.xdist_group(__name__)  # Groups start first. Started last, this test would end long after all others.
def test_colored_mnist_agrees_with_the_authors_code(lab, real_colored_mnist):
    (lab.path / "model").write_bytes(gzip.decompress(shared("colored-mnist/resnet18.safetensors.gz").read_bytes()))
    model = "models={name: resnet18-bn, kwargs: {num_classes: 2}, checkpoint: model}"
    changes = settings(model, "seeds=2024", "methods=[source, tent, deyo]")
    succeed("run", "table2", "--dataset", real_colored_mnist, "--out", lab.out, "--in-process", *changes)
    expected = pd.read_csv(shared("colored-mnist/expected.csv")).set_index(["method", "seed"])
    assert lab.counts() == {"done": 3}
    for row in lab.results().itertuples():
        theirs = expected.loc[row.method, row.seed]
        for metric in ("accuracy", "group_mean_accuracy", "worst_group_accuracy"):
            assert getattr(row, metric) == pytest.approx(theirs[metric], abs=theirs.tolerance)
