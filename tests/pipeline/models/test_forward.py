"""A method calls its network in a grid as it does in the library."""

import copy

import pytest
import torch
from torch import nn

import deyo
from deyo.network import run_as
from pipeline.models import speed
from tests.deyo.support import images, network

KEPT = [3, 0]
MASK = torch.zeros(17, 17).index_fill(1, torch.arange(5, 17), -torch.inf)


def in_a_grid(model, precision="float32", compile=False):
    model = copy.deepcopy(model).eval()
    speed.speed_up(model, 32)
    run_as(model, [1], "bf16")  # A worker's earlier stream leaves nothing behind.
    run_as(model, KEPT, precision, compile)
    return deyo.Source(model).model


CALLS = {
    "keyword": lambda model, x: model(x, attn_mask=MASK),
    "positional": lambda model, x: model(x, MASK),
    "images-by-keyword": lambda model, x: model(x=x),
    "features": lambda model, x: model.forward_head(model.forward_features(x)),
    "intermediates": lambda model, x: model.forward_head(model.forward_intermediates(x)[0]),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_every_way_to_the_logits_has_the_class_subset_and_the_precision(call):
    batch = images(2, (32, 32))
    expected = call(deyo.Source(network("vit")).model, batch)[:, KEPT]
    torch.testing.assert_close(call(in_a_grid(network("vit")), batch), expected, atol=1e-4, rtol=0)
    rounded = call(in_a_grid(network("vit"), "bf16"), batch)
    assert rounded.dtype == torch.float32 and 1e-4 < (rounded - expected).abs().max() < 0.2


def test_features_are_not_cut_to_the_class_subset():
    model = in_a_grid(network("vit"))
    tokens = model.forward_features(images(2, (32, 32)))
    assert model.forward_head(tokens, pre_logits=True).shape == model.forward_head(tokens, True).shape == (2, 16)


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer1, self.fc = nn.Conv2d(3, 4, 3), nn.Linear(4, 5)

    def forward_features(self, x):
        return self.layer1(x).mean((2, 3))

    def forward(self, x):
        return self.fc(self.forward_features(x))


def test_a_compiled_network_obeys_a_methods_hooks(monkeypatch):
    compiled_passes = []

    def backend(graph, inputs):  # Tracing is what loses a hook, so no kernels need to be built.
        return lambda *values: (compiled_passes.append(1), graph(*values))[1]

    monkeypatch.setattr("deyo.network._compiled", lambda forward: torch.compile(forward, backend=backend))
    model, batch = in_a_grid(Small(), compile=True), images(2)
    plain = model(batch)
    with model.layer1.register_forward_hook(lambda layer, inputs, output: output * 0):
        torch.testing.assert_close(model(batch), model.fc.bias[KEPT].expand(2, 2))
    assert torch.equal(model(batch), plain) and len(compiled_passes) == 2
