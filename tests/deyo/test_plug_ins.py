"""What a plug-in's author may do, and the mistakes that must not pass in silence."""

import collections
import copy
import gc
import random
import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch
from torch import nn

import deyo
from tests.deyo.support import assert_identical, build, clean_batches, images, network, run, stream, through_safetensors


def tent_with(**members):
    return type("Mine", (deyo.Tent,), members)


class Average:
    """An object of the user's own, with state."""

    value = 0.0

    def __call__(self, new):
        self.value = (self.value + new) / 2
        return self.value


class Hoarder(deyo.Method):
    """Keeps state in every way that people do, and lets all of it show in the logits."""

    in_the_class = [0.0]  # noqa: RUF012

    def setup(self):
        self.teacher = copy.deepcopy(self.model).requires_grad_(False)
        self.head = nn.Linear(5, 5)
        self.register_buffer("total", torch.zeros(5), persistent=False)
        self.bias = self.model.fc.bias.data
        self.queue = collections.deque(maxlen=2)
        self.average, self.array, self.seen = Average(), np.zeros(2), {"start"}
        self.mean = self.twin = torch.zeros(5)
        self.first_only = 1
        self.model.bn1.track_running_stats = True

    def make_optimizer(self):
        optimizer = torch.optim.Adam(self.learning, lr=0.01)
        self.scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.5)
        return optimizer

    def step(self, images):
        logits = self.head(self.model(images))
        deyo.entropy(logits).mean().backward()
        if self.batches % 2:  # Gradients pile up over two batches.
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.scheduler.step()
        mean = logits.detach().mean(0)
        for follower, parameter in zip(self.teacher.parameters(), self.model.parameters(), strict=True):
            follower.data.lerp_(parameter.data, 0.5)
        if not hasattr(self, "bank"):
            self.bank = self.same_bank = collections.defaultdict(list)
            self.lazy = torch.randn(5)
            del self.first_only
        self.bank[int(mean.argmax())].append((mean, np.float32(random.random())))
        self.queue.append(mean)
        self.in_the_class.append(np.random.rand())
        self.seen.add(self.position)
        self.total += mean
        self.bias += 0.1
        self.array += 1
        self.mean = self.mean + mean
        banked = sum(row * float(weight) for rows in self.same_bank.values() for row, weight in rows)
        tensors = banked + sum(self.queue) + self.total + self.lazy + self.mean + self.twin
        numbers = self.average(mean[0].item()) + sum(self.in_the_class) + self.array.sum() + len(self.seen)
        return logits + self.teacher(images) + tensors + numbers + self.model.bn1.running_mean.sum()


def test_state_is_saved_and_reset_wherever_it_is_kept():
    method = build(Hoarder)
    expected, state = run(method, stream()), build(Hoarder).state_dict()
    for batch, step in zip(stream(), expected, strict=True):
        resumed = build(Hoarder)
        resumed.load_state_dict(through_safetensors(state))
        assert_identical(run(resumed, [batch]), [step])
        assert not hasattr(resumed, "first_only")
        state = resumed.state_dict()
    method.reset()
    assert_identical(run(method, stream()), expected)


def test_a_state_is_a_copy_that_can_be_loaded_twice():
    method, (first, *rest) = build(Hoarder), stream((4, 4, 4))
    method(first)
    state = method.state_dict()
    expected = run(method, rest)
    for _ in range(2):
        method.load_state_dict(state)
        assert_identical(run(method, rest), expected)


def test_a_deep_copy_of_a_method_goes_its_own_way():
    method, (first, *rest) = build(deyo.SAR), stream((4, 4, 4))
    method(first)
    twin = copy.deepcopy(method)
    assert_identical(run(twin, rest), run(method, rest))
    twin.reset()
    assert (twin.position, method.position) == (0, 12)
    assert_identical(twin(first), build(deyo.SAR)(first))


def test_a_state_still_loads_when_the_class_has_gained_an_attribute():
    old, (first, second) = build(tent_with()), stream((4, 4))
    old(first)
    new = build(tent_with(setup=lambda self: setattr(self, "added", 1)))
    new.load_state_dict(old.state_dict())
    assert new.added == 1
    assert_identical(run(new, [second]), run(old, [second]))


def test_a_state_that_does_not_fit_is_refused_and_changes_nothing():
    method = build(deyo.Tent)
    method(images(4))
    state = method.state_dict()
    for other, message in [
        (build(deyo.DeYO).state_dict(), "saved by DeYO"),
        (build(deyo.Tent, layers="all").state_dict(), "same layers"),
        (network().state_dict(), "not a method's state"),
        ({name: value for name, value in state.items() if name != "model.bn1.bias"}, "lacks 'model.bn1.bias'"),
    ]:
        with pytest.raises(ValueError, match=message):
            method.load_state_dict(other)
    assert_identical(method.state_dict(), state)


@pytest.mark.parametrize("late", [lambda: nn.Linear(2, 2), lambda: nn.Parameter(torch.ones(1)), lambda: [Average()]])
def test_an_object_made_too_late_to_be_saved_is_named(late):
    def step(self, images):
        self.late = late()
        return self.model(images)

    method = build(tent_with(step=step))
    method(images(2))
    with pytest.raises(TypeError, match=r"late.* was made after setup\(\)"):
        method.state_dict()


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("rng", np.random.default_rng, "self.rng is a Generator, whose state cannot be saved"),
        ("rng", torch.Generator, "self.rng is a Generator"),
        ("schedule", lambda: iter([1, 2]), "self.schedule is a list_iterator"),
        ("prompts", lambda: [nn.Parameter(torch.ones(1))], "self.prompts.0 requires a gradient but would never learn"),
        ("optimizer", lambda: None, "make_optimizer"),
    ],
)
def test_what_would_be_lost_or_ignored_is_refused_when_built(name, value, message):
    with pytest.raises(ValueError, match=message):
        build(tent_with(setup=lambda self: setattr(self, name, value())))


@pytest.mark.parametrize("name", ["position", "batches", "classifier", "records"])
def test_the_base_classes_attributes_cannot_be_overwritten_by_accident(name):
    with pytest.raises(AttributeError, match=f"self.{name} belongs to deyo.Method"):
        build(tent_with(setup=lambda self: setattr(self, name, nn.Linear(1, 1))))


@pytest.mark.parametrize(("name", "instead"), [("__init__", "setup"), ("forward", "step"), ("prepare", "study")])
def test_overriding_the_wrong_method_names_the_right_one(name, instead):
    with pytest.raises(TypeError, match=f"Write {instead}"):
        tent_with(**{name: lambda self: None})


def test_an_incomplete_method_is_refused():
    with pytest.raises(ValueError, match="needs a step"):
        build(type("Mine", (deyo.Method,), {}))
    with pytest.raises(ValueError, match="study would never run"):
        build(tent_with(study=lambda self, batches: None))
    with pytest.raises(ValueError, match="need an lr"):
        build(tent_with(Settings=deyo.Settings, setup=lambda self: self.model.requires_grad_(True)))
    with pytest.raises(ValueError, match="nothing to adapt"):
        build(tent_with(setup=lambda self: self.model.requires_grad_(False)))
    with pytest.raises(ValueError, match=r"Mine.step must return logits \[4, C\], not torch.float32 \[2, 5\]"):
        build(tent_with(step=lambda self, images: self.model(images[:2])))(images(4))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"score": torch.ones(3)}, r"shape \[3\], but the batch has 4"),
        ({"score": torch.ones(4, 2)}, r"shape \[4, 2\]"),
        ({"label": torch.ones(4)}, "already have a column 'label'"),
        ({"selected": torch.arange(4)}, "must be a mask"),
    ],
)
def test_a_bad_record_is_refused(columns, message):
    with pytest.raises(ValueError, match=message):
        build(tent_with(step=lambda self, images: self.record(**columns)))(images(4))


@pytest.mark.parametrize("reduce", [lambda losses: losses, torch.mean, torch.sum])
def test_with_nothing_selected_momentum_does_not_move_the_weights(reduce):
    def step(self, images):
        logits = self.model(images)
        self.record(selected=self.batches == 0)
        self.update(reduce(deyo.entropy(logits)[self.records["selected"]]))
        return logits

    method = build(tent_with(step=step))
    method(images(4))
    after_one = copy.deepcopy(method.learning)
    method(images(4))
    assert_identical(method.learning, after_one)
    assert not torch.equal(after_one[0], method.source_values[0])


def test_a_subclass_does_not_inherit_promises_about_order_and_seed():
    assert (deyo.Source.uses_order, deyo.Source.uses_seed, deyo.MEMO.uses_order) == (False, False, False)
    for parent in (deyo.Source, deyo.MEMO):
        child = type("Mine", (parent,), {})
        assert child.uses_order and child.uses_seed
    assert not type("Mine", (deyo.MEMO,), {"uses_order": False}).uses_order


def test_every_generator_depends_on_the_seed_and_the_position():
    def step(self, images):
        self.record(torch=torch.rand(()), python=random.random(), numpy=np.random.rand())
        return self.model(images)

    steps = [seen for seed in (0, 2) for seen in run(build(tent_with(step=step), seed=seed), stream((2, 2)))]
    assert len({values[0].item() for seen in steps for values in seen[1].values()}) == 12


def test_study_gets_exactly_the_clean_images_it_asked_for_and_is_not_counted():
    def study(self, batches):
        self.passes = [[len(self.model(images)) + len(labels) for images, labels in batches] for _ in range(2)]

    method = build(tent_with(study=study, clean_samples=10))
    assert method.passes == [[8, 8, 4]] * 2 and method.forward_images == 0
    with pytest.raises(ValueError, match="wants 10 clean images and got 8"):
        method.prepare(clean_batches()[:2])
    with pytest.raises(ValueError, match="read only once"):
        method.prepare(iter(clean_batches()))


@pytest.mark.slow
def test_the_library_imports_nothing_of_the_pipeline():
    code = "import sys, deyo.catalogue; print(*{'pipeline', 'cluster', 'ray', 'mlflow'} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout == "\n"


def test_a_change_of_requires_grad_is_saved_and_reset():
    def step(self, images):
        logits = deyo.Tent.step(self, images)
        if self.batches == 0:
            self.model.bn1.requires_grad_(False)
            self.optimizer.add_param_group({"params": [self.model.fc.weight.requires_grad_()]})
        return logits

    method, resumed, (first, *rest) = build(tent_with(step=step)), build(tent_with(step=step)), stream((4, 4, 4))
    expected = run(method, [first])
    resumed.load_state_dict(through_safetensors(method.state_dict()))
    expected += run(method, rest)
    assert_identical(run(resumed, rest), expected[1:])
    method.reset()
    assert_identical(run(method, [first, *rest]), expected)


def test_a_hook_that_outlives_its_step_is_refused_when_the_state_is_loaded():
    def step(self, images):
        self.model.layer1.register_forward_hook(lambda *_: None)
        return self.model(images)

    method = build(tent_with(step=step))
    method(images(2))
    with pytest.raises(ValueError, match=r"hooks on self.model.layer1 changed after setup"):
        build(tent_with(step=step)).load_state_dict(method.state_dict())


def by_features(self, images):
    return self.logits_and_features(images)[1].square().mean()


@pytest.mark.parametrize(
    "loss",
    [
        by_features,
        lambda self, images: sum(output.square().mean() for output in self.logits_and_features(images)),
        lambda self, images: self.model.forward_features(images).square().mean(),
        lambda self, images: self.model.forward_intermediates(images)[1][1].square().mean(),
    ],
    ids=["features", "features-and-logits", "forward_features", "forward_intermediates"],
)
def test_a_loss_on_features_counts_its_rows_once(loss):
    def step(self, images):
        self.update(loss(self, images))
        return self.model(images)

    method = build(tent_with(step=step))
    run(method, stream((4, 3)))
    assert (method.forward_images, method.backward_images) == (14, 7)


def test_a_dropped_method_is_freed_without_the_garbage_collector():
    method = build(deyo.Tent)
    method(images(2))
    gc.disable()
    try:
        references = weakref.ref(method), weakref.ref(method.model)
        del method
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


def test_a_plug_ins_helpers_may_have_any_plain_name():
    helpers = dict.fromkeys(["_build", "_steps", "_accept", "_running", "_restore", "_first_batch"], lambda self: None)
    mine = type("Mine", (deyo.Tent,), helpers)
    assert_identical(run(build(mine), stream((4, 4))), run(build(deyo.Tent), stream((4, 4))))
