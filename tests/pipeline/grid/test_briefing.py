"""The lines that a run opens with, and the notes that reach its tables."""

import json
import shutil
from pathlib import Path

import pytest

from pipeline.packing.kinds import pack
from tests.pipeline.data import builders
from tests.pipeline.lab import KWARGS, deyo
from tests.pipeline.plugins.test_plugins import NETWORK

ANY_SIZE = NETWORK.replace("nn.BatchNorm2d(width))", "nn.BatchNorm2d(width), nn.AdaptiveAvgPool2d(4))")
SCRATCH = {"name": "resnet18", "kwargs": KWARGS, "input_size": 32, "train": {"epochs": 1, "pretrained": False}}


def told(lab, source=ANY_SIZE, model=None, **changes):
    """The briefing for a user's own network, and the model's notes."""
    lab.write("net.py", source)
    plan = lab.plan(**{"models": [{"name": "net.py:build", **(model or {})}], "methods": ["source"]} | changes)
    return "\n".join(plan.briefing), plan.streams[0].model.notes


def test_run_dry_run_and_resume_open_with_the_same_lines(lab):
    grid = {"methods": ["bn", {"name": "tent", "lr": {"sweep": [0.1, 0.2]}}], "limit": 8}
    lines = [
        "Model toy",
        "  images: 32 px, fed as they are (given in the grid)",
        "  normalisation: mean 0.485, 0.456, 0.406; std 0.229, 0.224, 0.225 (given in the grid)",
        "  classes: 0 is 'cat', 2 is 'fox', following sorted folder names (ASSUMED to be the model's order)",
        "  weights: 74 of 74 tensors from toy.safetensors",
        "  bn: nothing learns",
        "  tent: 20 of 38 tensors learn; norm layers that do not: layer4.0.bn1, layer4.0.bn2",
    ]
    for said in (lab.run("--dry-run", **grid).out, lab.run(**grid).err, deyo("resume", lab.out).err):
        assert said.splitlines()[: len(lines)] == lines


def test_what_the_grid_gives_is_not_called_assumed(lab):
    said, notes = told(lab)
    assert "resized to 256 px and cropped to the centre 224 px (ASSUMED: ImageNet's. Set `input_size`" in said
    assert "0.225 (ASSUMED: ImageNet's. Set `mean` and `std`" in said
    assert notes == ("images of 32 px enlarged to 224 px",)
    said, notes = told(lab, model={"input_size": 64, "crop_pct": 1, "mean": [0, 0, 0]})
    assert "images: 32 px, resized to 64 px (given in the grid)" in said
    assert "mean 0, 0, 0 (given in the grid); std 0.229, 0.224, 0.225 (ASSUMED" in said
    assert notes == ()


@pytest.mark.parametrize(
    ("size", "given", "notes"),
    [
        (224, {}, ()),
        ((640, 480), {}, ("only the centre 224 px of images of 640x480 px",)),
        (64, {}, ("images of 64 px enlarged to 224 px",)),
        (64, {"input_size": 64}, ()),
        (300, {"input_size": 128}, ("images of 300 px resized to 128 px, where the benchmark's have 224 px",)),
    ],
)
def test_images_that_are_not_the_benchmarks_are_noted_with_both_sizes(lab, size, given, notes):
    dataset = builders.imagenet_c(lab.path / "c", corruptions=["fog"], per_class=1, size=size).location
    said, found = told(lab, ANY_SIZE.replace("16, 3)", "16, 1000)"), given, dataset=dataset, domains=None)
    assert found == notes
    assert all(f"WARNING: {note}" in said for note in notes)


@pytest.mark.parametrize(
    ("tag", "size", "notes"),
    [
        ("fb_in22k_ft_in1k_384", (48, 40), ("images cropped to their centre, where timm has crop_mode=squash",)),
        ("fb_in22k_ft_in1k_384", 40, ()),
        ("fb_in22k_ft_in1k", (48, 40), ()),
    ],
)
def test_a_crop_that_is_not_timms_is_noted(lab, tag, size, notes):
    model = SCRATCH | {"name": f"convnext_tiny.{tag}", "kwargs": {"depths": [1] * 4, "dims": [8] * 4}}
    dataset = builders.image_folder(lab.path / "photos", ["train", "day"], size=size).location
    assert lab.plan(dataset=dataset, domains=None, models=[model]).streams[0].model.notes == notes


def test_a_dataset_of_the_first_release_is_measured_too(lab):
    shutil.copytree(lab.dataset, old := lab.path / "old")
    manifest = json.loads((old / "dataset.json").read_text())
    del manifest["class_order"]
    (old / "dataset.json").write_text(json.dumps(manifest))
    assert "which did not record its source (ASSUMED" in told(lab, dataset="old")[0]
    (frozen,) = (Path(__file__).parents[1] / "store/format_1").glob("*/dataset.json")
    assert "images: 16 px" in told(lab, dataset=str(frozen.parent), domains=None)[0]


def test_missing_shards_do_not_stop_the_plan(lab):
    shutil.copytree(lab.dataset, lab.path / "bare", ignore=shutil.ignore_patterns("*.tar"))
    assert "images: unreadable" in told(lab, dataset="bare")[0]


def test_a_users_network_adapts_all_its_layers_by_default_and_the_run_says_so(lab):
    said, _ = told(lab, methods=["tent", "come", {"name": "deyo", "layers": "all"}])
    assert "  tent: `layers` is `all`, since the default, `lower`, is not defined for" in said
    assert said.count("`layers` is") == 1 and "tent, come, deyo: 2 of 6 tensors learn" in said


def test_only_the_hubs_weights_are_shown_with_their_tag(lab):
    tuned = SCRATCH | {"label": "tuned", "train": {"epochs": 2}}
    grid = {"models": [lab.model, SCRATCH], "methods": ["source"]}
    assert "a1_in1k" not in lab.run("--dry-run", **grid).out
    plan = lab.plan(models=[lab.model, SCRATCH, tuned], methods=["source"])
    assert [stream.model.shown_architecture for stream in plan.streams] == ["resnet18", "resnet18", "resnet18.a1_in1k"]
    assert {stream.setup["model.architecture"] for stream in plan.streams} == {"resnet18.a1_in1k"}
    assert "timm's resnet18.a1_in1k; left fresh: the classifier; then trained on" in "".join(plan.briefing)


def trained_on(lab, tested):
    """A grid that trains on ant and bee. The spellings are put into the manifest, as the first release packed them."""
    names = {name: f"class{label}" for label, name in enumerate(sorted({"ant", "bee", *tested}))}
    parts = {"train": ["ant", "bee"], "test": tested}
    folders = [builders.class_folders(lab.path / part, [names[name] for name in parts[part]], 1) for part in parts]
    lab.write("classes.txt", "\n".join(names.values()))
    path = Path(pack("image-folder", folders, lab.path / "packed", classes=lab.path / "classes.txt").location)
    manifest = json.loads((path / "dataset.json").read_text())
    (path / "dataset.json").write_text(json.dumps(manifest | {"classes": list(names)}))
    model = SCRATCH | {"kwargs": KWARGS | {"num_classes": len(names)}}
    return {"dataset": str(path), "domains": None, "models": [model], "methods": ["source"]}


@pytest.mark.parametrize(
    ("tested", "message"),
    [
        (["Ant", "Bee"], "'Ant' is spelt 'ant' there"),
        (["ant", "b_e_e"], "'b_e_e' is spelt 'bee' there"),
        (["cow", "dog"], "test has classes that the training split lacks: 'cow', 'dog'"),
    ],
)
def test_training_on_other_classes_than_are_tested_is_refused(lab, tested, message):
    assert message in lab.refusal(**trained_on(lab, tested))


def test_a_test_class_that_training_lacks_is_noted(lab):
    (stream,) = lab.plan(**trained_on(lab, ["ant", "bee", "cow"])).streams
    assert stream.model.notes == ("never trained on the test classes 'cow'",)
