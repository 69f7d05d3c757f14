"""The network as a method gets it, however it is written and however the method calls it."""

import copy

import pytest
import torch
from torch import nn

import deyo
from deyo.catalogue import BUILT_IN
from deyo.network import run_as
from tests.deyo.support import assert_identical, build, images, network, run, stream
from tests.deyo.test_classifier import Net


def lower_half(model, x):
    return model.layer2(model.layer1(model.maxpool(model.act1(model.bn1(model.conv1(x))))))


def upper_half(model, x):
    return model.global_pool(model.layer4(model.layer3(x)))


def by_layers(model, x):
    return upper_half(model, lower_half(model, x))


def five_views(self, x):
    return sum(self.model.fc(by_layers(self.model, x.roll(shift, 3))) for shift in range(5))


def in_turns(self, x):
    halves = [lower_half(self.model, view) for view in (x, x.flip(3))]
    return sum(upper_half(self.model, half) for half in halves)


def with_teacher(self, x):
    student, teacher = by_layers(self.model, x), by_layers(self.teacher, x)
    return self.model.fc(student) - self.teacher.fc(teacher)


def upper_half_alone(self, x):
    with torch.no_grad():
        x = lower_half(self.model, x)
    return upper_half(self.model, x)


def by_a_hook(self, x):
    seen = []
    with self.model.layer1.register_forward_hook(lambda layer, inputs, output: seen.append(output)):
        self.model(x)
    return seen[0]


def twice_backward(self, x):
    (features := by_layers(self.model, x)).sum().backward(retain_graph=True)
    return features


CALLS = {
    "five-views": (five_views, 5, 5),
    "in-turns": (in_turns, 2, 2),
    "teacher": (with_teacher, 2, 1),
    "upper-half": (upper_half_alone, 1, 1),
    "hook": (by_a_hook, 1, 1),
    "twice-backward": (twice_backward, 1, 2),
    "sequential": (lambda self, x: nn.Sequential(*list(self.model.children())[:-1])(x), 1, 1),
    "forward": (lambda self, x: self.model.forward(x), 1, 1),
    "parts": (lambda self, x: self.model.forward_head(self.model.forward_features(x)), 1, 1),
    "own-head": (lambda self, x: self.own(by_layers(self.teacher, x)), 1, 0),
    "functional": (lambda self, x: torch.func.functional_call(self.model, {}, x), 1, 1),
}


def counted(loss, model, **members):
    def step(self, x):
        self.update(loss(self, x).square().mean())
        return torch.zeros(len(x), 5)

    method = build(type("Ported", (deyo.Tent,), {"step": step, **members}), model)
    run(method, stream((4, 3)))
    assert not nn.modules.module._global_forward_hooks
    return method.forward_images / 7, method.backward_images / 7


@pytest.mark.parametrize("in_a_grid", [False, True])
@pytest.mark.parametrize(("loss", "forward", "backward"), CALLS.values(), ids=CALLS)
def test_passes_are_counted_however_the_layers_are_called(loss, forward, backward, in_a_grid):
    def setup(self):
        self.teacher, self.own = copy.deepcopy(self.model).requires_grad_(False), nn.Linear(32, 2)

    model = network()
    if in_a_grid:
        run_as(model, [0, 1, 2, 3, 4], "float32")
    assert counted(loss, model, setup=setup) == (forward, backward)


@pytest.mark.parametrize("learning", ["norms", "tokens"])
def test_a_loss_on_the_features_of_a_prompted_vit_is_counted(learning):
    def setup(self):
        self.vit, self.tokens = deyo.PromptedViT(self.model), nn.Parameter(torch.ones(2, 16), learning == "tokens")
        if learning == "tokens":
            self.model.requires_grad_(False)

    assert counted(lambda self, x: self.vit(x, self.tokens)[1][:, 0], network("vit"), setup=setup) == (1, 1)


def test_a_model_around_an_adapted_one_counts_each_row_once():
    assert counted(lambda self, x: self.model(x), nn.Sequential(build(deyo.Tent).model, nn.Identity())) == (1, 1)
    around = nn.Sequential(deyo.Source(network()).model, nn.Identity())
    assert_identical(run(build(deyo.LAME, around), stream((4,))), run(build(deyo.LAME), stream((4,))))


def test_a_first_layer_that_a_method_swaps_for_a_copy_counts_each_row_once():
    def setup(self):
        self.model.conv1 = copy.deepcopy(self.model.conv1)

    assert counted(lambda self, x: self.model(x) + by_layers(self.model, x)[:, :5], network(), setup=setup) == (2, 2)


def test_the_teacher_of_a_model_that_the_caller_compiled_is_counted():
    method = build(deyo.RoTTA, torch.compile(Net(5, nn.Identity()), backend="eager"), update_every=64)
    with torch.compiler.set_stance("force_eager"):
        method(images(4))
    assert method.forward_images == 4


class Terse(Net):
    """As in DomainBed, `train` returns nothing."""

    pretrained_cfg = None

    def train(self, mode=True):
        super().train(mode)


@pytest.mark.filterwarnings("ignore:.*`layers` is `all`")
@pytest.mark.parametrize("name", ["source", "tent", "lame", "neo", "cotta"])
def test_a_network_is_asked_for_no_more_than_pytorch_asks(name):
    found, expected = (run(build(BUILT_IN[name], net(5, nn.Identity())), stream((4, 4))) for net in (Terse, Net))
    assert_identical(found, expected)


def test_a_network_without_parameters_can_have_a_class_subset():
    run_as(model := nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()), [2, 0], "float32")
    torch.testing.assert_close(deyo.Source(model)(images(2)), images(2).mean((2, 3))[:, [2, 0]])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("cls", [deyo.Source, deyo.COME, deyo.LAME])
def test_probabilities_are_refused_and_their_logarithm_is_not(cls, dtype):
    with pytest.raises(ValueError, match="The model returns probabilities"):
        build(cls, Net(5, nn.Softmax(1)).to(dtype))(images(4))
    for finish in (nn.LogSoftmax(1), nn.ReLU()):
        assert build(cls, Net(5, finish).to(dtype))(images(4)).isfinite().all()


def test_what_study_keeps_has_no_graph():
    class Anchored(deyo.Tent):
        clean_samples = 12

        def setup(self):
            self.total = torch.zeros(32)

        def study(self, batches):
            self.kept = [self.logits_and_features(x)[1].mean(0) for x, _ in batches]
            self.total += sum(self.kept)

        def step(self, x):
            logits, features = self.logits_and_features(x)
            self.update((features - self.kept[0] - self.total / 3).square().mean(1))
            return logits

    method, resumed = build(Anchored), build(Anchored, prepared=False)
    resumed.load_state_dict(method.state_dict())
    assert_identical(run(method, stream((4, 4, 4))), run(resumed, stream((4, 4, 4))))
    assert not torch.equal(method.learning[0], method.source_values[0])


def test_an_image_is_selected_if_any_step_on_its_batch_learnt_from_it():
    once, twice = (build(deyo.ETA, steps=steps, similarity_threshold=0.05) for steps in (1, 2))
    once(images(4)), twice(images(4))
    assert once.records["selected"].any()
    assert_identical(twice.records["selected"], once.records["selected"])
