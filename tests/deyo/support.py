"""Small networks and streams for the library's tests."""

import copy
import functools
import runpy

import pytest
import timm
import torch
from safetensors.torch import load, save

import deyo
from tests.shared import ROOT

CLASSES = 5
CLASS_NAMES = ("cat", "great white shark", "dog", "sea_lion", "hot-air balloon")
# What lets a method select samples, augment and restart on a tiny random network. Each gets the settings that it has.
LIVELY = {
    "lr": 0.05,
    "entropy_threshold": 1.0,
    "plpd_threshold": 0.0,
    "similarity_threshold": 0.95,
    "confidence_threshold": 1.0,
    "restore_probability": 0.05,
    "fisher_samples": 12,
    "samples": 12,
    "views": 3,
    "reset_every": 4,
    "window_length": 2,
    "update_every": 3,
    "memory_size": 4,
    "source_samples": 12,
    "population": 6,
    "supports": 2,
    "new_steps": 2,
    "reuse_below": 1.0,
    "source_entropy": 1.0,
}
NEED_A_BATCH = (deyo.UniEnt, deyo.DPCore)  # They refuse batch size 1.


@functools.cache
@torch.random.fork_rng(devices=[])
def _network(kind):
    torch.manual_seed(0)
    if kind == "clip":
        clip = pytest.importorskip("open_clip").CLIP(
            16, {"image_size": 16, "width": 64, "layers": 1}, {"width": 8, "heads": 2, "layers": 2}, init_logit_scale=3
        )
        clip.visual = network("bn")  # It takes images of any size, which open_clip's own towers do not.
        clip.visual.reset_classifier(16)
        clip.visual.fc.bias.data -= clip.visual.eval()(images(12)).detach().mean(0)  # So that predictions vary.
        clip.visual.train()
        return deyo.ZeroShot(clip, CLASS_NAMES)
    if kind == "vit":
        sizes = {"img_size": 32, "patch_size": 8, "embed_dim": 16, "depth": 4, "num_heads": 2}
        sizes |= {"dynamic_img_size": True, "dynamic_img_pad": True}
        model = timm.create_model("vit_tiny_patch16_224", num_classes=CLASSES, drop_rate=0.5, **sizes)
    else:
        sizes = {"layers": [1, 1, 1, 1], "channels": [32] * 4, "zero_init_last": False, "drop_rate": 0.5}
        norm = {"bn": "batchnorm", "gn": "groupnorm1"}[kind]
        model = timm.create_model("resnet18", num_classes=CLASSES, norm_layer=norm, **sizes)
    torch.nn.init.normal_(model.get_classifier().weight, std=0.7)
    return model


def network(kind="bn"):
    """A fresh copy of a ResNet that ends at 1x1 on 32 px, or of a ViT. Its training mode and dropout are on purpose."""
    return copy.deepcopy(_network(kind))


@functools.cache
def _tiny_clip():
    return pytest.importorskip("open_clip").create_model(f"local-dir:{ROOT}/tests/conformance/models/tiny-clip")


def tiny_clip():
    """A fresh copy of the traces' CLIP, a ViT for 64 px."""
    return copy.deepcopy(_tiny_clip())


def images(count, size=(40, 40), seed=0):
    """Smooth random pictures, normalised with mean and std 0.5."""
    coarse = torch.rand(count, 3, 5, 5, generator=torch.Generator().manual_seed(seed))
    return (torch.nn.functional.interpolate(coarse, size, mode="bilinear") * 255).round() / 127.5 - 1


def stream(lengths=(4, 4, 4, 4, 4, 3), size=(40, 40)):
    return images(sum(lengths), size).split(list(lengths))


def clean_batches(size=(40, 40)):
    return list(zip(images(12, size, seed=1).split(4), (torch.arange(12) % CLASSES).split(4), strict=True))


def lively(cls):
    settings = LIVELY | ({"views": 10, "keep": 0.5} if issubclass(cls, deyo.MultiView) else {})
    return {name: value for name, value in settings.items() if name in cls.Settings.__dataclass_fields__}


def cheap(cls):
    """The method's defaults, but with few views and clean images, of which a random network need not be confident."""
    return {name: value for name, value in lively(cls).items() if name.endswith(("samples", "views", "source_entropy"))}


@functools.cache
def suited(cls):
    """The kind of network to try a method on: a ResNet, unless the method asks for a ViT or for CLIP."""
    try:
        build(cls, prepared=False)
    except ValueError as error:
        if "needs a CLIP model" in str(error):
            return "clip"
        assert "needs a ViT" in str(error)
        return "vit"
    return "bn"


def build(cls, model=None, *, prepared=True, batch_size=4, **arguments):
    arguments = {"mean": [0.5] * 3, "std": [0.5] * 3} | lively(cls) | arguments
    method = cls(network() if model is None else model, batch_size=batch_size, **arguments)
    if prepared:
        method.prepare(clean_batches())
    return method


def run(method, batches):
    """Everything that a caller can observe of a stream."""
    counts = ("forward_images", "backward_images", "forward_texts", "backward_texts")
    return [(method(batch), method.records, *(getattr(method, name) for name in counts)) for batch in batches]


def through_safetensors(state):
    return load(save(state))


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, atol=0, rtol=0, equal_nan=True)


def example(file, name):
    return runpy.run_path(str(ROOT / "examples" / file))[name]
