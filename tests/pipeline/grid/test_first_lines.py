"""The lines that a run opens with, and the notes that reach its tables."""

import json
import shutil
from pathlib import Path

import pytest

from pipeline.packing.kinds import pack
from tests.pipeline.data import builders
from tests.pipeline.lab import FED, KWARGS, deyo
from tests.pipeline.plugins.test_plugins import NETWORK

ANY_SIZE = NETWORK.replace("nn.BatchNorm2d(width))", "nn.BatchNorm2d(width), nn.AdaptiveAvgPool2d(4))")
SCRATCH = {"name": "resnet18", "kwargs": KWARGS, "input_size": 32, "train": {"epochs": 1, "pretrained": False}}


def told(lab, source=ANY_SIZE, model=None, **changes):
    """The briefing for a user's own network, and the model's notes."""
    lab.write("net.py", source)
    plan = lab.plan(**{"models": [{"name": "net.py:build", **FED, **(model or {})}], "methods": ["source"]} | changes)
    return "\n".join(plan.briefing), tuple(notice.code for notice in plan.streams[0].model.notices)


def test_run_dry_run_and_resume_open_with_the_same_lines(lab):
    grid = {"methods": ["bn", {"name": "tent", "lr": {"sweep": [0.1, 0.2]}}], "limit": 8}
    lines = [
        "Model toy",
        "  images: 32 px, fed as they are",
        "  normalisation: mean 0.485, 0.456, 0.406; std 0.229, 0.224, 0.225",
        "  classes: 0 is 'cat', 2 is 'fox', following sorted folder names",
        "  weights: toy.safetensors",
        "  bn: nothing learns",
        "  tent: 20 of 38 tensors learn; norm layers that do not: layer4.0.bn1, layer4.0.bn2",
    ]
    for said in (lab.run("--dry-run", **grid).out, lab.run(**grid).err, deyo("resume", lab.out).err):
        assert said.splitlines()[: len(lines)] == lines


@pytest.mark.parametrize(
    ("size", "given", "words"),
    [
        (32, {"input_size": 64}, "32 px, resized to 64 px"),
        ((64, 48), {"crop_pct": 0.8}, "48x64 px, resized to cover 40 px and cropped to the centre 32 px"),
        ((64, 48), {"input_size": [16, 32], "resize": "squash"}, "48x64 px, squashed to 16x32 px"),
        ((64, 48), {"resize": "pad"}, "48x64 px, resized to fit within 32 px, and padded or cropped to 32 px"),
    ],
)
def test_the_lines_say_what_is_done_to_the_images(lab, size, given, words):
    dataset = builders.image_folder(lab.path / "photos", size=size, per_class=1).location
    said, notes = told(lab, model=given, dataset=dataset, domains=None)
    assert (f"  images: {words}" in said.splitlines(), notes) == (True, ())


@pytest.mark.parametrize(
    ("size", "side", "notes"),
    [(224, 224, ()), (64, 64, ()), (300, 224, ("other_image_size",))],
)
def test_a_table_says_when_the_images_are_not_the_benchmarks(lab, size, side, notes):
    dataset = builders.imagenet_c(lab.path / "c", corruptions=["fog"], per_class=1, size=size).location
    source = ANY_SIZE.replace("16, 3)", "16, 1000)")
    assert told(lab, source, {"input_size": side}, dataset=dataset, domains=None)[1] == notes


def test_a_dataset_that_did_not_record_its_sizes_is_measured_too(lab):
    shutil.copytree(lab.dataset, old := lab.path / "old")
    manifest = json.loads((old / "dataset.json").read_text())
    del manifest["class_order"]
    (old / "dataset.json").write_text(json.dumps(manifest))
    assert "which did not record its source" in told(lab, dataset="old")[0]
    (frozen,) = (Path(__file__).parents[1] / "store/format_1").glob("*/dataset.json")
    assert "images: 16 px" in told(lab, dataset=str(frozen.parent), domains=None)[0]


def test_missing_shards_do_not_stop_the_plan(lab):
    shutil.copytree(lab.dataset, lab.path / "bare", ignore=shutil.ignore_patterns("*.tar"))
    manifest = json.loads((lab.path / "bare/dataset.json").read_text())
    lab.write("bare/dataset.json", json.dumps(manifest | {"image_sizes": {}}))
    assert "images: an unknown size" in told(lab, dataset="bare")[0]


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
    assert "resnet18.a1_in1k, from timm; left fresh: the classifier; then trained on" in "".join(plan.briefing)


def trained_on(lab, tested):
    """A grid that trains on ant and bee. The spellings are put into the manifest, as 8509569 packed them."""
    names = {name: f"class{label}" for label, name in enumerate(sorted({"ant", "bee", *tested}))}
    parts = {"train": ["ant", "bee"], "test": tested}
    folders = [
        builders.class_folders(lab.path / part, [names[name] for name in parts[part]], 1, seed=len(part))
        for part in parts
    ]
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
    (notice,) = stream.model.notices
    assert notice.code == "untrained_classes" and "'cow'" in notice.text
