"""torchvision's classifiers."""

import re
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import nn
from torchvision.models import get_model, get_model_weights, list_models

from pipeline.data.preprocessing import Preprocessing, crop_pct_of
from pipeline.errors import InputError, unknown
from pipeline.models.library import Library, Pinned
from pipeline.models.state_dicts import State, fitting, load_weights

_INCEPTIONS = ("inception_v3", "googlenet")


class Torchvision(Library):
    @classmethod
    def pin(cls, name: str, weights: str | None, has_checkpoint: bool) -> Pinned:
        if (name := name.lower()) not in (names := list_models(torchvision.models)):
            raise InputError(unknown("torchvision model", name, names))
        return Pinned(name, None if has_checkpoint and not weights else weights_of(name, weights).name)

    @property
    def weights(self) -> Any:
        return weights_of(str(self.model.architecture), self.model.revision)

    def build(self, pretrained: bool) -> nn.Module:
        name, kwargs = self.model.architecture, self.model.kwargs
        if keys := kwargs.keys() & {"weights", "pretrained"}:
            raise InputError(f"`kwargs.{min(keys)}` chooses weights in a way that no id records. Use `weights`.")
        network: nn.Module = get_model(name, **self._arguments() | kwargs)
        if pretrained:
            state = _without_side_heads(get_model(name, weights=self.weights).state_dict())
            load_weights(network, fitting(state, network))
        return network

    def _arguments(self) -> dict[str, Any]:
        """What torchvision's builders set when they are given weights. A worker gets its weights from the driver."""
        name, named = str(self.model.architecture), self.model.revision is not None
        if name in _INCEPTIONS:
            if not named and "transform_input" not in self.model.kwargs:
                raise InputError(
                    "torchvision's weights make this network rescale its input, and a checkpoint does not show that. "
                    "If yours began as those, add `weights: DEFAULT`. If not, `kwargs: {transform_input: false}`."
                )
            return {"transform_input": True, "aux_logits": False, "init_weights": False}
        return {"image_size": self.weights.meta["min_size"][0]} if named and name.startswith("vit_") else {}

    def preprocessing(self, network: nn.Module) -> Preprocessing:
        return preprocessing_of(self.weights)

    @property
    def describes_weights(self) -> bool:
        return self.model.revision is not None

    @property
    def way_out(self) -> str:
        named = f"library: torchvision, name: {self.model.architecture}, weights: {self.model.revision}"
        return f"name the file in the grid: {{{named}, checkpoint: {Path(self.weights.url).name}}}"

    def pretrained_classes(self, network: nn.Module) -> int:
        return len(self.weights.meta["categories"])

    def converted(self, state: State, network: nn.Module) -> State:
        """DenseNet's files have a dot in names such as norm.1, which PyTorch no longer allows."""
        undotted = {re.sub(r"(denselayer\d+\.\w+)\.(\d)", r"\1\2", name): value for name, value in state.items()}
        return _without_side_heads(undotted)

    def is_cached(self) -> bool:
        return Path(torch.hub.get_dir(), "checkpoints", Path(self.weights.url).name).is_file()


def weights_of(name: str, weights: str | None) -> Any:
    """`weights` may be spelt as in Python, "ResNet50_Weights.IMAGENET1K_V2", and in any case."""
    known = get_model_weights(name).__members__
    if (member := (weights or "DEFAULT").rpartition(".")[2].upper()) not in known:
        raise InputError(unknown(f"weights for {name}", weights, known))
    return known[member]


def preprocessing_of(weights: Any) -> Preprocessing:
    steps = weights.transforms()
    (cropped,), (resized,) = steps.crop_size, steps.resize_size
    return Preprocessing(cropped, crop_pct_of(cropped, resized), steps.interpolation.value, steps.mean, steps.std)


def _without_side_heads(state: State) -> State:
    """Inception's auxiliary classifiers serve only its training."""
    return {name: value for name, value in state.items() if not name.startswith(("AuxLogits.", "aux1.", "aux2."))}
