"""timm's models, and the presets."""

import sys
from typing import Any

import timm
from huggingface_hub import try_to_load_from_cache
from timm.data.config import resolve_data_config
from torch import nn

from pipeline.data.preprocessing import RESIZES, Preprocessing
from pipeline.errors import InputError, unknown
from pipeline.models.cifar import CIFAR_NETWORKS
from pipeline.models.library import Library, Pinned
from pipeline.models.presets import CLIP_PRESETS, OTHER_PREPROCESSING, PAPER_PREPROCESSING, PRESETS
from pipeline.models.state_dicts import State
from pipeline.plan.stream import Blueprint, Fetch

_WEIGHT_SOURCES = {"checkpoint_path", "pretrained", "pretrained_cfg", "pretrained_cfg_overlay"}
_CROP_MODES = {"center": "crop", "squash": "squash", "border": "pad"}


class Timm(Library):
    def __init__(self, model: Blueprint, fetch: Fetch) -> None:
        super().__init__(model, fetch)
        self.name, self.architecture = model.name.lower(), str(model.architecture)
        self.is_preset = self.name in PRESETS or self.name in CIFAR_NETWORKS

    @classmethod
    def pin(cls, name: str, weights: str | None, has_checkpoint: bool) -> Pinned:
        """The name with its tag, so that a change of timm's default weights changes the streams' ids."""
        if weights:
            raise InputError(
                f"`weights` is not for timm, whose names hold a tag, as in resnet50.a1_in1k. Write `name: {name}."
                f"{weights}`, or add `library: torchvision` or `library: open_clip`. A file of weights is a "
                "`checkpoint`."
            )
        if "/" in name:
            raise InputError(
                f"{name!r} is not one of timm's names. For a transformers model, write "
                f"{{library: transformers, name: {name}}}. timm's own go without `timm/` or `hf-hub:`."
            )
        name = PRESETS.get(name.lower(), name.lower())
        if name in CIFAR_NETWORKS:
            return Pinned(name)
        base, _, tag = name.partition(".")
        if not timm.is_model(base):
            raise InputError(unknown("model", name, [*PRESETS, *CLIP_PRESETS, *CIFAR_NETWORKS, *timm.list_models()]))
        tagged = [each for each in timm.list_models(f"{base}.*", include_tags=True) if each.partition(".")[0] == base]
        if tag and name not in tagged:
            raise InputError(unknown("weights", name, tagged))
        config = timm.models.get_pretrained_cfg(name)
        return Pinned(f"{base}.{config.tag}" if config and config.tag else name)

    def build(self, pretrained: bool) -> nn.Module:
        if keys := self.model.kwargs.keys() & _WEIGHT_SOURCES:
            raise InputError(f"`kwargs.{min(keys)}` chooses weights in a way that no id records. Use `checkpoint`.")
        if self.architecture in CIFAR_NETWORKS:
            return CIFAR_NETWORKS[self.architecture](**self.model.kwargs)
        return timm.create_model(self.architecture, pretrained=pretrained, **self.model.kwargs)

    def preprocessing(self, network: nn.Module) -> Preprocessing | None:
        if self.name in PRESETS:
            return OTHER_PREPROCESSING.get(self.name, PAPER_PREPROCESSING)
        return configured_preprocessing(network, self.model.kwargs)

    @property
    def describes_weights(self) -> bool:
        return super().describes_weights or self.is_preset or "." in self.name

    @property
    def way_out(self) -> str:
        name = self.name if self.is_preset else self.architecture
        return f"name the file in the grid: {{name: {name}, checkpoint: model.safetensors}}"

    def pretrained_classes(self, network: Any) -> int:
        if self.architecture in CIFAR_NETWORKS:
            raise InputError(
                f"its weights are not downloaded for you. Name RobustBench's file as its `checkpoint`, as in "
                f"--set models.{self.name}.checkpoint=FILE."
            )
        config = network.pretrained_cfg
        if not (config.get("hf_hub_id") or config.get("url")):
            raise InputError(f"timm has no weights for {self.architecture}. Give a `checkpoint`.")
        return int(config["num_classes"])

    def converted(self, state: State, network: nn.Module) -> State:
        """Each of timm's model files has a function that takes the checkpoints of the model's authors."""
        convert = getattr(sys.modules[type(network).__module__], "checkpoint_filter_fn", None)
        return dict(convert(state, network)) if convert else state

    def is_cached(self) -> bool:
        config = timm.models.get_pretrained_cfg(self.architecture)
        if config is None or not config.hf_hub_id:
            return False
        names = [config.hf_hub_filename or "model.safetensors", "pytorch_model.bin"]
        return any(isinstance(try_to_load_from_cache(config.hf_hub_id, name), str) for name in names)


def configured_preprocessing(network: nn.Module, kwargs: dict[str, Any]) -> Preprocessing | None:
    """What the network's `pretrained_cfg` says. timm attaches one whatever the weights are."""
    if not (config := getattr(network, "pretrained_cfg", None)):
        return None
    data: Any = resolve_data_config(pretrained_cfg=config)
    resize: Any = RESIZES[_CROP_MODES[data["crop_mode"]]]
    size = kwargs.get("img_size") or data["input_size"][1:]
    return Preprocessing(size, data["crop_pct"], data["interpolation"], data["mean"], data["std"], resize)
