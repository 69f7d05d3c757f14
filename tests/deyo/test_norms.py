"""Normalisation layers that are frozen, written by hand, or of another kind than the usual three."""

import pytest
import timm
import torch
import torchvision
from torch import nn

import deyo
from deyo.catalogue import BUILT_IN
from tests.deyo.support import assert_identical, build, images, run, stream, through_safetensors
from tests.deyo.test_models import layers_of, small


class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Parameter(torch.ones(4, 1, 1)), nn.Parameter(torch.zeros(4, 1, 1))

    def forward(self, x):
        return self.a * x + self.b


class Whiten(Scale):
    """Only what it does tells that it is a LayerNorm."""

    def forward(self, x):
        return super().forward((x - x.mean(1, keepdim=True)) / (x.var(1, correction=0, keepdim=True) + 1e-5).sqrt())


class LayerNorm(Whiten):
    pass


class InputNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean, self.std = nn.Parameter(torch.zeros(4, 1, 1)), nn.Parameter(torch.ones(4, 1, 1))

    def forward(self, x):
        return (x - self.mean) / self.std


NORMS = {
    "by-hand": LayerNorm,
    "oddly-named": Whiten,
    "frozen": lambda: torchvision.ops.FrozenBatchNorm2d(4),
    "frozen-with-activation": lambda: timm.layers.FrozenBatchNormAct2d(4),
    "rms": lambda: timm.layers.RmsNorm2d(4),
    "instance": lambda: nn.InstanceNorm2d(4, affine=True),
    "evo": lambda: timm.layers.EvoNorm2dS0(4, groups=2),
    "filter-response": lambda: timm.layers.FilterResponseNormTlu2d(4),
}


@pytest.mark.parametrize("make", NORMS.values(), ids=NORMS)
def test_every_kind_of_norm_layer_learns_and_resumes(make):
    model, (first, second) = small(nn.Sequential(make(), nn.ReLU(), nn.GroupNorm(1, 4))), stream((4, 4))
    method, resumed = (build(deyo.Tent, model, layers="all") for _ in range(2))
    method(first)
    assert layers_of(method) == {"1.0", "1.2"}
    assert not torch.equal(method.learning[0], method.source_values[0])
    assert method.model.state_dict().keys() == model.state_dict().keys()
    resumed.load_state_dict(through_safetensors(method.state_dict()))
    assert_identical(resumed(second), method(second))
    assert_identical(deyo.Source(model)(first), model.eval()(first))


def test_other_layers_with_a_value_for_each_channel_learn_only_if_they_are_named():
    model = small(nn.Sequential(Scale(), nn.PReLU(4), InputNorm(), nn.GroupNorm(1, 4)))
    assert layers_of(deyo.Tent(model, layers="all")) == layers_of(deyo.Tent(model, layers=["1"])) == {"1.3"}
    assert layers_of(deyo.Tent(model, layers=["1.0", "1.3"])) == {"1.0", "1.3"}
    with pytest.raises(ValueError, match="'0' matches no normalisation layer"):
        deyo.Tent(model, layers=["0"])


@pytest.mark.filterwarnings("ignore:.*`layers` is `all`")
@pytest.mark.parametrize("name", ["source", "bn", "tent", "eata", "sar", "deyo", "rotta", "lame"])
def test_frozen_batch_norm_adapts_as_the_batch_norm_that_it_was_made_from(name):
    plain, frozen = (small(norm(4)).double() for norm in (nn.BatchNorm2d, torchvision.ops.FrozenBatchNorm2d))
    for model in (plain, frozen):
        model.insert(1, nn.GroupNorm(1, 4).double())  # Its gradient passes through the batch's statistics.
        model.insert(3, nn.ReLU())
        model[2].running_mean += 0.5
        model[2].running_var *= 2
    expected, found = (run(build(BUILT_IN[name], model), stream((4, 4, 3))) for model in (plain, frozen))
    torch.testing.assert_close(found, expected, equal_nan=True)


class BatchNorm(Scale):
    def __init__(self, names, shape, buffers):
        super().__init__()
        self.names = names
        for name in names:
            (self.register_buffer if buffers else self.__setattr__)(name, torch.ones(shape))

    def forward(self, x):
        mean, variance = (getattr(self, name).view(4, 1, 1) for name in self.names)
        return super().forward((x - mean) / variance.sqrt())


@pytest.mark.filterwarnings("ignore:.*`layers` is `all`")
@pytest.mark.parametrize(
    ("names", "shape", "buffers"),
    [
        (("running_mean", "running_var"), (1, 4, 1, 1), True),
        (("moving_mean", "moving_var"), (4,), True),
        (("moving_mean", "moving_var"), (1, 4, 1, 1), False),
        (("mu", "sigma"), (4,), True),
    ],
)
def test_a_batch_norm_whose_statistics_cannot_be_replaced_is_refused_where_they_would_be(names, shape, buffers):
    layer = BatchNorm(names, shape, buffers)
    model = small(nn.Sequential(layer, nn.BatchNorm2d(4)))
    for name in ("bn", "tent", "memo", "rotta"):
        with pytest.raises(ValueError, match=f"'1.0' keeps statistics in `{names[0]}`.*running_mean"):
            build(BUILT_IN[name], model)
    with pytest.raises(ValueError, match="running_mean"):
        deyo.BN(small(layer))
    for name in ("source", "lame"):
        assert build(BUILT_IN[name], model)(images(4)).shape == (4, 5)


def test_a_look_at_a_frozen_batch_norm_leaves_its_statistics():
    method = deyo.BN(small(torchvision.ops.FrozenBatchNorm2d(4)))
    method(images(4)), deyo.plpd(method, images(4))
    assert list(method.state_dict()) == ["outline"]


def test_a_method_can_be_sized_on_the_meta_device():
    method = build(deyo.Tent, small(nn.Sequential(Whiten(), Scale())).to("meta"), layers="all")
    assert method(images(2)).shape == (2, 5) and layers_of(method) == {"1.0"}
