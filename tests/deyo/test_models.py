"""Which layers learn, what BatchNorm does, and how passes are counted."""

import copy

import pytest
import timm
import torch
import torchvision
from timm.layers import BatchNormAct2d
from torch import nn

import deyo
from deyo.catalogue import BUILT_IN
from tests.deyo.support import assert_identical, build, images, network, run, stream, suited


def small(norm):
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 4, 3), norm, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 5))


def layers_of(method):
    return {name.rpartition(".")[0] for name, p in method.model.named_parameters() if p.requires_grad}


def test_lower_leaves_out_the_top_of_torchvisions_models_and_of_a_wrapped_one():
    vit = torchvision.models.VisionTransformer(32, 16, num_layers=8, num_heads=1, hidden_dim=4, mlp_dim=4)
    assert layers_of(deyo.Tent(vit)) == {f"encoder.layers.encoder_layer_{i}.ln_{j}" for i in range(6) for j in (1, 2)}
    resnet = torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1] * 4)
    assert {name.split(".")[0] for name in layers_of(deyo.Tent(resnet))} == {"bn1", "layer1", "layer2", "layer3"}
    assert layers_of(deyo.Tent(nn.Sequential(network()))) == {f"0.{name}" for name in layers_of(deyo.Tent(network()))}


def test_where_lower_is_not_defined_the_default_is_all_and_the_caller_is_told():
    with pytest.warns(UserWarning, match="Tent: `layers` is `all`, since .* not defined for Sequential"):
        method = deyo.Tent(small(nn.BatchNorm2d(4)))
    assert (method.settings.layers, layers_of(method)) == ("all", {"1"})


def test_layers_can_be_named_by_patterns():
    chosen = layers_of(deyo.Tent(network(), layers=["bn1", "layer[23].*.bn2", "layer4"]))
    assert chosen == {"bn1", "layer2.0.bn2", "layer3.0.bn2", "layer4.0.bn1", "layer4.0.bn2", "layer4.0.downsample.1"}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: deyo.Tent(small(nn.BatchNorm2d(4)), layers="lower"), "Sequential is neither. Set layers to all"),
        (lambda: deyo.Tent(nn.Sequential(network(), nn.LayerNorm(5)), layers="lower"), "Sequential is neither"),
        (lambda: deyo.Tent(network(), layers=["bn1", "stage9"]), "'stage9' matches no normalisation layer"),
        (lambda: deyo.Tent(network(), layers=[]), "nothing to adapt"),
        (lambda: deyo.Tent(small(nn.ReLU()), layers="all"), "nothing to adapt.*source, memo or lame"),
        (lambda: deyo.Tent(small(nn.BatchNorm2d(4, affine=False)), layers="all"), "nothing to adapt"),
        (lambda: deyo.BN(network("gn")), "no BatchNorm layer.*Use source"),
        (lambda: deyo.LAME(small(nn.ReLU())[:-1]), "last linear layer"),
        (lambda: deyo.Tent(deyo.Tent(network())), "plain torch.nn.Module"),
        (lambda: deyo.Tent(network(), batch_size=0), "at least 1"),
        (lambda: deyo.Tent(network(), std=[1, 0, 1]), "positive"),
        (lambda: deyo.Source(network())(images(2)[0]), r"\[B, 3, H, W\]"),
        (lambda: deyo.Source(network())(images(2).byte()), "normalised float"),
        (lambda: deyo.Source(small(nn.ReLU())[:2])(images(2)), "The model must return logits"),
        (lambda: deyo.Tent(network()).double()(images(2)), "Move or cast the model first"),
        (lambda: deyo.EATA(network())(images(2)), "needs 2000 clean images.*fisher_weight=0"),
    ],
)
def test_a_model_or_call_that_cannot_work_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_norm_layer_keeps_its_activation_and_its_dropout_stays_off():
    model, batch = small(BatchNormAct2d(4, drop_layer=nn.Dropout)), images(4)
    normalised = nn.functional.batch_norm(model[0](batch), None, None, training=True)
    torch.testing.assert_close(deyo.BN(model)(batch), model[2:](normalised.relu()))


def test_train_and_eval_do_not_change_what_a_method_does():
    expected = build(deyo.Tent)(images(4))
    assert_identical([build(deyo.Tent).eval()(images(4)), build(deyo.Tent).train()(images(4))], [expected] * 2)


def test_only_the_layers_with_one_value_use_their_source_statistics_and_only_in_that_pass():
    reference, method = network().eval(), build(deyo.BN)
    for name, layer in reference.named_modules():
        layer.training = isinstance(layer, nn.BatchNorm2d) and not name.startswith("layer4")
    assert_identical(method(images(1, (32, 32))), reference(images(1, (32, 32))))
    assert_identical(method(images(2, (32, 32))), build(deyo.BN)(images(2, (32, 32))))


@pytest.mark.parametrize("cls", [deyo.DeYO, deyo.SAR])
def test_one_value_in_the_second_pass_means_no_update(cls):
    batch = images(4, (32, 32))
    lowest, second = deyo.entropy(build(deyo.BN)(batch)).sort().values[:2].tolist()
    method = build(cls, entropy_threshold=(lowest + second) / 2 / torch.tensor(5.0).log().item())
    method(batch)
    assert (method.records["confident"].sum(), method.records["selected"].sum(), method.forward_images) == (1, 0, 5)
    assert method.records.get("plpd", torch.tensor(torch.nan)).isnan().all() and not method.optimizer.state
    assert_identical([parameter.detach() for parameter in method.learning], method.source_values)


@pytest.mark.parametrize(
    ("cls", "settings", "forward", "backward"),
    [
        (deyo.Source, {}, 1, 0),
        (deyo.LAME, {}, 1, 0),
        (deyo.Tent, {}, 1, 1),
        (deyo.EATA, {"similarity_threshold": 2}, 1, 1),
        (deyo.DeYO, {"plpd_threshold": -1}, 2, 1),
        (deyo.DeYO, {"plpd_threshold": 1}, 2, 0),
        (deyo.DeYO, {"entropy_threshold": 0}, 1, 0),
        (deyo.DeYO, {"plpd_filter": False, "plpd_weight": False}, 1, 1),
        (deyo.SAR, {}, 2, 2),
        (deyo.MEMO, {"views": 3}, 4, 3),
        (deyo.SENTRY, {}, 4, 3),
        (deyo.CoTTA, {"confidence_threshold": 0}, 3, 1),
        (deyo.CoTTA, {"views": 3}, 5, 1),
        (deyo.ROID, {"weighting": False}, 2, 2),
        (deyo.CMF, {"weighting": False}, 2, 2),
        (deyo.RoTTA, {"update_every": 1, "memory_size": 1}, 3, 1),
        (deyo.FOA, {"population": 27}, 28, 0),
        (deyo.FOA, {"prompts": 0}, 1, 0),
        (deyo.SPA, {}, 3, 2),
        (deyo.ZeroSiam, {}, 1, 1),
        (deyo.NEO, {}, 1, 0),
        (deyo.T3A, {}, 1, 0),
    ],
)
def test_passes_for_each_image(cls, settings, forward, backward):
    method = build(cls, network(suited(cls)), **settings)
    run(method, stream((4, 3)))
    assert (method.forward_images, method.backward_images) == (7 * forward, 7 * backward)


@pytest.mark.parametrize("kind", ["bn", "vit"])
def test_the_features_are_the_classifiers_input(kind):
    class Head(deyo.Source):
        def step(self, images):
            return self.classifier(self.logits_and_features(images)[1])

    assert_identical(Head(network(kind))(images(2)), deyo.Source(network(kind))(images(2)))


def test_an_adapted_model_can_be_the_source_of_another_method():
    second = build(deyo.Tent, build(deyo.MEMO).model)
    assert_identical(run(second, stream((4, 4))), run(build(deyo.Tent), stream((4, 4))))


def test_pixels_come_back_exactly_under_the_models_own_normalisation():
    pixels = torch.arange(256, dtype=torch.uint8).view(1, 1, 16, 16).expand(1, 3, 16, 16)
    imagenet = (timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
    for model, (mean, std) in [(network("vit"), ([0.5] * 3, [0.5] * 3)), (small(nn.ReLU()), imagenet)]:
        method, normalised = deyo.Source(model), torchvision.transforms.Normalize(mean, std)(pixels / 255)
        assert_identical(method.to_pixels(normalised), pixels)
        assert_identical(method.normalise(pixels), normalised)


class Compiled:
    graphs = 0

    def __init__(self, model):
        self.model = model

    def __call__(self, images):
        return compiled_forward(self.model, images)


def counting_backend(graph, inputs):
    Compiled.graphs += 1
    return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)


def compiled_forward(model, images):
    return torch.compile(lambda x: type(model).forward(model, x), backend=counting_backend)(images)


@pytest.mark.slow
def test_compiled_models_give_the_same_results_and_no_method_gets_anothers_graph():
    torch.compiler.reset()
    plain = small(nn.BatchNorm2d(4))
    compiled = copy.deepcopy(plain)
    compiled.forward = Compiled(compiled)
    with torch._dynamo.config.patch(recompile_limit=100):
        for cls, settings in [(deyo.Source, {}), (deyo.LAME, {}), (deyo.Tent, {"layers": "all"}), (deyo.MEMO, {})]:
            for batches, most_graphs in [(stream((4,)), 2 if cls is deyo.MEMO else 1), (stream((1, 3), (3, 3)), 20)]:
                Compiled.graphs, method = 0, build(cls, compiled, **settings)
                torch.testing.assert_close(run(method, batches), run(build(cls, plain, **settings), batches))
                assert Compiled.graphs <= most_graphs, cls
                method.load_state_dict(method.state_dict())


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("name", BUILT_IN)
def test_a_gpu_agrees_with_the_cpu_and_resumes(name):
    cls, model = BUILT_IN[name], network(suited(BUILT_IN[name])).double()
    # The uint8 views of MEMO and SENTRY may round differently there, so those two do not learn here.
    settings = {"lr": 0} if name in ("memo", "sentry") else {}
    first, second = stream((4, 4))
    expected = [step[0] for step in run(build(cls, model, **settings), [first, second])]
    method, resumed = (build(cls, model.cuda(), **settings) for _ in range(2))
    logits = method(first)
    resumed.load_state_dict({key: value.cpu() for key, value in method.state_dict().items()})
    torch.testing.assert_close([logits.cpu(), resumed(second).cpu()], expected)


@pytest.mark.filterwarnings("ignore:.*weight_norm.*deprecated")
@pytest.mark.parametrize("cls", [deyo.Tent, deyo.CoTTA])
@pytest.mark.parametrize("wrap", [nn.utils.weight_norm, nn.utils.parametrizations.weight_norm])
def test_a_classifier_with_weight_norm_adapts_and_resumes(cls, wrap):
    model, (first, second) = network(), stream((4, 4))
    wrap(model.fc)
    method, resumed = build(cls, model), build(cls, model)
    torch.testing.assert_close(method(first), build(cls)(first))
    assert not torch.equal(method.learning[0], method.source_values[0])
    resumed.load_state_dict(method.state_dict())
    assert_identical(resumed(second), method(second))
