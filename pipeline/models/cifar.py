"""The two networks of the usual CIFAR-C protocol, which timm lacks.

Their tensors have the names that RobustBench's checkpoints use. As there, both take pixels in [0, 1].
"""

from collections import OrderedDict
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

_PLAIN_PIXELS = {"input_size": (3, 32, 32), "crop_pct": 1.0, "mean": (0, 0, 0), "std": (1, 1, 1)}


def _conv(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, groups=groups, bias=False)


class WideResNet(nn.Module):
    """Zagoruyko and Komodakis, BMVC 2016. The defaults are RobustBench's `Standard` for CIFAR-10."""

    pretrained_cfg: ClassVar[dict[str, Any]] = _PLAIN_PIXELS | {"classifier": "fc"}

    def __init__(self, depth: int = 28, widen_factor: int = 10, num_classes: int = 10) -> None:
        super().__init__()

        def stage(inputs: int, outputs: int, stride: int) -> nn.Module:
            later = (_WideBlock(outputs, outputs, 1) for _ in range((depth - 4) // 6 - 1))
            return nn.Sequential(OrderedDict(layer=nn.Sequential(_WideBlock(inputs, outputs, stride), *later)))

        width = 16 * widen_factor
        self.conv1 = _conv(3, 16, 3)
        self.block1 = stage(16, width, 1)
        self.block2 = stage(width, 2 * width, 2)
        self.block3 = stage(2 * width, 4 * width, 2)
        self.bn1 = nn.BatchNorm2d(4 * width)
        self.fc = nn.Linear(4 * width, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        maps = self.block3(self.block2(self.block1(self.conv1(images))))
        logits: Tensor = self.fc(self.bn1(maps).relu_().mean((2, 3)))
        return logits


class _WideBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(inputs), _conv(inputs, outputs, 3, stride)
        self.bn2, self.conv2 = nn.BatchNorm2d(outputs), _conv(outputs, outputs, 3)
        self.convShortcut = _conv(inputs, outputs, 1, stride) if inputs != outputs else None

    def forward(self, maps: Tensor) -> Tensor:
        active = self.bn1(maps).relu_()
        change: Tensor = self.conv2(self.bn2(self.conv1(active)).relu_())
        return change.add(self.convShortcut(active) if self.convShortcut else maps)


class ResNeXt(nn.Module):
    """Xie et al., CVPR 2017. The defaults are RobustBench's `Hendrycks2020AugMix_ResNeXt` for CIFAR-100."""

    pretrained_cfg: ClassVar[dict[str, Any]] = _PLAIN_PIXELS | {"classifier": "classifier"}
    optional_tensors = ("mu", "sigma")  # The downloaded file lacks them. A model saved from RobustBench has them.
    mu: Tensor
    sigma: Tensor

    def __init__(self, depth: int = 29, cardinality: int = 4, base_width: int = 32, num_classes: int = 100) -> None:
        super().__init__()

        def stage(inputs: int, outputs: int, stride: int) -> nn.Module:
            inner = cardinality * (base_width * outputs // 256)
            later = (_Bottleneck(outputs, inner, outputs, cardinality, 1) for _ in range((depth - 2) // 9 - 1))
            return nn.Sequential(_Bottleneck(inputs, inner, outputs, cardinality, stride), *later)

        for name in self.optional_tensors:
            self.register_buffer(name, torch.full((1, 3, 1, 1), 0.5))
        self.conv_1_3x3, self.bn_1 = _conv(3, 64, 3), nn.BatchNorm2d(64)
        self.stage_1, self.stage_2, self.stage_3 = stage(64, 256, 1), stage(256, 512, 2), stage(512, 1024, 2)
        self.classifier = nn.Linear(1024, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        maps = self.bn_1(self.conv_1_3x3((images - self.mu) / self.sigma)).relu_()
        logits: Tensor = self.classifier(self.stage_3(self.stage_2(self.stage_1(maps))).mean((2, 3)))
        return logits


class _Bottleneck(nn.Module):
    def __init__(self, inputs: int, inner: int, outputs: int, groups: int, stride: int) -> None:
        super().__init__()
        self.conv_reduce, self.bn_reduce = _conv(inputs, inner, 1), nn.BatchNorm2d(inner)
        self.conv_conv, self.bn = _conv(inner, inner, 3, stride, groups), nn.BatchNorm2d(inner)
        self.conv_expand, self.bn_expand = _conv(inner, outputs, 1), nn.BatchNorm2d(outputs)
        projection = [_conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)] if inputs != outputs else []
        self.downsample = nn.Sequential(*projection)

    def forward(self, maps: Tensor) -> Tensor:
        inner = self.bn(self.conv_conv(self.bn_reduce(self.conv_reduce(maps)).relu_())).relu_()
        change: Tensor = self.bn_expand(self.conv_expand(inner))
        return change.add(self.downsample(maps)).relu_()


CIFAR_NETWORKS: dict[str, type[nn.Module]] = {"wrn28-cifar10": WideResNet, "resnext29-cifar100": ResNeXt}
