"""How preprocessing enters stream ids and weights' names. The figures are from 5246b3f: never make them again.

Each case has the entry that was planned then, and the values that it must spell out now to be fed alike.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.pipeline.lab import KWARGS, Lab
from tests.pipeline.plan.test_pinned import EATA, FROZEN, WNIDS, pack, write_images

PINNED = Path(__file__).with_name("pinned_feeding.json")
IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
HALF = {"mean": [0.5] * 3, "std": [0.5] * 3}
TOY = KWARGS | {"stem_type": "deep", "stem_width": 4}
OWN = {"name": "resnet18", "kwargs": TOY, "checkpoint": str(FROZEN / "toy.safetensors")}
TRAINED = {"name": "resnet18", "kwargs": {"layers": [1] * 4, "channels": [8] * 4}, "train": {"epochs": 1}}
SQUASHING = {"name": "convnext_tiny.fb_in22k_ft_in1k_384", "kwargs": {"depths": [1] * 4, "dims": [8] * 4}}
NETWORK = """
import torch
from torch import nn

def build(classes):
    network = nn.Sequential(nn.BatchNorm2d(3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, classes))
    network[3].weight.data = torch.arange(3.0 * classes).view(-1, 3) / 8
    network[3].bias.data.zero_()
    return network
"""


def function(classes, **more):
    return {"name": "net.py:build", "kwargs": {"classes": classes}, **more}


CASES = {
    "a checkpoint": ("folders", OWN, {"input_size": 224, "crop_pct": 0.95, **IMAGENET}),
    "a checkpoint with a size": ("folders", OWN | {"input_size": 32}, {"crop_pct": 0.95, **IMAGENET}),
    "a checkpoint with a tag": ("folders", OWN | {"name": "resnet18.tv_in1k"}, {}),
    "a function": ("folders", function(3), {"input_size": 224, "crop_pct": 0.875, **IMAGENET}),
    "a function with everything": ("folders", function(3, input_size=32, crop_pct=1, **HALF), {}),
    "a trained function": ("folders", function(3, train={"epochs": 1}), {}),
    "a trained timm model": ("folders", TRAINED, {}),
    "a trained timm model that squashes": ("waterbirds", SQUASHING | {"train": {"epochs": 1}}, {}),
    "the same on folders": ("folders", SQUASHING | {"train": {"epochs": 1}}, {}),
    "a preset on Waterbirds": ("waterbirds", TRAINED | {"name": "resnet18-bn"}, {}),
    "a function on Waterbirds": ("waterbirds", function(2), {"input_size": 224, "resize": "squash", **IMAGENET}),
    "a trained timm model on digits": ("digits", TRAINED, {}),
    "a function on digits": ("digits", function(10), {"input_size": 28, **HALF}),
    "a function on CIFAR-C": ("cifar-c", function(10, **HALF), {"input_size": 32}),
    "timm's weights on ImageNet": ("val", {"name": "resnet10t"}, {}),
    "timm's weights that squash square images": ("val", SQUASHING, {}),
    "timm's weights on ImageNet-C": ("imagenet-c", {"name": "resnet10t.c3_in1k", "input_size": 224}, {}),
    "timm's weights of another size on ImageNet-C": ("imagenet-c", SQUASHING, {}),
    "a function on ImageNet-C": ("imagenet-c", function(1000), {"input_size": 224, "crop_pct": 0.875, **IMAGENET}),
    "a crop for the clean images": ("imagenet-c", function(1000, input_size=224, crop_pct=0.9, **HALF), {}),
    "a preset on a small ImageNet-C": ("small-c", {"name": "resnet18-bn"}, {}),
}


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    path = tmp_path_factory.mktemp("feeding")
    folders = [write_images(path / name, "abc", 32, shade) for shade, name in enumerate(["train", "day"])]
    pack("image-folder", *folders, "--out", path / "folders")
    pack("image-folder", write_images(path / "photos", WNIDS, 256, 1), "--out", path / "val")
    for name, side in (("imagenet-c", 224), ("small-c", 64)):
        write_images(path / f"{side}/fog/5", WNIDS, side, 0)
        pack("imagenet-c", path / str(side), "--out", path / name)
    (cifar := path / "CIFAR-10-C").mkdir()
    np.save(cifar / "fog.npy", np.arange(50, dtype=np.uint8).repeat(3072).reshape(50, 32, 32, 3))
    np.save(cifar / "labels.npy", np.arange(50) % 10)
    pack("cifar-c", cifar, "--out", path / "cifar-c")
    birds = sorted(write_images(path / "birds", "abc", 40, 2).glob("*/*"))
    rows = [f"{i + 1},{file.parent.name}/{file.name},{i % 2},{i % 3},{i // 2 % 2}" for i, file in enumerate(birds)]
    (path / "birds/metadata.csv").write_text("\n".join(["img_id,img_filename,y,split,place", *rows]))
    pack("waterbirds", path / "birds", "--out", path / "waterbirds")
    pack("digits", "--out", path / "digits")
    return path


def planned(datasets, path, dataset, model):
    lab = Lab(path, datasets / dataset, model)
    lab.write("net.py", NETWORK)
    grid = {"methods": ["source"] if dataset in ("val", "cifar-c") else ["source", EATA]}
    if dataset.endswith(("imagenet-c", "small-c")):
        grid["clean_dataset"] = str(datasets / "val")
    streams = lab.plan(domains=["noise"] if dataset == "digits" else None, **grid).streams
    return " ".join([streams[0].model.weights, *(stream.id for stream in streams)])


@pytest.mark.parametrize("case", CASES)
def test_a_model_that_is_fed_alike_keeps_its_ids(datasets, tmp_path, case):
    dataset, model, spelt_out = CASES[case]
    assert planned(datasets, tmp_path, dataset, model | spelt_out) == json.loads(PINNED.read_text())[case]
