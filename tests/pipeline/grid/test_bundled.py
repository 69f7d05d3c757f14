"""The bundled grids against the paper's published rows. Planning needs no weights."""

import dataclasses
import hashlib
import itertools
import re

import pytest
import timm

from deyo.catalogue import FOR_ANY_MODEL
from pipeline.data.corruptions import CORRUPTIONS
from pipeline.driver.planning import Request, make_plan
from pipeline.driver.stand_ins import DATASETS
from pipeline.grid.load import bundled_grids, read_grid
from pipeline.grid.schema import Grid
from pipeline.packing.kinds import colored_mnist
from pipeline.packing.staging import write_dataset
from pipeline.packing.stand_ins import benchmarks
from pipeline.tables.paper import published
from tests.pipeline.data import builders
from tests.pipeline.lab import deyo
from tests.pipeline.plan.test_pinned import WNIDS, pack, write_images

FEW_CLEAN = "methods.eata.fisher_samples=4"
FEW_CLEAN_FOR_ALL = [f"methods.{name}.fisher_samples=4" for name in ("eata", "unient")]
FEW_CLEAN_FOR_ALL += [f"methods.{name}.source_samples=4" for name in ("foa", "dpcore")]


@pytest.fixture(autouse=True)
def narrow_networks(monkeypatch):
    """The presets with few weights, since these tests are about the grids. test_pinned.py plans the whole ones."""
    create = timm.create_model

    def narrow(name, **kwargs):
        vit, resnet = {"depth": 4, "embed_dim": 12}, {"layers": [1] * 4, "channels": [32] * 4}
        return create(name, **kwargs, **vit if name.startswith("vit") else resnet)

    monkeypatch.setattr(timm, "create_model", narrow)


def few_colored_digits(path):
    """ColoredMNIST as it is packed, but with 8 images in each split: blank ones, and noise to test on."""
    for role, name, size in (("images", "train-images-idx3-ubyte", 28 * 28), ("labels", "train-labels-idx1-ubyte", 1)):
        builders.write(path / "idx" / name, colored_mnist.HEADERS[role] + bytes(60_000 * size))
    contents = colored_mnist.read([str(path / "idx")])
    contents.manifest.name = "colored-mnist"
    first = list(itertools.islice(contents.samples, 100))
    few = [s for label in (0, 1) for s in [s for s in first if s.label == label][:4]]
    noise = builders.encoded(builders.picture(0, size=28))
    samples = [*few, *(dataclasses.replace(sample, part="test", image=noise) for sample in few)]
    return write_dataset(dataclasses.replace(contents, samples=iter(samples), total=16), path / "shards", 1).location


@pytest.fixture(scope="module")
def plan_of(tmp_path_factory):
    path = tmp_path_factory.mktemp("bundled")
    corrupted = builders.imagenet_c(path / "c", corruptions=(*CORRUPTIONS, "spatter"), per_class=2).location
    clean = f"clean_dataset={builders.image_folder(path / 'val', classes=builders.WNIDS).location}"
    birds = builders.waterbirds(path / "birds").location
    arguments = {
        "table1": (corrupted, [clean, FEW_CLEAN]),
        "table5": (corrupted, [clean, FEW_CLEAN]),
        "table2": (few_colored_digits(path / "digits"), [FEW_CLEAN]),
        "table3": (birds, [FEW_CLEAN]),
        "leaderboard": (corrupted, [clean, *FEW_CLEAN_FOR_ALL]),
        "ablations": (corrupted, []),
        "continual": (corrupted, [clean, FEW_CLEAN, "subset=null"]),
    }
    return lambda name: make_plan(Request(name, path / "run", *arguments[name])).plan


@pytest.mark.parametrize("number", "1235")
def test_a_table_grid_has_exactly_the_papers_rows(plan_of, number):
    rows = [row for row in published() if str(row["table"]) == number and row["corruption"] != "average"]
    cells = {(row["dataset"], row["scenario"], row["model"], row["method"], row["corruption"]) for row in rows}
    plan = plan_of(f"table{number}")
    planned = [
        (s.dataset, s.scenario.label, s.model.label, s.method.label, s.corruption if s.severity == 5 else "", s.seed)
        for s in plan.streams
    ]
    assert sorted(planned) == sorted((*cell, seed) for cell in cells for seed in (2023, 2024, 2025))
    assert {change for s in plan.streams for change in s.method.departures} == {"fisher_samples=4"}
    assert not any(s.model.departures or s.scenario.departures for s in plan.streams)
    if number == "2":
        assert {(s.model.recipe.epochs, s.model.preprocessing.input_size) for s in plan.streams} == {(20, 28)}
        (ours,) = {s.method.settings["entropy_threshold"] for s in plan.streams if s.method.name == "deyo"}
        assert ours == 1.0
    if number == "5":
        for method, saving in (("source", 9), ("memo", 3)):
            held, sent = (
                sum(s.samples for s in streams if s.method.name == method)
                for streams in (plan.streams, plan.computations)
            )
            assert held == saving * sent
        assert {s.model.preprocessing.mean for s in plan.streams} == {(0.485, 0.456, 0.406)}


def test_table2_trains_by_the_papers_recipe():
    recipe = Grid.checked(read_grid("table2", dataset="shards")).models[0].train
    assert (recipe.epochs, recipe.lr, recipe.momentum, recipe.weight_decay, recipe.batch_size) == (
        20,
        1e-3,
        0.9,
        1e-4,
        64,
    )


def test_the_ablations_vary_every_part_of_deyo(plan_of):
    varied = {change.split("=")[0] for s in plan_of("ablations").streams for change in s.method.departures}
    switches = {f"{measure}_{part}" for measure in ("entropy", "plpd") for part in ("filter", "weight", "threshold")}
    assert varied == switches | {"destroy"}


def test_continual_runs_the_corruptions_in_the_order_of_the_tables(plan_of):
    streams = plan_of("continual").streams
    assert {tuple(part.name for part in stream.parts) for stream in streams} == {tuple(CORRUPTIONS)}
    assert len({stream.method.name for stream in streams}) == 10
    assert read_grid("continual")["subset"] == 5000


def test_each_names_datasets_that_have_a_stand_in():
    for name, path in bundled_grids().items():
        named = dict(re.findall(r"([\w.]*dataset)[ =]shards/([\w-]+)", path.read_text()))  # In its example command.
        assert named == DATASETS.get(name, {}), name
        assert "dataset" in {*named, *read_grid(name)} and set(named.values()) <= benchmarks().keys(), name


def test_a_dry_run_needs_no_data_but_does_not_hide_a_wrong_path(lab):
    few = ["--set", "corruptions=[fog, snow]", "--set", "methods=[source, eata]", "--dry-run"]
    ended = deyo("run", "table1", *few)
    assert "stand in for imagenet-c, imagenet-val" in ended.err
    assert "12 streams of 600,000 images" in ended.out and "sends 400,000 images" in ended.out
    assert "there is no dataset at" in deyo("run", "table1", "--dataset", "shards/imagenet-c", *few).err
    assert "dataset: missing" in deyo("run", "table1").err
    assert not list(lab.path.iterdir())


def test_an_estimate_needs_neither_data_nor_weights(lab, monkeypatch):
    monkeypatch.setattr("pipeline.worker.rehearsal.SECONDS", 0)
    monkeypatch.setattr("pipeline.driver.estimate.starting_weights", None)  # It would download them.
    ended = deyo("run", "table2", "--estimate", "--only", "method=eata", "--set", "threads_per_worker=1")
    assert ended.code == 0, ended.err
    assert "3 of 3 streams" in ended.out and "eata *" in ended.out and "training resnet18-bn" in ended.out
    assert not list(lab.path.iterdir())


def test_the_leaderboard_has_every_method_on_each_model_that_it_suits(plan_of):
    streams = plan_of("leaderboard").streams
    pairs = set(itertools.product(["resnet50-bn", "vit-base-augreg2"], FOR_ANY_MODEL))
    pairs -= {("vit-base-augreg2", "bn"), *(("resnet50-bn", name) for name in ("foa", "rem", "dpcore"))}
    assert {(s.model.label, s.method.name) for s in streams} == pairs and len(streams) == len(pairs) * 15 * 3
    (foa, *_) = (s for s in streams if s.method.name == "foa")
    assert foa.model.architecture == "vit_base_patch16_224.augreg2_in21k_ft_in1k"
    for fed in (foa.model.preprocessing, foa.method.clean.preprocessing):
        assert fed.mean == fed.std == (0.5, 0.5, 0.5)


def test_the_leaderboards_first_twenty_methods_keep_their_ids(tmp_path):
    """Users' results are filed under these ids, so never make the digest again."""
    write_images(tmp_path / "corrupted/fog/5", WNIDS, 224, 0)
    pack("imagenet-c", tmp_path / "corrupted", "--out", tmp_path / "shards")
    pack("image-folder", write_images(tmp_path / "val", WNIDS, 256, 1), "--out", tmp_path / "clean")
    settings = [f"clean_dataset={tmp_path / 'clean'}", "corruptions=[fog]", *FEW_CLEAN_FOR_ALL]
    streams = make_plan(Request("leaderboard", tmp_path / "run", tmp_path / "shards", settings)).plan.streams
    ids = sorted(stream.id for stream in streams if stream.method.name in list(FOR_ANY_MODEL)[:20])
    assert (len(ids), hashlib.sha256(" ".join(ids).encode()).hexdigest()[:16]) == (114, "0160f44e54943276")


def test_grids_lists_them_and_prints_one_to_copy():
    assert [line.split()[0] for line in deyo("grids").out.splitlines()] == list(bundled_grids())
    assert deyo("grids", "table1").out == bundled_grids()["table1"].read_text()
    assert (deyo("grids", "tabel5").code, deyo("run", "quikstart").code) == (2, 2)
    assert "Did you mean 'quickstart'?" in deyo("run", "quikstart").err
