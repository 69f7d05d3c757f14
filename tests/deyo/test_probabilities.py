"""Probabilities that do not sum to one, and the logits that look like them."""

import pytest
import torch
from torch import nn

import deyo
from deyo.network import run_as
from tests.deyo.support import assert_identical, build, images, run, stream
from tests.deyo.test_classifier import Net

pytestmark = pytest.mark.filterwarnings("ignore:.*`layers` is `all`")


@pytest.mark.parametrize("cls", [deyo.Source, deyo.Tent])
@pytest.mark.parametrize(
    ("finish", "function"),
    [
        (nn.Sigmoid(), "sigmoid"),
        (nn.Hardsigmoid(), "hardsigmoid"),
        (torch.Tensor.sigmoid_, "sigmoid"),
        (lambda z: torch.stack([z.sigmoid(), (2 * z).sigmoid()]).mean(0).double().type_as(z), "sigmoid"),
        (lambda z: (z.sigmoid() + z.flip(1).sigmoid())[:, :, None].squeeze(2) / 2, "sigmoid"),
        (lambda z: z.softmax(1)[:, [0, 3]], "softmax"),
    ],
)
def test_they_are_refused_however_they_are_reshaped_or_averaged(cls, finish, function):
    with pytest.raises(ValueError, match=f"The model returns probabilities from a {function}"):
        build(cls, Net(5, finish))(images(4))


@pytest.mark.parametrize(
    ("finish", "kept", "precision"), [(nn.Softmax(1), [3, 0], "float32"), (nn.Sigmoid(), None, "bf16")]
)
def test_a_streams_classes_and_precision_do_not_hide_them(finish, kept, precision):
    run_as(model := Net(5, finish), kept, precision)
    with pytest.raises(ValueError, match="The model returns probabilities"):
        deyo.Source(model)(images(1))


@pytest.mark.parametrize(
    "finish",
    [
        lambda z: z / 10 + 0.5,
        lambda z: (z / 10 + 0.5) * z.sigmoid(),
        lambda z: z.sigmoid() @ torch.eye(5) / 2,
        lambda z: (z / 10 + 0.5).sigmoid().logit(),
        lambda z: z.softmax(1).log() / 10 + 0.5,
        lambda z: z.sigmoid().clone().mul_(z / 10 + 0.5),
    ],
)
def test_logits_between_0_and_1_are_not(finish):
    logits = build(deyo.Tent, Net(5, finish))(images(4))
    assert ((logits > 0) & (logits < 1)).all()


def test_the_look_at_such_logits_leaves_no_trace():
    class Watchful(deyo.Tent):
        def setup(self):
            self.seen = []
            self.model.last.register_forward_hook(self.note)

        def note(self, layer, inputs, output):
            self.seen.append(output)

    small, shifted = (build(Watchful, Net(5, finish)) for finish in (lambda z: z / 10 + 0.5, lambda z: z / 10 + 2))
    run(small, stream((4, 4))), run(shifted, stream((4, 4)))
    assert_identical((len(small.seen), small.forward_images), (2, 8))
    torch.testing.assert_close(small.learning, shifted.learning)


def test_a_step_that_returns_a_sigmoid_is_refused_unless_it_says_that_it_is_not_calibrated():
    body = {"step": lambda self, batch: self.model(batch).sigmoid()}
    with pytest.raises(ValueError, match=r"Mine\.step returns probabilities from a sigmoid"):
        build(type("Mine", (deyo.BN,), body))(images(4))
    assert build(type("Mine", (deyo.BN,), body | {"calibrated": False}))(images(4)).shape == (4, 5)
