"""The head, moving statistics, prompts and the rest of what the library offers to a method's author."""

import copy

import pytest
import timm
import torch
from torch import nn

import deyo
from deyo.network import run_as
from tests.deyo.support import assert_identical, build, images, network, run, stream, suited
from tests.deyo.test_classifier import Net, Texts


class ByHead(deyo.Source):
    def setup(self):
        super().setup()
        self.head = deyo.Head(self)

    def step(self, images):
        return self.head(self.logits_and_features(images)[1])


@pytest.mark.parametrize("classes", [slice(None), [7, 2, 5]])
def test_a_head_has_the_classes_of_the_models_logits_and_leaves_no_trace(classes):
    model = Net(12, lambda z: z[:, classes]).eval()
    method = ByHead(model)
    assert_identical(method(images(3)), model(images(3)))
    assert_identical(method.head.weight, model.last.weight[classes])
    assert (method.head.width, method.forward_images, list(method.state_dict())) == (8, 3, ["outline"])


@pytest.mark.parametrize("kind", ["gn", "vit"])
def test_in_bf16_a_head_differs_from_the_model_by_rounding_alone(kind):
    model = network(kind).eval()
    run_as(model, [3, 0, 1], "bf16")
    torch.testing.assert_close(ByHead(model)(images(3)), model(images(3)).detach(), atol=0.1, rtol=0)


@pytest.mark.parametrize("finish", [lambda z: z / 2, lambda z: 5 * z, lambda z: z.log_softmax(1), torch.relu])
def test_a_head_refuses_a_model_that_does_more_to_its_logits(finish):
    model = Net(12, finish)
    model.get_classifier = lambda: model.last
    with pytest.raises(ValueError, match="by more than a choice of classes"):
        ByHead(model)(images(2))


def test_a_named_classifier_need_not_be_linear_until_its_weights_are_asked_for():
    class Named(Net):
        def get_classifier(self):
            return self.finish

    model = Named(16, Texts(16)).eval()
    assert_identical(ByHead(model)(images(2)), model(images(2)))
    with pytest.raises(ValueError, match="needs a linear classifier, and the model's is Texts"):
        deyo.ZeroSiam(model)


def test_moving_statistics_keep_an_efficientnets_activations_and_carry_a_gradient():
    torch.manual_seed(0)
    model = timm.create_model("test_efficientnet", num_classes=5).double().eval()
    method, batch = build(deyo.RoTTA, model, statistics_momentum=0.8), images(4).double()

    def by_hand(layer, x):
        mean = 0.8 * layer.running_mean + 0.2 * x.mean((0, 2, 3))
        variance = 0.8 * layer.running_var + 0.2 * x.var((0, 2, 3), correction=0)
        mean, variance, scale, shift = (v.view(-1, 1, 1) for v in (mean, variance, layer.weight, layer.bias))
        return layer.act((x - mean) / (variance + layer.eps).sqrt() * scale + shift)

    assert_identical(copy.deepcopy(method)(batch), model(batch))
    norms = deyo.batch_norms(model)
    assert any(not isinstance(layer.act, nn.Identity) for layer in norms)
    for layer in norms:
        layer.register_forward_hook(lambda layer, inputs, _: by_hand(layer, inputs[0]))
    found, expected = method.learning_pass(method.model, batch), model(batch)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        torch.autograd.grad(found.square().sum(), method.learning),
        torch.autograd.grad(expected.square().sum(), [p for layer in norms for p in (layer.weight, layer.bias)]),
        atol=1e-12,
        rtol=1e-7,
    )


def test_moving_statistics_need_running_ones():
    with pytest.raises(ValueError, match="a layer of this model has none"):
        deyo.RoTTA(nn.Sequential(nn.BatchNorm2d(3, track_running_stats=False)))


def vit(**kwargs):
    sizes = {"img_size": 32, "patch_size": 16, "embed_dim": 8, "depth": 2, "num_heads": 1, "num_classes": 5}
    sizes |= {"dynamic_img_size": True, "dynamic_img_pad": True}
    return timm.create_model(kwargs.pop("name", "vit_tiny_patch16_224"), **sizes | kwargs).eval()


def test_prompts_join_before_the_first_norm_also_inside_a_wrapper_and_leave_no_hook():
    model, batch, tokens = vit(pre_norm=True), images(3, (32, 32)), torch.randn(2, 8)
    x = model._pos_embed(model.patch_embed(batch))
    first = model.blocks[0](model.norm_pre(torch.cat([x[:, :1], tokens.expand(3, 2, 8), x[:, 1:]], 1)))
    features = torch.stack([model.blocks[1].norm1(first), model.norm(model.blocks[1](first))], 1)[:, :, 0]
    plain, prompted = model(batch), deyo.PromptedViT(nn.Sequential(nn.Identity(), model))
    torch.testing.assert_close(prompted(batch, tokens), (model.head(features[:, -1]), features))
    assert_identical([prompted(batch)[0], model(batch)], [plain, plain])


@pytest.mark.parametrize(
    "kwargs",
    [{"global_pool": "avg"}, {"global_pool": "map"}, {"fc_norm": True}, {"name": "deit_tiny_distilled_patch16_224"}],
)
def test_a_vit_that_does_not_classify_from_its_class_token_alone_is_refused(kwargs):
    with pytest.raises(ValueError, match="needs a ViT"):
        deyo.FOA(vit(**kwargs))


@pytest.mark.parametrize("between", [nn.BatchNorm1d(8, affine=False), nn.Sequential(nn.Linear(8, 8), nn.ReLU())])
def test_so_is_one_that_changes_its_class_token_before_the_classifier(between):
    inside, around = vit(), nn.Sequential(vit(num_classes=0), between, nn.Linear(8, 5))
    inside.head = around[1:]
    for model in (inside, around):
        with pytest.raises(ValueError, match="goes straight into the classifier"):
            build(deyo.FOA, model)


def test_a_classifier_outside_the_vit_and_batch_norm_before_it_are_as_in_the_source():
    model = nn.Sequential(nn.BatchNorm2d(3), vit(num_classes=0), nn.Dropout(), nn.Linear(8, 5)).eval()
    torch.testing.assert_close(build(deyo.FOA, model, prompts=0)(images(3)), model(images(3)))


def test_setup_knows_what_learns_and_the_images_size():
    class Early(deyo.Tent):
        def setup(self):
            self.mask = nn.Parameter(torch.ones(self.image_hw))
            self.seen = [value.sum().item() for value in self.source_values], len(self.learning)

    method = build(Early, image_hw=(4, 6))
    assert method.mask.shape == (4, 6)
    assert method.seen == ([value.sum().item() for value in method.source_values], len(method.learning))


@pytest.mark.parametrize("reduce", [lambda losses: losses, torch.sum])
def test_a_step_on_momentum_alone_can_be_asked_for(reduce):
    class Coasting(deyo.Tent):
        def step(self, images):
            logits = self.model(images)
            self.record(selected=self.batches == 0)
            self.update(reduce(deyo.entropy(logits)[self.records["selected"]]), even_if_empty=True)
            return logits

    method, moves = build(Coasting), []
    for _ in range(2):
        method(images(4))
        moves.append(method.learning[0].detach() - method.source_values[0])
    torch.testing.assert_close(moves[1], 1.9 * moves[0])
    assert moves[0].abs().max() > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize(
    "cls",
    [
        *(deyo.RoTTA, deyo.CMF, deyo.FOA, deyo.SPA, deyo.ZeroSiam, deyo.NEO, deyo.T3A),
        *(deyo.UniEnt, deyo.OSTTA, deyo.REM, deyo.DPCore),
    ],
)
def test_they_work_on_a_compiled_network_with_a_class_subset(cls, monkeypatch):
    torch.compiler.reset()
    # Tracing is what could lose a hook or a gradient, so no kernels need to be built.
    monkeypatch.setattr("deyo.network._compiled", lambda forward: torch.compile(forward, backend="aot_eager"))
    results = []
    for compile in (False, True):
        model = (network("vit") if suited(cls) == "vit" else Net(5, nn.Identity())).double().eval()
        run_as(model, [3, 0, 1], "float32", compile)
        results.append(run(build(cls, model), stream((4, 4, 3))))
    torch.testing.assert_close(*results)
