"""Predicting without adapting, which is what a time limit does with the batches that a method misses."""

import copy
import random

import numpy as np
import pytest
import torch

import deyo
from tests.deyo.support import (
    CLASS_NAMES,
    CLASSES,
    assert_identical,
    build,
    images,
    network,
    run,
    stream,
    suited,
    tiny_clip,
)
from tests.deyo.test_every_method import METHODS, generator_states


def built(name, **settings):
    return build(METHODS[name], network(suited(METHODS[name])), **settings)


def assert_missed_batches_leave_no_trace(make, lengths=(3, 3, 2)):
    method, replay, generators = make(), make(), generator_states()
    for number, (batch, missed) in enumerate(zip(stream(lengths), (2, 1, 5), strict=True)):
        logits = method.predict_frozen(images(missed, seed=2 + number))
        assert logits.shape == (missed, CLASSES) and logits.isfinite().all() and not logits.requires_grad
        assert method.records == {}
        assert_identical(run(method, [batch]), run(replay, [batch]))
    assert_identical(method.state_dict(), replay.state_dict())
    method.predict_frozen(images(2))
    vars(replay)["records"] = {}
    assert_identical(method.state_dict(), replay.state_dict())
    assert generator_states() == generators


@pytest.mark.parametrize("name", METHODS)
def test_served_batches_equal_a_replay_of_those_alone(name):
    assert_missed_batches_leave_no_trace(lambda: built(name))


@pytest.mark.parametrize("name", [name for name, cls in METHODS.items() if issubclass(cls, deyo.Windowed)])
def test_a_missed_batch_does_not_enter_a_window(name):
    assert_missed_batches_leave_no_trace(lambda: built(name, batch_size=1), (1, 1, 1))


def test_an_episode_lasts_until_the_next_served_batch():
    assert_missed_batches_leave_no_trace(lambda: built("tent", episodic=True, steps=2))
    episodic, plain = built("tent", episodic=True), built("tent")
    episodic(images(4)), plain(images(4))
    assert_identical(episodic.predict_frozen(images(3)), plain.predict_frozen(images(3)))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in ("source", "bn", "tent", "eata", "sar", "deyo", "sentry", "rdumb", "come", "spa")),
        *((name, {}) for name in ("zerosiam", "batclip", "InputPrompt", "Prototypes")),
        ("cotta", {"confidence_threshold": 0, "teacher_momentum": 0.5}),
        ("rotta", {}),
        ("roid", {"prior_correction": False}),
        ("cmf", {"prior_correction": False}),
    ],
)
def test_a_missed_batch_gets_what_the_next_served_one_would(name, settings):
    method, batch = built(name, **settings), images(4, seed=3)
    run(method, stream((4, 4)))
    torch.testing.assert_close(method.predict_frozen(batch), method(batch))


@pytest.mark.parametrize(("name", "settings"), [("neo", {}), ("t3a", {}), ("tda", {"views": 1})])
def test_a_changed_head_predicts_as_the_latest_batch_left_it(name, settings):
    method, batch = built(name, **settings), images(4)
    served, frozen = method(batch)[-1], method.predict_frozen(batch)[-1]
    torch.testing.assert_close(frozen, served)
    assert not torch.allclose(frozen, method.model(batch)[-1])


def test_foa_predicts_with_its_prompt_and_its_shift():
    method, image = built("foa"), images(1, seed=3)
    method(images(4))
    frozen = method.predict_frozen(image)
    assert not torch.allclose(frozen, method.model(image))
    assert_identical(frozen, method(image))  # One image starts no search.


def test_tpt_predicts_with_its_untuned_prompt_and_not_with_the_models_templates():
    clip, batch = tiny_clip(), images(2, (64, 64))
    method = build(deyo.TPT, deyo.ZeroShot(clip, CLASS_NAMES, "art of the {}."), prompt="a sketch of a")
    method(batch[:1])
    torch.testing.assert_close(
        method.predict_frozen(batch), deyo.ZeroShot(clip, CLASS_NAMES, "a sketch of a {}.").eval()(batch)
    )


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_callers_gradient_mode_changes_nothing(mode):
    with mode():
        assert_missed_batches_leave_no_trace(lambda: built("tent"))


class Meddler(deyo.Tent):
    """Every pass of its model changes something of each kind."""

    def setup(self):
        self.teacher = copy.deepcopy(self.model).requires_grad_(False)
        deyo.use_moving_statistics(self.model.layer1, momentum=0.5)
        self.model.bn1.track_running_stats = True
        self.register_buffer("total", torch.zeros(()))
        self.seen, self.calls, self.array, self.mean = [], 0, np.zeros(2), torch.zeros(())
        self.model.layer2.register_forward_hook(self.note)

    def note(self, layer, inputs, output):
        self.seen.append(random.random() + np.random.rand() + torch.rand(()).item())
        self.total += output.detach().sum()
        self.mean = self.mean + output.detach().mean()
        self.calls += 1
        self.array += 1
        self.record(calls=self.calls)


def test_what_a_plug_ins_hooks_and_statistics_do_is_undone():
    assert_missed_batches_leave_no_trace(lambda: build(Meddler))


@torch.enable_grad()
def with_gradient(method, batch):
    torch.autograd.grad((logits := method.model(batch)).sum(), method.learning)
    return logits


@pytest.mark.parametrize(
    ("frozen_step", "complaint"),
    [
        (lambda self, batch: self.model(batch) + self.teacher(batch), "8 rows through the model for 4 images"),
        (lambda self, batch: self.teacher(torch.cat([batch, batch[:1]]))[:4], "5 rows"),
        (with_gradient, "backward pass"),
        (deyo.Tent.step, r"update\(\)"),
        (lambda self, batch: self.teacher(batch) + self.mean.add_(1), r"self\.mean in place"),
        (lambda self, batch: self.teacher(batch) + self.model.fc.bias.add_(1), r"self\.model\.fc\.bias in place"),
        (lambda self, batch: self.model(batch).softmax(1), "frozen_step returns probabilities"),
        (lambda self, batch: self.model(batch).sigmoid(), "frozen_step returns probabilities from a sigmoid"),
        (lambda self, batch: self.model(batch)[:1], r"frozen_step must return logits \[4, C\]"),
    ],
)
def test_an_override_that_takes_more_than_its_one_pass_is_refused(frozen_step, complaint):
    method = build(type("Mine", (Meddler,), {"frozen_step": frozen_step}))
    with pytest.raises(ValueError, match=complaint):
        method.predict_frozen(images(4))
    method(images(4))
    assert (method.calls, method.forward_images, method.backward_images) == (1, 4, 4)


@pytest.mark.parametrize(
    "write", [lambda mine, new: mine.data.copy_(new), lambda mine, new: setattr(mine, "data", new.clone())]
)
def test_so_is_a_teacher_that_follows_through_data(write):
    class Follower(Meddler):
        def frozen_step(self, batch):
            write(self.teacher.bn1.bias, self.model.bn1.bias)
            return self.teacher(batch)

    method = build(Follower)
    method(images(4))
    with pytest.raises(ValueError, match=r"self\.teacher\.bn1\.bias in place"):
        method.predict_frozen(images(4))


def test_layers_that_an_override_freezes_learn_again_afterwards():
    class Careful(deyo.Tent):
        def frozen_step(self, batch):
            self.model.layer1.requires_grad_(False)
            return self.model(batch)

    assert_missed_batches_leave_no_trace(lambda: build(Careful))


def test_it_refuses_what_a_served_batch_would():
    with pytest.raises(ValueError, match="clean images first"):
        built("foa", prepared=False).predict_frozen(images(2))
    with pytest.raises(ValueError, match="normalised float images"):
        built("tent").predict_frozen(images(2)[0])
    with pytest.raises(TypeError, match="Write frozen_step"):
        type("Mine", (deyo.Tent,), {"predict_frozen": deyo.Tent.step})
