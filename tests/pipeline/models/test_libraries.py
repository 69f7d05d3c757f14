"""With no setting but its name, a model predicts as its own library's preprocessing and forward pass do."""

from pathlib import Path
from unittest.mock import patch

import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn
from torchvision.models import get_model, get_model_weights, list_models

from pipeline.models.network import built
from pipeline.plan.stream import Blueprint
from tests.pipeline.data import builders
from tests.pipeline.lab import deyo
from tests.pipeline.models.photos import assert_predicts_as


@pytest.fixture
def photos(lab):
    """ImageNet's classes, with sides that leave an odd margin around the crop."""
    return builders.image_folder(lab.path / "photos", classes=builders.WNIDS, per_class=1, size=(101, 67)).location


def calibrated(network, side=64):
    """Random weights whose logits follow the image."""
    for norm in (module for module in network.modules() if isinstance(module, nn.BatchNorm2d)):
        norm.momentum = 1
    with torch.no_grad():
        network.train()(torch.randn(2, 3, side, side))
    return network


@pytest.fixture
def torch_cache(lab, monkeypatch):
    """`torch_cache(name, weights)` puts seeded weights where torchvision looks, and returns torchvision's model."""
    monkeypatch.setenv("TORCH_HOME", str(lab.path / "torch"))

    def seed(name, weights="DEFAULT", side=64, **kwargs):
        torch.manual_seed(0)
        member = get_model_weights(name)[weights]
        (path := lab.path / "torch/hub/checkpoints" / Path(member.url).name).parent.mkdir(parents=True, exist_ok=True)
        torch.save(calibrated(get_model(name, **kwargs), side).state_dict(), path)
        return get_model(name, weights=member), member.transforms(), path

    return seed


def test_a_timm_model_that_squashes(lab, photos, monkeypatch):
    name, small = "convnext_tiny.fb_in22k_ft_in1k_384", {"depths": [1] * 4, "dims": [8] * 4}
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(lab.path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    cached = lab.write(f"hub/models--timm--{name}/refs/main", "0" * 40).parents[1] / "snapshots" / ("0" * 40)
    cached.mkdir(parents=True)
    torch.manual_seed(0)
    save_file(timm.create_model(name, **small).state_dict(), cached / "model.safetensors")
    network = timm.create_model(name, pretrained=True, **small)
    config = timm.data.resolve_model_data_config(network)
    assert config["crop_mode"] == "squash"
    assert_predicts_as(lab, {"name": name, "kwargs": small}, network, timm.data.create_transform(**config), photos)


@pytest.mark.slow
def test_a_torchvision_model_by_its_name_its_function_or_its_file(lab, photos, torch_cache):
    network, transform, path = torch_cache(name := "shufflenet_v2_x1_5")
    assert transform.resize_size == [232]
    entry = {"library": "torchvision", "name": name}
    assert_predicts_as(lab, entry, network, transform, photos)
    grid = {"dataset": photos, "domains": None, "methods": ["source"]}
    spellings = ["DEFAULT", "imagenet1k_v1", "ShuffleNet_V2_X1_5_Weights.IMAGENET1K_V1"]
    assert all(lab.ids(**grid, models=[entry | {"weights": w}]) == lab.ids(**grid, models=[entry]) for w in spellings)
    function = {"name": f"torchvision.models:{name}", "kwargs": {"weights": "DEFAULT"}}
    assert_predicts_as(lab, function, network, transform, photos)
    assert_predicts_as(lab, entry | {"weights": "DEFAULT", "checkpoint": str(path)}, network, transform, photos)
    assert "lacks `input_size`" in lab.run(**grid, models=[entry | {"checkpoint": str(path)}], code=2).err


@pytest.mark.slow
def test_torchvisions_inception_rescales_its_input_in_workers_too(lab, photos, torch_cache):
    network, transform, path = torch_cache("inception_v3", side=299, init_weights=False)
    entry = {"library": "torchvision", "name": "inception_v3"}
    assert "`weights: DEFAULT`" in lab.refusal(dataset=photos, domains=None, models=[entry | {"checkpoint": str(path)}])
    assert_predicts_as(lab, entry, network, transform, photos)
    assert_predicts_as(lab, entry | {"weights": "DEFAULT", "checkpoint": str(path)}, network, transform, photos)
    function = {"name": "torchvision.models:inception_v3", "kwargs": {"weights": "DEFAULT"}}
    assert_predicts_as(lab, function, network, transform, photos)


@pytest.mark.slow
def test_every_torchvision_model_is_built_without_its_weights_as_it_is_with_them():
    def layout(network):
        shapes = {name: value.shape for name, value in network.state_dict().items() if "aux" not in name.lower()}
        return shapes, getattr(network, "transform_input", None)

    for name in list_models(torchvision.models, exclude="regnet_*"):  # RegNet computes its widths with tensors.
        for weights in get_model_weights(name):
            model = Blueprint(label=name, name=name, library="torchvision", architecture=name, revision=weights.name)
            with (
                torch.device("meta"),
                patch.object(type(weights), "get_state_dict", return_value={}),
                patch.object(nn.Module, "load_state_dict"),
                built(model, {}.get) as ours,
            ):
                assert layout(ours) == layout(get_model(name, weights=weights)), weights


def test_torchvisions_weights_get_a_new_classifier_for_training(lab, torch_cache):
    torch_cache(name := "shufflenet_v2_x0_5")
    entry = {"library": "torchvision", "name": name, "input_size": 32}
    assert "train: {" in lab.refusal(models=[entry])
    said = lab.run(models=[entry | {"train": {"epochs": 1}}], methods=["tent"], limit=8).err
    assert "left fresh: the classifier" in said and lab.counts() == {"done": 1}


def test_weights_that_cannot_be_had_stop_the_run_with_the_entry_for_a_local_file(lab, photos, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(lab.path / "torch"))
    monkeypatch.setattr("torch.hub.download_url_to_file", lambda *_, **__: open(lab.path / "no network"))  # noqa: PTH123, SIM115
    grid = lab.grid(
        dataset=photos, domains=None, models=[{"library": "torchvision", "name": "squeezenet1_1"}], methods=["source"]
    )
    assert "not cached" in deyo("run", grid, "--dry-run").out
    ended = deyo("run", grid, "--in-process")
    assert ended.code == 2 and "weights: IMAGENET1K_V1, checkpoint: squeezenet1_1-" in ended.err


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"name": "microsoft/resnet-50"}, "{library: transformers, name: microsoft/resnet-50}"),
        ({"name": "resnet50", "library": "torchvison"}, "Did you mean 'torchvision'?"),
        ({"name": "resnet_50", "library": "TorchVision"}, "Did you mean 'resnet50'?"),
        ({"name": "resnet50", "library": "torchvision", "weights": "IMAGENET1K_V3"}, "Did you mean 'IMAGENET1K_V"),
        ({"name": "resnet18", "library": "torchvision", "kwargs": {"pretrained": True}}, "Use `weights`"),
        ({"name": "resnet50", "weights": "IMAGENET1K_V2"}, "add `library: torchvision`"),
        ({"name": "net.py:build", "library": "torchvision"}, "needs no `library`"),
        ({"name": "resnet18", "checkpoint_key": "model"}, "there is none"),
    ],
)
def test_a_mistaken_entry_is_told_what_to_write(lab, entry, message):
    lab.write("net.py", "")
    assert message in lab.refusal(models=[entry])
