"""The CIFAR networks against those of robustbench 1.1.1, which gave the figures below with the same weights."""

import numpy as np
import pytest
import torch

from pipeline.digests import fingerprint
from pipeline.models.checkpoints import load
from pipeline.models.cifar import CIFAR_NETWORKS, ResNeXt

ROBUSTBENCH = [  # A digest of the tensors' names and shapes, the number of parameters, and the first logits.
    ("wrn28-cifar10", "ef3184ee9fb62874", 36_479_194, [0.3503, -0.3586, -0.4806, -0.844]),
    ("resnext29-cifar100", "5a5a3338611c2f61", 6_900_132, [-1.5022, 0.1028, 0.1488, -2.2276]),
]


def seeded_weights(network):
    """A state as RobustBench's files hold it. Each tensor depends on its name and shape alone."""
    state = {}
    for name, like in network.state_dict().items():
        if name not in ("mu", "sigma"):
            noise = np.resize(
                np.random.RandomState(list(name.encode())).uniform(-1, 1, 10_007).astype("f4"), like.shape
            )
            scale = (4 / like[0].numel()) ** 0.5 if like.ndim > 1 else 0.1
            positive = like.ndim == 1 and name.endswith(("weight", "running_var"))
            state[name] = (torch.from_numpy(noise) * scale + positive).to(like.dtype)
    return state


def layout(state):
    return fingerprint({name: list(value.shape) for name, value in sorted(state.items())})


def pixels():
    return torch.from_numpy(np.random.RandomState(0).uniform(size=(1, 3, 32, 32)).astype("f4"))


@pytest.mark.parametrize(("name", "tensors", "parameters", "logits"), ROBUSTBENCH)
def test_the_same_tensors_give_the_same_logits(name, tensors, parameters, logits):
    network = CIFAR_NETWORKS[name]().eval().requires_grad_(False)
    state = seeded_weights(network)
    assert (layout(state), sum(p.numel() for p in network.parameters())) == (tensors, parameters)
    network.load_state_dict(state, strict=False)
    assert network(pixels())[0, :4].tolist() == pytest.approx(logits, abs=1e-3)


@pytest.mark.parametrize("downloaded", [True, False])
def test_a_resnext_loads_with_or_without_its_normalisation(tmp_path, downloaded):
    saved, network = (ResNeXt(depth=11, base_width=2) for _ in range(2))
    state = saved.state_dict()
    if downloaded:
        trained = {f"module.{name}": value for name, value in state.items() if name not in ("mu", "sigma")}
        state = {
            "state_dict": trained,
            "model": "resnext",
            "epoch": 200,
            "optimizer": {"state": {}, "param_groups": []},
        }
    torch.save(state, tmp_path / "model.pt", _use_new_zipfile_serialization=not downloaded)
    load(network, tmp_path / "model.pt")
    torch.testing.assert_close(network.state_dict(), saved.state_dict())
