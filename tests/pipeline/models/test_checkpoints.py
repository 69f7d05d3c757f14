"""Checkpoints that hold more than one network's weights, or that their own library converts."""

import pytest
import timm
import torch
import torchvision
from ruamel.yaml import YAML
from torch import nn

from pipeline.models.checkpoints import load
from tests.pipeline.lab import IMAGENET, toy_network, toy_vit
from tests.pipeline.models.photos import assert_predicts_as
from tests.pipeline.models.test_feeding import HALF, transform
from tests.pipeline.models.test_weights import prefixed

PIXELS = {"mean": [0, 0, 0], "std": [1, 1, 1]}


def saved(lab, content, **more):
    torch.save(content, lab.path / "best.pth")
    return lab.model | {"checkpoint": "best.pth", **more}


def pasted(refusal):
    return [YAML(typ="safe").load(line) for line in refusal.splitlines() if line.startswith("  ")]


@pytest.mark.parametrize(
    ("keys", "save"),
    [
        (
            ["model", "model_ema"],
            lambda a, b: {"model": a, "model_ema": prefixed(b) | {"n_averaged": torch.tensor(9)}, "epoch": 3},
        ),
        (["student", "teacher"], lambda a, b: {"student": a, "teacher": b}),
        (["state_dict.net", "state_dict.ema"], lambda a, b: {"state_dict": prefixed(a, "net.") | prefixed(b, "ema.")}),
        (["model", "ema.weights"], lambda a, b: {"model": a, "ema": {"decay": 0.9, "weights": b}}),
    ],
)
def test_of_several_sets_of_weights_the_entry_must_choose(lab, keys, save):
    networks = toy_network(1), toy_network(2)
    entry = saved(lab, save(*(network.state_dict() for network in networks)))
    assert pasted(lab.refusal(models=[entry])) == [{"checkpoint_key": key} for key in keys]
    assert keys[1] in lab.refusal(models=[entry | {"checkpoint_key": "other"}])
    for key, network in zip(keys, networks, strict=True):  # Into one folder, which must not take one for the other.
        assert_predicts_as(lab, entry | {"checkpoint_key": key}, network, transform(**IMAGENET), domains=["day"])
    (lab.path / "best.pth").unlink()
    again = {"methods": ["source"], "limit": 8, "save_logits": True, "models": [entry | {"checkpoint_key": keys[1]}]}
    assert "0 of 1 streams to run" in lab.run(**again).err


def test_naming_the_key_that_a_file_was_taken_for_changes_no_id(lab):
    entry = saved(lab, {"model": toy_network().state_dict()})
    assert lab.ids(models=[entry]) == lab.ids(models=[entry | {"checkpoint_key": "model"}])


@pytest.mark.parametrize(
    ("prefix", "names", "scale"),
    [("model.", ["normalize.mean", "normalize.std"], 1), ("", ["mu", "sigma"], 1), ("1.", ["0.mean", "0.std"], 255)],
)
def test_the_normaliser_in_a_checkpoint_becomes_the_entrys_mean_and_std(lab, prefix, names, scale):
    network, values = toy_network(), {"mean": [0.4, 0.5, 0.6], "std": [0.1, 0.2, 0.3]}
    tensors = [scale * torch.tensor(value).view(1, 3, 1, 1) for value in values.values()]
    entry = saved(lab, prefixed(network.state_dict(), prefix) | dict(zip(names, tensors, strict=True)), **PIXELS)
    mean, std = pasted(lab.refusal(models=[entry]))
    assert mean | std == values
    assert_predicts_as(lab, entry | values, network, transform(**values), domains=["day"])


def test_other_tensors_beside_the_model_are_dropped_only_when_the_entry_says_so(lab):
    state = prefixed(toy_network().state_dict(), "net.")
    entry = saved(lab, state | {"criterion.weight": torch.ones(3)})
    assert 'add `checkpoint_key: "net"`' in lab.refusal(models=[entry])
    assert lab.ids(models=[entry | {"checkpoint_key": "net"}])
    entry = saved(lab, state | {"first.scale": torch.ones(3)}, checkpoint_key="net")
    assert "checkpoint_key" not in lab.refusal(models=[entry])


def assert_loads(network, state, path, like):
    torch.save(state, path)
    load(network, path)
    torch.testing.assert_close(network.state_dict(), like.state_dict(), atol=0, rtol=0)


def test_pytorchs_own_conversions_apply(tmp_path):
    old, new = (torchvision.models.VisionTransformer(8, 4, 2, 2, 8, 8, num_classes=3) for _ in range(2))
    state = {
        n.replace("mlp.0", "mlp.linear_1").replace("mlp.3", "mlp.linear_2"): v for n, v in old.state_dict().items()
    }
    assert_loads(new, state, tmp_path / "vit.pth", like=old)

    with pytest.warns(FutureWarning):
        old = nn.Sequential(nn.utils.weight_norm(nn.Linear(2, 3)))
    new = nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(2, 3)))
    torch.save({"model": prefixed(old.state_dict())}, tmp_path / "norm.pth")
    load(new, tmp_path / "norm.pth")
    torch.testing.assert_close(new[0].weight, old[0].weight)


def test_a_network_that_insists_on_its_version_runs(lab):
    torch.manual_seed(0)
    network = torchvision.models.mnasnet0_5(num_classes=3)
    for norm in (module for module in network.modules() if isinstance(module, nn.BatchNorm2d)):
        norm.momentum = 1
    network(torch.randn(8, 3, 32, 32))
    torch.save(network.state_dict(), lab.path / "mnas.pth")
    entry = {"library": "torchvision", "name": "mnasnet0_5", "kwargs": {"num_classes": 3}, "checkpoint": "mnas.pth"}
    assert_predicts_as(lab, entry | {"input_size": 32, **HALF}, network, transform(), domains=["day"])


def test_timm_converts_the_files_of_a_models_authors(lab):
    torch.manual_seed(0)
    network = timm.create_model("convnext_atto", **(small := {"depths": [1] * 4, "dims": [8] * 4, "num_classes": 3}))
    renames = {"stem.": "downsample_layers.0.", "head.norm.": "norm.", "head.fc.": "head.", "conv_dw": "dwconv"}
    renames |= {f"stages.{i}.downsample.": f"downsample_layers.{i}." for i in range(4)} | {".blocks.": "."}
    state = network.state_dict()
    for ours, theirs in (renames | {"mlp.fc": "pwconv"}).items():
        state = {name.replace(ours, theirs): value for name, value in state.items()}
    entry = saved(lab, {"model": state}, name="convnext_atto", kwargs=small, **HALF)
    assert_predicts_as(lab, entry, network, transform(), domains=["day"])


def test_no_conversion_resamples_the_weights_of_another_network(lab):
    entry = toy_vit(lab.path / "vit.safetensors")
    assert "of another shape" in lab.refusal(models=[entry | {"kwargs": entry["kwargs"] | {"patch_size": 16}}])


@pytest.mark.slow
def test_torchvisions_densenet_files_load_with_their_dotted_names(lab):
    torch.manual_seed(0)
    network = torchvision.models.densenet121(num_classes=3)
    state = network.state_dict()
    for layer in ("norm1", "norm2", "conv1", "conv2"):
        state = {name.replace(f".{layer}.", f".{layer[:4]}.{layer[4]}."): value for name, value in state.items()}
    entry = saved(lab, state, library="torchvision", name="densenet121", kwargs={"num_classes": 3}, **HALF)
    assert_predicts_as(lab, entry, network, transform(), domains=["day"], limit=2)
