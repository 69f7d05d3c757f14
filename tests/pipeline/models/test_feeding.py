"""A model is fed as it was trained, or the run is refused with the lines to add."""

import numpy as np
import pytest
import timm
import torch
from ruamel.yaml import YAML
from safetensors.torch import save_file
from torchvision import transforms as T

from pipeline.packing.kinds import pack
from tests.pipeline.data import builders
from tests.pipeline.lab import IMAGENET, KWARGS, toy_network
from tests.pipeline.models.photos import assert_predicts_as

HALF = {"mean": [0.5] * 3, "std": [0.5] * 3}
BICUBIC = T.InterpolationMode.BICUBIC
NETWORK = f"import timm\ndef build():\n    return timm.create_model('resnet18', **{KWARGS})"


def transform(*steps, mean=HALF["mean"], std=HALF["std"]):
    return T.Compose([*steps, T.ToTensor(), T.Normalize(mean, std)])


def own(lab, classes=3, **stated):
    """An entry that says nothing of its images but `stated`, and its network."""
    save_file((network := toy_network(num_classes=classes)).state_dict(), lab.path / "mine.pt")
    return {"name": "resnet18", "kwargs": KWARGS | {"num_classes": classes}, "checkpoint": "mine.pt", **stated}, network


def photos(lab, size=(61, 44), **options):
    return builders.image_folder(lab.path / "photos", size=size, per_class=2, **options).location


def imagenet_c(lab, size):
    return builders.imagenet_c(lab.path / "c", corruptions=["fog"], per_class=1, size=size).location


def cifar_c(lab):
    (arrays := lab.path / "CIFAR-10-C").mkdir()
    np.save(arrays / "labels.npy", np.tile(np.arange(10), 5))
    np.save(arrays / "fog.npy", np.random.RandomState(0).randint(0, 256, (50, 32, 32, 3), np.uint8))
    return pack("cifar-c", [arrays], lab.path / "cifar").location


def offers(refusal):
    """The lines to paste, by their comment."""
    blocks = [block.strip("\n") for block in refusal.split("\n\n")[1:]]
    return {block.splitlines()[0].strip("# "): YAML(typ="safe").load(block) for block in blocks}


@pytest.mark.parametrize("function", [False, True])
def test_all_that_ones_own_weights_lack_is_listed_at_once_with_lines_that_work(lab, function):
    entry, _ = own(lab)
    if function:  # Its network has a `pretrained_cfg`, which says nothing of these weights.
        lab.write("net.py", NETWORK)
        entry = {"name": "net.py:build", "checkpoint": "mine.pt"}
    grid = {"dataset": photos(lab), "domains": None, "methods": ["source"]}
    said = lab.refusal(**grid, models=[entry])
    assert "lacks `input_size`, `mean`, `std`. The test images have 44x61 px" in said
    found = offers(said)
    assert {"input_size": 224, "crop_pct": 0.95, "interpolation": "bicubic", **IMAGENET} in found.values()
    assert {"input_size": [44, 61], "mean": [0, 0, 0], "std": [1, 1, 1]} in found.values()
    assert len({lab.ids(**grid, models=[entry | lines])[0] for lines in found.values()}) == len(found) == 5


@pytest.mark.parametrize(
    ("stated", "lacking"),
    [
        ({"input_size": 32}, "`mean`, `std`"),
        ({"input_size": 32, "mean": [0, 0, 0]}, "`std`"),
        ({"input_size": 64}, "`mean`, `std`, `resize` or `crop_pct`"),
        ({"input_size": 64, **HALF}, "`resize` or `crop_pct`"),
        (HALF, "`input_size`"),
    ],
)
def test_only_what_is_missing_is_asked_for(lab, stated, lacking):
    entry, _ = own(lab, **stated)
    said = lab.refusal(models=[entry])
    assert f"lacks {lacking}." in said
    for lines in offers(said).values():
        assert lines.keys().isdisjoint(stated) and lab.ids(models=[entry | lines], methods=["source"])


@pytest.mark.parametrize(
    ("size", "stated", "steps"),
    [
        (32, {"input_size": 32}, []),
        ((48, 32), {"input_size": [32, 48]}, []),
        (32, {"input_size": 32, "crop_pct": 0.875}, [T.Resize(36, BICUBIC), T.CenterCrop(32)]),
        ((61, 44), {"input_size": 32, "resize": "crop"}, [T.Resize(32, BICUBIC), T.CenterCrop(32)]),
        ((61, 44), {"input_size": [24, 40], "resize": "squash", "interpolation": "bilinear"}, [T.Resize((24, 40))]),
        ((64, 32), {"input_size": 32, "resize": "pad"}, [T.Resize((16, 32), BICUBIC), T.Pad((0, 8), 128)]),
    ],
)
def test_ones_own_weights_are_fed_as_the_entry_says(lab, size, stated, steps):
    entry, network = own(lab, **stated, **HALF)
    assert_predicts_as(lab, entry, network, transform(*steps), photos(lab, size))


def test_a_tag_does_not_crop_images_of_the_size_that_a_checkpoint_was_moved_to(lab):
    entry, network = own(lab, name="resnet18.tv_in1k", input_size=32)
    assert_predicts_as(lab, entry, network, transform(**IMAGENET), domains=["day"])


def test_one_image_of_another_size_among_many_is_enough_to_ask(lab):
    source = builders.class_folders(lab.path / "source", per_class=50, size=8)
    builders.write(source / "dog/025b.jpg", builders.encoded(builders.picture(0, size=(9, 8))))
    dataset = pack("image-folder", [source], lab.path / "mixed").location
    said = lab.refusal(dataset=dataset, domains=None, models=[own(lab, input_size=8, **HALF)[0]])
    assert "lacks `resize` or `crop_pct`" in said


@pytest.mark.parametrize("size", [299, (640, 480)])
@pytest.mark.parametrize("name", ["resnet18-bn", "resnet18.tv_in1k"])
def test_an_imagenet_c_of_another_size_is_resized(lab, size, name):
    entry, network = own(lab, 1000, name=name)
    steps = transform(T.Resize(224), T.CenterCrop(224), **IMAGENET)
    assert_predicts_as(lab, entry, network, steps, imagenet_c(lab, size))


def test_on_waterbirds_a_model_keeps_its_own_normalisation(lab):
    birds, small = builders.waterbirds(lab.path / "birds").location, {"embed_dim": 12, "depth": 1, "num_classes": 2}
    torch.manual_seed(0)
    network = timm.create_model(name := "vit_tiny_patch16_224.augreg_in21k_ft_in1k", **small)
    torch.nn.init.normal_(network.head.weight)
    save_file(network.state_dict(), lab.path / "vit.pt")
    entry = {"name": name, "kwargs": small, "checkpoint": "vit.pt"}
    said = lab.refusal(dataset=birds, domains=None, models=[entry | {"name": name.partition(".")[0]}])
    usual = {"input_size": 224, "resize": "squash", "interpolation": "bicubic", **IMAGENET}
    assert usual in offers(said).values()
    theirs = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    assert_predicts_as(lab, entry, network, theirs, birds)


def test_a_crop_of_images_that_come_cropped_is_refused_until_the_entry_insists(lab):
    entry, network = own(lab, 10, input_size=32, crop_pct=0.875, **HALF)
    dataset = cifar_c(lab)
    for model in (entry, entry | {"name": "resnet18-bn"}):
        assert "add `resize: crop`" in lab.refusal(dataset=dataset, domains=None, models=[model])
    steps = transform(T.Resize(36, BICUBIC), T.CenterCrop(32))
    assert_predicts_as(lab, entry | {"resize": "crop"}, network, steps, dataset)


def test_clean_images_of_another_size_need_a_statement_too(lab):
    entry, _ = own(lab, 1000, input_size=224, **HALF)
    grid = {"dataset": imagenet_c(lab, 224), "domains": None, "methods": [{"name": "eata", "fisher_samples": 2}]}
    grid["clean_dataset"] = photos(lab, classes=builders.WNIDS)
    said = lab.refusal(**grid, models=[entry])
    assert "and the clean ones 44x61 px" in said and {"crop_pct": 0.875} in offers(said).values()
    lines = lab.plan(**grid, models=[entry | {"crop_pct": 0.875}]).briefing
    assert "  images: 224 px, fed as they are" in lines
    assert "  toy: 44x61 px, resized to cover 256 px and cropped to the centre 224 px" in lines


def test_larger_clean_images_beside_cifar_c_are_resized_and_not_just_cropped(lab):
    entry, _ = own(lab, 10, input_size=32, resize="crop", **HALF)
    classes = (dataset := pack("cifar-c", [cifar_c(lab) and lab.path / "CIFAR-10-C"], lab.path / "again")).classes
    probe = builders.class_folders(lab.path / "large", classes, per_class=1, size=96)
    lab.write("classes.txt", "\n".join(classes))
    probe = pack("image-folder", [probe], lab.path / "probe", classes=lab.path / "classes.txt").location
    (stream,) = lab.plan(dataset=dataset.location, domains=None, probe_dataset=probe, models=[entry]).streams
    assert (stream.model.preprocessing.resize, stream.probe.preprocessing.resize) == ("none", "shorter")


def test_the_crop_that_a_model_was_trained_with_is_never_applied_to_imagenet_c(lab):
    entry, _ = own(lab, 1000, input_size=224, resize="crop", crop_pct=0.875, **HALF)
    assert "crop them again" in lab.refusal(dataset=imagenet_c(lab, 224), domains=None, models=[entry])


def test_a_mean_and_std_for_bytes_are_refused_with_the_right_ones(lab):
    said = lab.refusal(models=[lab.model | {"mean": [127.5] * 3, "std": [51] * 3}])
    assert "{mean: [0.5, 0.5, 0.5], std: [0.2, 0.2, 0.2]}" in said


def test_a_model_that_is_fed_rightly_gets_no_warning(lab):
    dataset = photos(lab, 256, classes=builders.WNIDS)
    plan = lab.plan(dataset=dataset, domains=None, models=[{"name": "resnet10t", "input_size": 299}], methods=["bn"])
    assert plan.streams[0].model.notices == ()
    assert not {"warning", "assumed"} & set(" ".join(plan.briefing).lower().replace(":", " ").split())


@pytest.mark.parametrize("size", [[32], [3, 32, 32], 0, "32x32"])
def test_a_size_that_is_neither_a_side_nor_a_pair_is_refused(lab, size):
    assert "input_size" in lab.refusal(models=[lab.model | {"input_size": size}])


@pytest.mark.parametrize(
    "network",
    [
        f"timm.create_model('resnet18', **{KWARGS})",
        "torchvision.models.mobilenet_v2(num_classes=3, width_mult=0.1)",  # Its logits are tiny.
        "torchvision.models.VisionTransformer(32, 8, 1, 1, 8, 8, num_classes=3)",  # Its head starts at zero.
    ],
)
def test_a_function_that_returns_random_weights_is_refused(lab, network):
    lab.write("net.py", f"import timm, torchvision\ndef build():\n    return {network}")
    assert "returns random weights" in lab.refusal(models=[{"name": "net.py:build", "input_size": 32, **HALF}])


@pytest.mark.slow
def test_one_of_torchvisions_functions_without_weights_is_refused(lab):
    entry = {"name": "torchvision.models:resnet18", "kwargs": {"num_classes": 3}, "input_size": 32, **HALF}
    assert "returns random weights" in lab.refusal(models=[entry])
