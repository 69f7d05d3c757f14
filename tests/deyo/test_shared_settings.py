"""The optimizer's settings, `steps` and `episodic`."""

import functools

import pytest
import torch
from torch.optim import SGD, Adam, AdamW

import deyo
from tests.deyo.support import assert_identical, build, example, images, network, run, stream, through_safetensors


def logits_of(method, batches):
    return [method(batch) for batch in batches]


@pytest.mark.parametrize(
    ("settings", "make"),
    [
        ({"optimizer": "adam"}, Adam),
        ({"optimizer": "adamw"}, AdamW),
        (
            {"optimizer": "adam", "momentum": 0.5, "weight_decay": 0.1},
            functools.partial(Adam, betas=(0.5, 0.999), weight_decay=0.1),
        ),
        ({"momentum": 0.5, "weight_decay": 0.1}, functools.partial(SGD, momentum=0.5, weight_decay=0.1)),
    ],
)
def test_tent_with_two_steps_matches_a_plain_loop(settings, make):
    model, batches = network().double().eval(), [batch.double() for batch in stream((4, 4, 3))]
    method = deyo.Tent(model, batch_size=4, lr=0.01, layers="all", steps=2, **settings)
    norms = [module.train() for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    optimizer = make([parameter for norm in norms for parameter in norm.parameters()], lr=0.01)
    for batch in batches:
        for _ in range(2):
            logits = model(batch)
            optimizer.zero_grad()
            torch.distributions.Categorical(logits=logits).entropy().mean().backward()
            optimizer.step()
        torch.testing.assert_close(method(batch), logits, atol=1e-8, rtol=0)
    torch.testing.assert_close(list(method.model.parameters()), list(model.parameters()), atol=1e-8, rtol=0)
    assert (method.position, method.batches, method.forward_images, method.backward_images) == (11, 3, 22, 22)


def test_one_step_of_episodic_tent_predicts_as_bn():
    assert_identical(logits_of(build(deyo.Tent, episodic=True), stream()), logits_of(build(deyo.BN), stream()))


def test_each_episode_starts_from_the_prepared_state_and_the_counts_go_on():
    settings, batches = {"optimizer": "adam", "steps": 3}, stream((4, 4, 3))
    method, resumed = (build(deyo.EATA, episodic=True, prepared=first, **settings) for first in (True, False))
    found = [method(batches[0])]
    resumed.load_state_dict(through_safetensors(method.state_dict()))
    found += logits_of(resumed, batches[1:])
    assert_identical(found, [build(deyo.EATA, **settings)(batch) for batch in batches])
    assert not torch.equal(found[0], build(deyo.BN)(batches[0]))
    assert (resumed.position, resumed.batches, resumed.forward_images) == (11, 3, 33)


def test_every_step_gets_the_same_images_and_new_draws():
    seen = []

    class Vandal(deyo.Tent):
        def step(self, images):
            seen.append((images.sum().item(), torch.rand(()).item()))
            return self.model(images.add_(1))

    method = build(Vandal, steps=2, episodic=True)
    method(images(2)), method(images(2))
    assert [len(set(values)) for values in zip(*seen, strict=True)] == [1, 4]


class Scheduled(deyo.ROID):
    def make_optimizer(self):
        self.scheduler = torch.optim.lr_scheduler.StepLR(optimizer := super().make_optimizer(), 1)
        return optimizer


class OwnOptimizer(deyo.Tent):
    def make_optimizer(self):
        return torch.optim.RMSprop(self.learning)


class ByAHelper(deyo.Tent):
    def make_optimizer(self):
        return self.usual()

    def usual(self):
        return deyo.optimizer_for(self)


class Sometimes(deyo.Tent):
    def make_optimizer(self):
        return super().make_optimizer() if self.batch_size == 1 else torch.optim.RMSprop(self.learning)


@pytest.mark.parametrize("cls", [example("input_prompt.py", "InputPrompt"), Scheduled, ByAHelper, deyo.CoTTA])
def test_plug_ins_have_them_without_declaring_them(cls):
    method = build(cls, optimizer="adamw", momentum=0.5, steps=2, episodic=True)
    assert type(method.optimizer) is AdamW and method.optimizer.defaults["betas"] == (0.5, 0.999)
    assert (method.settings.steps, method.settings.weight_decay) == (2, 0.01)
    assert build(cls, momentum=0).optimizer.defaults["momentum"] == 0


@pytest.mark.parametrize("parent", [deyo.Tent, deyo.ROID])
def test_a_plug_ins_own_setting_of_the_same_name_is_left_to_it(parent):
    class Mine(parent):
        class Settings(parent.Settings):
            optimizer: str = "adamw"
            momentum: float = 7.0
            weight_decay: float = 0.5
            steps: int = 3
            episodic: bool = True

    method = build(Mine, steps=0)
    assert (method.settings.momentum, method.settings.steps) == (7, 0)
    assert_identical(run(method, stream((4, 4))), run(build(parent), stream((4, 4))))


def test_a_shared_setting_never_replaces_a_value_that_the_settings_computed():
    class Mine(deyo.Tent):
        class Settings(deyo.Tent.Settings):
            def __post_init__(self):
                self.momentum = 1 - self.lr

    with pytest.raises(ValueError, match="shared setting `momentum`"):
        build(Mine)


def test_a_class_can_change_their_defaults_and_refuse_some():
    @deyo.shared_settings(optimizer="adam", refuse={"steps": "once is enough"})
    class Mine(deyo.Tent):
        pass

    child = type("Child", (Mine,), {})
    assert [type(build(child, **given).optimizer) for given in ({}, {"optimizer": "sgd"})] == [Adam, SGD]
    with pytest.raises(ValueError, match="no setting 'steps': once is enough"):
        build(child, steps=2)
    with pytest.raises(TypeError, match="Did you mean 'optimizer'"):
        deyo.shared_settings(optimiser="adam")


@pytest.mark.parametrize(
    ("cls", "given", "message"),
    [
        (deyo.BN, {"steps": 2}, "no setting 'steps': it takes no gradient step"),
        (deyo.LAME, {"optimizer": "adam"}, "no gradient step"),
        (deyo.MEMO, {"episodic": True}, "one step of a fresh optimizer"),
        (deyo.RDumb, {"steps": 2}, "its own count"),
        (deyo.ROID, {"steps": 2, "batch_size": 1}, "collects images"),
        (deyo.ROID, {"episodic": True, "batch_size": 1}, "collects images"),
        (OwnOptimizer, {"momentum": 0.5}, "makes its own optimizer"),
        (OwnOptimizer, {"optimizer": "sgd"}, "makes its own optimizer"),
        (Sometimes, {"momentum": 0.5}, "makes its own optimizer"),
        (type("Alone", (deyo.Tent,), {"uses_order": False}), {"steps": 2}, "carries nothing"),
        (deyo.Tent, {"optimizer": "Adam"}, "Did you mean 'adam'"),
        (deyo.Tent, {"momentum": 1}, "below 1"),
        (deyo.Tent, {"steps": 0}, "at least 1"),
    ],
)
def test_one_that_makes_no_sense_is_refused(cls, given, message):
    with pytest.raises(ValueError, match=message):
        build(cls, **given)


def test_memo_takes_adam_and_a_plug_in_with_its_own_optimizer_takes_steps():
    assert type(build(deyo.MEMO, optimizer="adam").optimizer) is Adam
    assert run(build(OwnOptimizer, steps=2), [images(4)])[0][2:4] == (8, 8)


def test_an_optimizer_from_setup_refuses_the_settings_that_would_miss_it():
    class Own(deyo.Tent):
        class Settings(deyo.Tent.Settings):
            first: int = 0

        def setup(self):
            self.own = torch.optim.SGD(self.learning[self.settings.first :], self.settings.lr)

    with pytest.raises(ValueError, match=r"self\.own, so `optimizer` would do nothing"):
        build(Own, optimizer="adam")
    build(Own, optimizer="sgd", steps=2)
    build(Own, optimizer="adam", first=1)  # A second optimizer, for some of the parameters.
