"""Which layer is a model's classifier, and the models on which a guess would give a wrong number."""

import pytest
import torch
from torch import nn
from torch.nn.functional import normalize

import deyo
from tests.deyo.support import assert_identical, build, example, images, run, stream


class Net(nn.Module):
    """A linear layer of the given width, and whatever `finish` makes of its output."""

    def __init__(self, width, finish):
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.last, self.finish = nn.Linear(8, width), finish

    def forward(self, x):
        return self.finish(self.last(self.body(x)))


class Texts(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.register_buffer("texts", torch.randn(5, width, generator=torch.Generator().manual_seed(1)))

    def forward(self, embedding):
        return 10 * normalize(embedding) @ normalize(self.texts).T


class AsksLater(deyo.Source):
    def step(self, images):
        return self.logits_and_features(images)[0] if self.position else self.model(images)


def with_unused_head():
    model = Net(5, nn.Identity())
    model.auxiliary = nn.Linear(8, 5)
    return model


@pytest.mark.parametrize("model", [Net(16, Texts(16)), Net(5, Texts(5)), with_unused_head()])
def test_a_last_linear_layer_that_is_no_classifier_is_refused_to_those_who_ask(model):
    for cls in (deyo.LAME, example("prototypes.py", "Prototypes"), AsksLater):
        with pytest.raises(ValueError, match=r"logits do not come from it.*get_classifier"):
            run(build(cls, model), stream((2, 2)))
    assert build(deyo.Tent, model, layers="all")(images(2)).shape == (2, 5)


def test_a_model_can_name_its_classifier():
    class Named(Net):
        def get_classifier(self):
            return self.finish

    class Head(deyo.Source):
        def step(self, images):
            return self.classifier(self.logits_and_features(images)[1])

    model = Named(16, Texts(16)).eval()
    assert_identical(Head(model)(images(2)), model(images(2)))


@pytest.mark.parametrize(
    "finish",
    [
        lambda z: z,
        lambda z: z / 3 + torch.arange(12),
        lambda z: z.log_softmax(1)[:, [7, 2, 5]],
        lambda z: z.view(-1, 4, 3).logsumexp(2),
        lambda z: normalize(z),
    ],
    ids=["plain", "temperature-and-prior", "log-softmax-and-subset", "superclasses", "unit-length"],
)
def test_a_classifier_may_be_followed_by_more_and_the_check_is_not_counted(finish):
    method, calls = deyo.LAME(Net(12, finish)), []
    method.model.register_forward_hook(lambda *_: calls.append(1))
    run(method, stream((3, 2)))
    assert (method.forward_images, len(calls)) == (5, 2)
