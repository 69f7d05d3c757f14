"""A method that is given no batch size."""

import pytest
import torch

import deyo
from deyo.catalogue import BUILT_IN
from tests.deyo.support import (
    assert_identical,
    clean_batches,
    images,
    lively,
    network,
    run,
    stream,
    suited,
    through_safetensors,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def build(cls, batch_size=None, **given):
    """With the default learning rate, which depends on the size."""
    settings = {name: value for name, value in lively(cls).items() if name != "lr"} | given
    method = cls(network(suited(cls) if cls in BUILT_IN.values() else "bn"), batch_size=batch_size, **settings)
    method.prepare(clean_batches())
    return method


def assert_as_if_told(cls, size, **settings):
    first, *rest = stream([size, size, max(size - 1, 1)])
    told, method, resumed = (build(cls, given, **settings) for given in (size, None, None))
    model, optimizer = method.model, vars(method).get("optimizer")
    assert_identical(run(method, [first]), run(told, [first]))
    assert model is method.model and optimizer is vars(method).get("optimizer")
    resumed.load_state_dict(through_safetensors(method.state_dict()))
    assert_identical(run(resumed, rest), run(told, rest))
    assert_identical(list(resumed.parameters()), list(told.parameters()))
    assert (resumed.batch_size, vars(resumed.settings)) == (size, vars(told.settings))


@pytest.mark.parametrize("name", [name for name, cls in BUILT_IN.items() if cls.uses_order])
def test_it_gives_the_bits_of_one_that_was_told_its_first_batchs_size(name):
    assert_as_if_told(BUILT_IN[name], 3)


class ByRule(deyo.BN):
    class Settings(deyo.Settings):
        rate: float = deyo.defaults.rule(lambda at: 1 / at.batch_size)

    def step(self, images):
        return self.settings.rate * self.model(images) + torch.rand(())


@pytest.mark.parametrize(
    ("cls", "size", "settings"),
    [
        (deyo.ROID, 1, {}),
        (deyo.SAR, 1, {}),
        (deyo.ROID, 3, {"steps": 2}),
        (deyo.Tent, 3, {"episodic": True, "steps": 2, "optimizer": "adam"}),
        (ByRule, 2, {}),
    ],
)
def test_so_do_single_images_episodes_and_a_plug_ins_rules(cls, size, settings):
    assert_as_if_told(cls, size, **settings)


def test_after_a_reset_it_follows_the_new_stream():
    method = build(deyo.Tent)
    method(images(2))
    method.reset()
    assert_identical(run(method, stream((4, 4))), run(build(deyo.Tent, 4), stream((4, 4))))


@pytest.mark.parametrize(
    ("cls", "settings"), [(deyo.Tent, {}), (deyo.Tent, {"episodic": True}), (deyo.ROID, {"episodic": True})]
)
def test_a_longer_batch_after_the_first_is_refused_where_the_size_matters(cls, settings):
    method = build(cls, **settings)
    run(method, stream((2, 2)))
    before = method.state_dict()
    with pytest.raises(ValueError, match="from its first batch, and now gets 3"):
        method(images(3))
    assert_identical(method.state_dict(), before)


@pytest.mark.parametrize(("cls", "size", "settings"), [(deyo.Tent, 2, {}), (deyo.Tent, None, {"lr": 0.1})])
def test_it_is_served_where_the_size_was_given_or_does_not_matter(cls, size, settings):
    batches = stream((2, 3))
    assert_identical(run(build(cls, size, **settings), batches), run(build(cls, 2, **settings), batches))


def test_a_step_that_resets_its_method_keeps_the_size():
    class Restarting(deyo.Tent):
        def step(self, images):
            if self.batches == 1:
                self.reset()
            return super().step(images)

    assert_as_if_told(Restarting, 3)


def test_a_method_that_needs_batches_refuses_a_first_single_image():
    with pytest.raises(ValueError, match="At batch size 1"):
        build(deyo.ROID, steps=2)(images(1))


def scheduled(method):
    optimizer = deyo.optimizer_for(method)
    method.scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    return optimizer


def studying(study):
    return {"clean_samples": 4, "study": study}


@pytest.mark.parametrize(
    "body",
    [
        {"setup": lambda self: setattr(self, "memory", self.batch_size * [None])},
        {"setup": lambda self: setattr(self, "rate", self.settings.lr)},
        {"setup": lambda self: setattr(self, "every", dict(vars(self.settings)))},
        {"make_optimizer": scheduled},
        studying(lambda self, batches: setattr(self, "rate", self.settings.lr)),
        studying(lambda self, batches: [self.update(deyo.entropy(self.model(batch))) for batch, _ in batches]),
    ],
)
def test_what_was_already_made_for_64_is_refused(body):
    method = build(cls := type("Mine", (deyo.Tent,), body))
    before = method.state_dict()
    with pytest.raises(ValueError, match="Pass batch_size=2"):
        method(images(2))
    assert_identical(method.state_dict(), before)
    build(cls, 64)(images(2))


def test_an_optimizer_that_was_changed_by_hand_is_not_overwritten():
    by_default, given = build(deyo.Tent), build(deyo.Tent, lr=0.1)
    by_default.optimizer.param_groups[0]["lr"] = given.optimizer.param_groups[0]["lr"] = 0.5
    with pytest.raises(ValueError, match="Pass batch_size=2"):
        by_default(images(2))
    given(images(2))
    assert given.optimizer.param_groups[0]["lr"] == 0.5
