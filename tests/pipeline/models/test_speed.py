import copy

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from pipeline.environment import environment
from pipeline.models.speed import speed_up


@pytest.fixture(autouse=True)
def on_amd(monkeypatch):
    monkeypatch.setitem(environment(), "cpu", "AMD EPYC 7763 64-Core Processor")


class Flattening(nn.Module):
    def __init__(self, flatten):
        super().__init__()
        self.convolution, self.head, self.flatten = nn.Conv2d(3, 4, 3), nn.Linear(4 * 6 * 6, 5), flatten

    def forward(self, images):
        self.maps = self.convolution(images)
        return self.head(self.flatten(self.maps, (len(images), -1)))


@pytest.mark.parametrize(
    ("flatten", "rows", "memory_format"),
    [
        (torch.Tensor.reshape, 2, torch.channels_last),
        (torch.Tensor.reshape, 1, torch.contiguous_format),
        (torch.Tensor.view, 2, torch.contiguous_format),
    ],
)
def test_batches_run_in_channels_last_where_the_network_can_take_it(flatten, rows, memory_format):
    torch.manual_seed(0)
    plain, images = Flattening(flatten).requires_grad_(False), torch.randn(rows, 3, 8, 8)
    speed_up(fast := copy.deepcopy(plain), 8)
    methods_copy = copy.deepcopy(fast)

    torch.testing.assert_close(methods_copy(images), plain(images))
    assert methods_copy.maps.is_contiguous(memory_format=memory_format)
    assert all(parameter.is_contiguous() for parameter in methods_copy.parameters())  # So a method can `view` them.


@pytest.mark.parametrize("memory", ["GPU", "CPU"])
def test_a_lack_of_memory_is_not_taken_for_a_network_that_refuses_the_format(memory):
    def exhaust(maps, shape):
        if memory == "GPU":
            raise torch.OutOfMemoryError("Tried to allocate 2.00 GiB")
        return torch.empty(2**60)

    with pytest.raises(RuntimeError, match="allocate"):
        speed_up(Flattening(exhaust), 8)


def token_network(learning):
    torch.manual_seed(0)
    layers = [nn.LayerNorm(8), nn.Linear(8, 6), nn.ReLU(inplace=True), nn.Linear(6, 4, bias=False)]
    network = nn.Sequential(*layers).double()
    for name, parameter in network.named_parameters():
        parameter.requires_grad_(name in ("0.weight", learning))
    return network


@pytest.mark.parametrize("learning", [None, "1.weight", "1.bias", "3.weight"])
def test_linear_layers_keep_their_values_and_their_first_and_second_derivatives(learning):
    plain, fast, tokens = token_network(learning), token_network(learning), torch.randn(2, 3, 5, 8).double()
    speed_up(fast, 8)

    def derivatives(network):
        parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        first = torch.autograd.grad((output := network(tokens)).pow(3).sum(), parameters, create_graph=True)
        return output, first, torch.autograd.grad(first[0].square().sum(), parameters)

    torch.testing.assert_close(derivatives(fast), derivatives(plain))


def test_frozen_linear_layers_keep_no_more_for_the_backward_pass_than_plain_ones():
    def kept(network):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: sizes.append(tensor.numel()), lambda _: None):
            network(torch.randn(2, 3, 50, 8).double())
        return sum(sizes)

    speed_up(fast := token_network(None), 8)
    assert kept(fast) == kept(token_network(None)) > 0


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize(
    ("processor", "convolves"),
    [("AMD EPYC", True), ("Intel(R) Xeon(R) Platinum 8488C", False), ("AMD64 Family 6, GenuineIntel", False)],
)
def test_linear_layers_run_as_convolutions_on_amd_alone(processor, convolves, monkeypatch):
    monkeypatch.setitem(environment(), "cpu", processor)
    speed_up(network := token_network(None), 8)
    with FlopCounterMode(display=False) as counter:
        network.requires_grad_(False)(torch.randn(2, 3, 5, 8).double())
    assert (torch.ops.aten.convolution in counter.get_flop_counts()["Global"]) == convolves
