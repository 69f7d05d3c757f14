import shlex
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from pipeline.errors import InputError
from pipeline.models.checkpoints import load
from pipeline.models.state_dicts import from_bytes, to_bytes
from tests.pipeline.lab import toy_network


def prefixed(state, prefix="module."):
    return {prefix + name: value for name, value in state.items()}


def as_domainbed(state):
    backbone = {name: value for name, value in state.items() if not name.startswith("fc.")}
    head = {"weight": state["fc.weight"], "bias": state["fc.bias"]}
    places = {"featurizer.network.": backbone, "classifier.": head, "network.0.network.": backbone, "network.1.": head}
    return {name: value for prefix, part in places.items() for name, value in prefixed(part, prefix).items()}


class Settings(dict):
    """As Lightning's AttributeDict, which torch cannot read without running its code."""


def touch(name):
    Path(name).touch()


class Touch:
    def __reduce__(self):
        return touch, ("touched",)


@pytest.mark.parametrize(
    "save",
    [
        save_file,
        torch.save,
        lambda state, path: save_file(prefixed(state), path),
        lambda state, path: torch.save({"epoch": 3, "state_dict": prefixed(state)}, path),
        lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
        lambda state, path: torch.save({"state_dict": prefixed(state, "model._orig_mod."), "loops": {}}, path),
        lambda state, path: torch.save({"algorithm": prefixed(state, "model."), "best": np.float64(0.5)}, path),
        lambda state, path: torch.save({"args": {"seed": 0}, "model_dict": as_domainbed(state)}, path),
        lambda state, path: torch.save({"model": state, "args": Namespace(lr=0.1, out=Path("runs"))}, path),
        lambda state, path: torch.save({"teacher": state, "optimizer": {"state": {0: {"step": torch.ones(())}}}}, path),
        lambda state, path: torch.save({"state": {"model": state}, "best": torch.ones(())}, path),
        lambda state, path: torch.save({"model": state, "model_ema": prefixed(state)}, path),
        lambda state, path: save_file({n.replace("layer2.", "layer2._orig_mod."): v for n, v in state.items()}, path),
        lambda state, path: save_file({n.replace("layer2.", "layer2.module."): v for n, v in state.items()}, path),
        lambda state, path: save_file({n: v for n, v in state.items() if "num_batches" not in n}, path),
    ],
)
def test_plain_checkpoints_load_under_any_name(tmp_path, save):
    saved, network = toy_network(1).state_dict(), toy_network(2)
    save(saved, path := tmp_path / "weights.bin")
    load(network, path)
    assert to_bytes(network.state_dict()) == to_bytes(saved)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda net: net, "pickled"),
        (lambda net: {"model": net, "epoch": 3}, "pickled"),
        (lambda net: {"model": net.state_dict(), "settings": Settings(lr=0.1)}, "pickled"),
    ],
)
def test_a_pickled_checkpoint_is_refused_with_a_line_that_converts_it(tmp_path, monkeypatch, content, message):
    monkeypatch.chdir(tmp_path)
    torch.save(content(saved := torch.nn.Linear(2, 2)), path := tmp_path / "Ann's $model.pt")
    with pytest.raises(InputError, match=message) as refusal:
        load(network := torch.nn.Linear(2, 2), path)
    *python, code = shlex.split(str(refusal.value).splitlines()[-1])
    assert python == ["python", "-c"]
    exec(code, {})
    load(network, tmp_path / "weights.pt")
    assert torch.equal(network.weight, saved.weight)


def test_no_code_in_a_checkpoint_is_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save({"model": torch.nn.Linear(2, 2).state_dict(), "extra": Touch()}, path := tmp_path / "w.pt")
    assert load(torch.nn.Linear(2, 2), path).words == "w.pt, under 'model'"
    assert not Path("touched").exists()


def test_a_misfit_under_a_prefix_names_the_prefix_and_the_real_cause(tmp_path):
    save_file(prefixed(toy_network(num_classes=5).state_dict(), "model."), path := tmp_path / "five")
    with pytest.raises(InputError, match=r"under 'model': 2 of another shape \(first: fc.weight"):
        load(toy_network(), path)


@pytest.mark.parametrize("save", [save_file, torch.save])
def test_a_checkpoint_that_is_cut_short_is_named(tmp_path, save):
    save(toy_network().state_dict(), path := tmp_path / "cut")
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="cut is cut short"):
        load(toy_network(), path)


def test_every_weight_must_be_there_and_fit(tmp_path):
    state = toy_network(num_classes=5).state_dict()
    save_file(state, path := tmp_path / "five")
    with pytest.raises(InputError, match=r"fc.weight \[5, 8\], not \[3, 8\]"):
        load(toy_network(), path)
    taken = load(network := toy_network(1), path, new_head=True)
    assert taken.words == "five; left fresh: fc.weight, fc.bias"
    assert torch.equal(network.conv1.weight, state.pop("conv1.weight"))
    save_file(state, path)
    with pytest.raises(InputError, match=r"1 missing \(first: conv1.weight\)"):
        load(toy_network(num_classes=5), path)


def test_tied_weights_can_be_stored():
    weight = torch.rand(2, 2)
    assert torch.equal(from_bytes(to_bytes({"a": weight, "b": weight.T}))["b"], weight.T)
