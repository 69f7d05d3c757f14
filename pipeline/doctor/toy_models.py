"""Small networks and pictures on which every method adapts with its default settings."""

import functools
from typing import Any, cast

import timm
import torch
from torch import Tensor, nn

import deyo
from deyo.catalogue import FOR_CLIP
from deyo.workloads import workload_of

SIDE, CLASSES, BATCH = 32, 100, 32
_RESNET = {"layers": [1, 1, 1, 1], "channels": [32] * 4, "output_stride": 16, "zero_init_last": False}
_VIT = {"img_size": SIDE, "patch_size": 8, "embed_dim": 32, "depth": 4, "num_heads": 2}
NETWORKS: dict[str, tuple[str, dict[str, Any]]] = {
    "ResNet-BN": ("resnet18", _RESNET),
    "ResNet-GN": ("resnet18", _RESNET | {"norm_layer": "groupnorm1"}),
    "ViT": ("vit_tiny_patch16_224", _VIT),
}


def pictures(count: int, side: int = SIDE, seed: str = "stream") -> Tensor:
    """Smooth colour fields, uint8 [count, 3, side, side]."""
    with deyo.seeded(seed):
        coarse = torch.rand(count, 3, 5, 5)
    return nn.functional.interpolate(coarse, side, mode="bilinear").mul(255).to(torch.uint8)


def stream(kind: type[deyo.Method]) -> tuple[Tensor, ...]:
    """Batches of pixels. They are enough for a method that learns once in 64 images."""
    lengths = [BATCH, BATCH, 5, 3] if kind.uses_order else [1, 1, 1]
    return torch.split(pictures(sum(lengths)), lengths)


@functools.cache
@torch.no_grad()
def network(name: str) -> nn.Module:
    """Random weights, with a head that is as confident and varied as a trained one. Copy it before you change it."""
    if name == "CLIP":
        return _clip()
    architecture, sizes = NETWORKS[name]
    with deyo.seeded(name):
        model: Any = timm.create_model(architecture, num_classes=CLASSES, **sizes)
    for norm in deyo.batch_norms(model):
        norm.momentum = 1.0  # So that the pass below sets the source statistics.
    logits, head = model.train()(pictures(BATCH, seed="clean") / 127.5 - 1), model.get_classifier()
    scale = 6 / (logits - logits.mean(0)).std()
    head.bias.sub_(logits.mean(0)).mul_(scale)
    head.weight.mul_(scale)
    return cast(nn.Module, model.eval())


def _clip() -> nn.Module:
    import open_clip

    vision = {"image_size": SIDE, "patch_size": 8, "width": 32, "head_width": 16, "layers": 2}
    with deyo.seeded("CLIP"):
        clip = open_clip.CLIP(16, vision, {"width": 16, "heads": 2, "layers": 2}, init_logit_scale=4.0)
    return deyo.ZeroShot(clip, [f"class {label}" for label in range(CLASSES)]).eval()


def build(kind: type[deyo.Method], model: nn.Module) -> deyo.Method:
    """With the cheap settings that the class declares."""
    settings = workload_of(kind).trial
    return kind(model, batch_size=BATCH, mean=[0.5] * 3, std=[0.5] * 3, **settings)


def prepared(kind: type[deyo.Method], model: nn.Module) -> deyo.Method:
    method = build(kind, model)
    clean = method.normalise(pictures(BATCH, seed="clean").to(method.device))
    method.prepare([(clean, torch.arange(BATCH))], at_most=BATCH)
    return method


def suited(kind: type[deyo.Method]) -> str:
    """The network to try a method on: a ResNet, unless the method refuses it."""
    try:
        build(kind, network("ResNet-BN"))
    except ValueError:
        return "CLIP" if issubclass(kind, tuple(FOR_CLIP.values())) else "ViT"
    return "ResNet-BN"
