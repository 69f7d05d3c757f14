import shlex
import subprocess
import sys

import pytest
import torch
from safetensors.torch import save_file

from pipeline.errors import InputError
from pipeline.models.state_dicts import from_bytes, load_checkpoint, to_bytes
from tests.pipeline.lab import toy_network


def prefixed(state):
    return {f"module.{name}": value for name, value in state.items()}


@pytest.mark.parametrize(
    "save",
    [
        save_file,
        torch.save,
        lambda state, path: save_file(prefixed(state), path),
        lambda state, path: torch.save({"epoch": 3, "state_dict": prefixed(state)}, path),
        lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
    ],
)
def test_plain_checkpoints_load_under_any_name(tmp_path, save):
    saved, network = toy_network(1).state_dict(), toy_network(2)
    save(saved, path := tmp_path / "weights.bin")
    load_checkpoint(network, path)
    assert to_bytes(network.state_dict()) == to_bytes(saved)


def test_a_pickled_model_is_refused_with_a_line_that_converts_it(tmp_path):
    torch.save(saved := torch.nn.Linear(2, 2), path := tmp_path / "my model.pt")
    with pytest.raises(InputError, match="pickled") as refusal:
        load_checkpoint(network := torch.nn.Linear(2, 2), path)
    subprocess.run([sys.executable, *shlex.split(str(refusal.value).splitlines()[-1])[1:]], cwd=tmp_path, check=True)
    load_checkpoint(network, tmp_path / "weights.pt")
    assert torch.equal(network.weight, saved.weight)


@pytest.mark.parametrize("save", [save_file, torch.save])
def test_a_checkpoint_that_is_cut_short_is_named(tmp_path, save):
    save(toy_network().state_dict(), path := tmp_path / "cut")
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="cut is cut short"):
        load_checkpoint(toy_network(), path)


def test_every_weight_must_be_there_and_fit(tmp_path):
    state = toy_network(num_classes=5).state_dict()
    save_file(state, path := tmp_path / "five")
    with pytest.raises(InputError, match=r"fc.weight \[5, 8\], not \[3, 8\]"):
        load_checkpoint(toy_network(), path)
    load_checkpoint(network := toy_network(1), path, new_head=True)
    assert torch.equal(network.conv1.weight, state.pop("conv1.weight"))
    save_file(state, path)
    with pytest.raises(InputError, match=r"1 missing \(first: conv1.weight\)"):
        load_checkpoint(toy_network(num_classes=5), path)


def test_tied_weights_can_be_stored():
    weight = torch.rand(2, 2)
    assert torch.equal(from_bytes(to_bytes({"a": weight, "b": weight.T}))["b"], weight.T)
