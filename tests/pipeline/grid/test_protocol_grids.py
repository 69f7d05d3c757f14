"""The bundled grids of other papers' protocols, run from end to end on small stand-ins."""

import numpy as np
import pytest
import torch

import pipeline
from pipeline.data.corruptions import CORRUPTIONS
from pipeline.grid.load import read_grid
from pipeline.models.cifar import CIFAR_NETWORKS
from pipeline.store.folder import RunFolder
from tests.pipeline.data import builders
from tests.pipeline.lab import deyo, toy_model
from tests.pipeline.tables.reading import means

pytestmark = pytest.mark.slow


def run(name, dataset, out, *settings):
    """The folder of a run of all the grid's methods, on one seed and with cheap settings."""
    methods = {entry["name"] for entry in read_grid(name)["methods"]}
    cheap = {"eata": "fisher_samples=4", "unient": "fisher_samples=4", "cotta": "views=2"}
    settings += ("seeds=1", "threads_per_worker=1", *(f"methods.{m}.{cheap[m]}" for m in methods & cheap.keys()))
    flags = [word for setting in settings for word in ("--set", setting)]
    ended = deyo("run", name, "--dataset", dataset, "--out", out, "--in-process", "--tracking-uri", "none", *flags)
    assert ended.code == 0, ended.err
    assert {stream.method.name for stream in RunFolder(out).plan.streams} == methods
    return RunFolder(out)


@pytest.fixture(scope="module")
def imagenet_c(tmp_path_factory):
    path = tmp_path_factory.mktemp("imagenet-c")
    dataset = builders.imagenet_c(path / "c", corruptions=CORRUPTIONS, severities=range(1, 6), per_class=1)
    clean = builders.image_folder(path / "val", classes=builders.WNIDS)
    model = toy_model(path / "toy.safetensors", num_classes=1000)
    return dataset.location, f"clean_dataset={clean.location}", f"models={model}"


@pytest.mark.parametrize(
    ("name", "visits", "passes", "first", "columns"),
    [
        ("ptta", 15, 15, "motion_blur", 16),
        ("gradual", 135, 135, "gaussian_noise", 16 + 16),
        ("recurring", 20, 300, "motion_blur", 16 + 21),
    ],
)
def test_the_imagenet_c_grids(tmp_path, imagenet_c, name, visits, passes, first, columns):
    dataset, *settings = imagenet_c
    folder = run(name, dataset, tmp_path, *settings, "subset=null")
    for stream in folder.plan.streams:
        rows = folder.predictions(stream).to_pandas()
        assert (len(rows), rows.visit.max(), rows.corruption[0]) == (3 * passes, visits, first)
        assert set(rows.corruption) == set(CORRUPTIONS)
    cells = means(folder)
    assert len(cells) == columns * len(folder.plan.streams)
    assert None not in cells.values()


def test_the_open_set_grid(tmp_path, imagenet_c):
    dataset, *settings = imagenet_c
    builders.pack("unlabelled", [builders.class_folders(tmp_path / "o", seed=9)], tmp_path / "outliers")
    outliers = f"scenarios.continual.outliers.dataset={tmp_path}/outliers"
    folder = run("open-set", dataset, tmp_path / "run", *settings, "subset=null", outliers)
    for stream in folder.plan.streams:
        assert folder.predictions(stream)["outlier"].to_pylist() == [False, True] * 45
        assert (stream.scenario.batch_size, stream.scenario.outliers.score) == (64, "energy")
    assert pipeline.load_results(folder.path)[["accuracy", "auroc", "fpr95", "oscr", "h_score"]].notna().all(axis=None)


def test_the_time_limited_grid(tmp_path, imagenet_c):
    dataset, *settings = imagenet_c
    folder = run("time-limited", dataset, tmp_path, *settings, "corruptions=fog", "scenarios.mild.batch_size=2")
    missed = pipeline.load_results(folder.path).set_index(["method", "scenario"]).missed_percent
    assert missed["tent"].fillna(-1).round().tolist() == [-1, 0, 33, 33]
    assert missed["source"].fillna(-1).tolist() == [-1, 0, 0, 0]


def test_the_open_set_grid_is_planned_before_its_data_is_there(lab):
    few = ["--dry-run", "--set", "methods=tent", "--set", "seeds=1", "--set", "corruptions=[fog, snow]"]
    ended = deyo("run", "open-set", *few)
    assert "imagenet-o-c" in ended.err and "1 stream of 20,000 images" in ended.out
    assert "1 stream of 10,000 images" in deyo("run", "open-set", *few, "--set", "scenarios=continual").out


@pytest.mark.parametrize(
    ("classes", "network", "small"),
    [
        (10, "wrn28-cifar10", {"depth": 10, "widen_factor": 1}),
        (100, "resnext29-cifar100", {"depth": 11, "cardinality": 1, "base_width": 4}),
    ],
)
def test_the_cifar_grids(tmp_path, classes, network, small):
    (source := tmp_path / "arrays").mkdir()
    np.save(source / "labels.npy", np.tile([0, classes - 1], 5))
    for seed, name in enumerate(CORRUPTIONS):
        np.save(source / f"{name}.npy", np.random.RandomState(seed).randint(256, size=(10, 32, 32, 3), dtype=np.uint8))
    dataset = builders.pack("cifar-c", [source], tmp_path / "shards", severities=[5]).location
    torch.manual_seed(0)
    model = CIFAR_NETWORKS[network](**small).eval()
    torch.save({"state_dict": torch.nn.DataParallel(model).state_dict(), "epoch": 100}, tmp_path / "model.pt")

    name, size = f"cifar{classes}c", f"models.0.kwargs={small}"
    refusal = deyo("run", name, "--dataset", dataset, "--out", tmp_path / "run", "--set", size).err
    assert f"--set models.{network}.checkpoint=FILE" in refusal
    weights = f"models.{network}.checkpoint={tmp_path}/model.pt"
    folder = run(name, dataset, tmp_path / "run", size, weights, "save_logits=true")
    streams = {(s.method.name, s.scenario.name, s.corruption): s for s in folder.plan.streams}
    assert len(streams) == 3 * 15 + 4
    assert {stream.scenario.batch_size for stream in streams.values()} == {200}
    assert [part.name for part in streams["cotta", "continual", "all"].parts] == list(CORRUPTIONS)
    tent = streams["tent", "continual", "all"].method.settings
    assert (tent["optimizer"], tent["lr"], tent["layers"]) == ("adam", 1e-3, "all")

    # The network gets the arrays' own pixels in [0, 1], as RobustBench feeds them.
    rows = folder.predictions(streams["source", "mild", "fog"]).sort_by("key")
    pixels = torch.from_numpy(np.load(source / "fog.npy")[8:]).permute(0, 3, 1, 2) / 255
    torch.testing.assert_close(torch.tensor(rows["logits"].to_pylist()), model(pixels))


def test_a_cifar_grid_is_planned_before_its_data_and_weights_are_there(lab):
    ended = deyo("run", "cifar100c", "--dry-run", "--set", "methods=tent", "--set", "seeds=1")
    assert "random weights stand in for those of resnext29-cifar100" in ended.err
    assert "16 streams of 300,000 images" in ended.out
