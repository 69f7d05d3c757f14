"""The methods on the networks of timm, torchvision and transformers, as those libraries build them."""

import copy
import functools
import pickle

import pytest
import timm
import torch
import torchvision
from torch import nn

import deyo
from deyo.catalogue import BUILT_IN, FOR_CLIP
from deyo.network import run_as
from pipeline.models.speed import speed_up
from tests.deyo.support import CLASSES, assert_identical, build, example, images, run, stream
from tests.deyo.test_models import layers_of

SIZE = (48, 64)
VIT = {"image_size": SIZE, "patch_size": 16, "hidden_size": 8, "num_hidden_layers": 4, "num_attention_heads": 1}
VIT |= {"intermediate_size": 256, "initializer_range": 0.3}
STAGES = {"hidden_sizes": [4, 8, 8, 8], "depths": [1] * 4}
TRANSFORMERS = {
    "vit": ("ViTForImageClassification", VIT),
    "deit": ("DeiTForImageClassification", VIT),
    "distilled": ("DeiTForImageClassificationWithTeacher", VIT),
    "dinov2": ("Dinov2ForImageClassification", VIT | {"image_size": 48, "mlp_ratio": 32}),
    "resnet": ("ResNetForImageClassification", STAGES | {"embedding_size": 4, "layer_type": "basic"}),
    "convnext": ("ConvNextForImageClassification", STAGES | {"initializer_range": 0.3}),
    "convnextv2": ("ConvNextV2ForImageClassification", STAGES | {"initializer_range": 0.3}),
    "swin": ("SwinForImageClassification", {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1], "window_size": 2}),
}
TIMM_VIT = {"img_size": SIZE, "embed_dim": 8, "depth": 2, "num_heads": 1}
TIMM_SWIN = {"img_size": SIZE, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1], "window_size": 2}
OTHERS = {
    "timm-distilled": functools.partial(timm.create_model, "deit_tiny_distilled_patch16_224", **TIMM_VIT),
    "timm-convnext": functools.partial(timm.create_model, "convnextv2_atto", depths=[1] * 4, dims=[8] * 4),
    "timm-swin": functools.partial(timm.create_model, "swin_tiny_patch4_window7_224", **TIMM_SWIN),
    "torchvision-vit": functools.partial(torchvision.models.VisionTransformer, 48, 16, 2, 1, 8, 8),
    "torchvision-swin": functools.partial(torchvision.models.SwinTransformer, [4, 4], 8, [1, 1], [1, 1], [2, 2]),
    "torchvision-convnext": functools.partial(
        torchvision.models.ConvNeXt, [torchvision.models.convnext.CNBlockConfig(8, None, 2)]
    ),
}


@functools.cache
@torch.random.fork_rng(devices=[])
def model_of(name):
    torch.manual_seed(0)
    if name in OTHERS:
        model = OTHERS[name](num_classes=CLASSES).eval()
    else:
        import transformers

        cls = getattr(transformers, TRANSFORMERS[name][0])
        model = cls(cls.config_class(num_labels=CLASSES, **TRANSFORMERS[name][1])).eval()
    nn.init.normal_([layer for layer in model.modules() if isinstance(layer, nn.Linear)][-1].weight)
    return model


def refusal_of(method, model):
    if method in FOR_CLIP:
        return "needs a CLIP model"
    if method == "bn" and model != "resnet":
        return "no BatchNorm"
    if "distilled" in model and method in ("neo", "t3a", "spa", "zerosiam", "unient"):
        return "the heads '(head|cls_classifier)' and '(head_dist|distillation_classifier)'"
    if method in ("foa", "dpcore") and model not in ("vit", "deit", "torchvision-vit"):
        return "needs a ViT|combines the heads"
    if method == "rem" and model not in ("vit", "deit", "distilled", "torchvision-vit"):
        return "needs a ViT"
    return None


QUICK = ("vit", "resnet")


@pytest.mark.filterwarnings("ignore:.*`layers` is `all`")
@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in TRANSFORMERS | OTHERS]
)
def test_every_method_runs_in_a_grids_way_or_says_why_not(name):
    size, model = (48, 48) if name == "torchvision-vit" else SIZE, copy.deepcopy(model_of(name))
    batch, clean = images(4, size), [(images(12, size, seed=1), torch.arange(12) % 3)]
    expected = getattr(output := model(batch), "logits", output)[:, [3, 0, 1]]
    speed_up(model, size)
    run_as(model, [3, 0, 1], "float32")

    def step(cls):
        method = build(cls, model, prepared=False)
        method.prepare(clean)
        return method, method(batch)

    for key, cls in BUILT_IN.items():
        if words := refusal_of(key, name):
            with pytest.raises(ValueError, match=words):
                step(cls)
            continue
        method, logits = step(cls)
        assert logits.shape == (4, 3) and logits.isfinite().all() and method.forward_images >= 4, key
        assert bool(method.backward_images) == bool(method.learning) or key == "deyo", key
        if key == "source" or (key in ("tent", "zerosiam") and name != "resnet"):
            torch.testing.assert_close(logits, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "lr", "upper"),
    [
        ("vit", 1e-3, (".3.layernorm_", "vit.layernorm")),
        ("deit", 1e-3, (".3.layernorm_", "deit.layernorm")),
        ("dinov2", 1e-3, (".3.norm", "dinov2.layernorm")),
        ("resnet", 2.5e-4, ("stages.3.",)),
        ("convnext", 2.5e-4, ()),
        ("swin", 1e-3, ()),
    ],
)
@pytest.mark.filterwarnings("ignore:.*`layers` is `all`")
def test_tent_on_a_model_of_transformers_matches_a_plain_loop(name, lr, upper):
    model = copy.deepcopy(model_of(name)).double()
    method = deyo.Tent(model)
    norms = {path: layer for path, layer in model.named_modules() if isinstance(layer, nn.LayerNorm | nn.BatchNorm2d)}
    lower = {path for path in norms if not any(part in path for part in upper)}
    assert layers_of(method) == lower and (lower < set(norms)) == bool(upper)
    optimizer = torch.optim.SGD([p for path in lower for p in norms[path].train().parameters()], lr, momentum=0.9)
    for layer in norms.values():
        layer.train()
    for batch in stream((64, 64), SIZE):
        logits = model(pixel_values=batch.double()).logits
        optimizer.zero_grad()
        torch.distributions.Categorical(logits=logits).entropy().mean().backward()
        optimizer.step()
        torch.testing.assert_close(method(batch), logits, atol=1e-9, rtol=0)
    torch.testing.assert_close(
        dict(method.model.named_parameters()), dict(model.named_parameters()), atol=1e-10, rtol=0
    )
    assert type(method.model) is type(model) and method.model.config.num_labels == CLASSES


def test_prompts_follow_the_class_token_of_a_vit_of_transformers():
    model, batch, tokens = model_of("vit"), images(2, SIZE), torch.randn(3, 8)
    x = model.vit.embeddings(batch)
    x = torch.cat([x[:, :1], tokens.expand(2, 3, 8), x[:, 1:]], 1)
    for block in model.vit.layers:
        x = block(x)
    logits, features = deyo.PromptedViT(deyo.Source(model).model)(batch, tokens)
    torch.testing.assert_close(features[:, -1], model.vit.layernorm(x)[:, 0])
    torch.testing.assert_close(logits, model.classifier(features[:, -1]))
    assert features.shape == (2, 4, 8)


def test_the_normalisation_of_a_model_of_transformers_is_asked_for_where_it_matters():
    model, batch = model_of("vit"), images(2, SIZE)
    with pytest.raises(ValueError, match=r"mean=processor\.image_mean"):
        deyo.MEMO(model, views=2)(batch)
    assert_identical(deyo.plpd(model, batch), deyo.plpd(deyo.Source(model), batch))


def test_a_configuration_that_asks_for_tuples_gives_the_same_logits():
    model = copy.deepcopy(model_of("resnet"))
    model.config.return_dict = False
    assert_identical(
        run(build(deyo.Tent, model), stream((2, 2))), run(build(deyo.Tent, model_of("resnet")), stream((2, 2)))
    )


def test_an_adapted_model_can_be_pickled_and_saved_by_its_library(tmp_path):
    method, batch = build(deyo.Tent, model_of("vit")), images(2, SIZE)
    method(batch)
    method.model.save_pretrained(tmp_path)
    saved = type(method.model).from_pretrained(tmp_path, use_kernels=False)
    assert_identical([pickle.loads(pickle.dumps(method.model))(batch), saved(batch).logits], [method.model(batch)] * 2)


@pytest.mark.parametrize("name", ["convnextv2", "timm-convnext"])
def test_global_response_norms_learn_in_both_libraries(name):
    assert sum(layer.endswith(".grn") for layer in layers_of(build(deyo.Tent, model_of(name), layers="all"))) == 4


@pytest.mark.parametrize(("name", "grid"), [("vit", (3, 4)), ("deit", (3, 4)), ("resnet", (2, 2))])
def test_grad_cam_maps_a_model_of_transformers(name, grid):
    _, maps = example("grad_cam.py", "grad_cam")(deyo.Source(model_of(name)).model, images(4, SIZE))
    assert maps.shape == (4, *grid) and maps.max() == 1
