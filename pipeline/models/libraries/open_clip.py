"""OpenCLIP's models, by name or from a folder, as zero-shot classifiers of the dataset's classes.

Only CLIP's own architecture and tokenizer are built, so no code from the hub can run.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import try_to_load_from_cache
from torch import nn

import deyo
from pipeline.data.preprocessing import Preprocessing
from pipeline.digests import digest_of
from pipeline.errors import InputError, several, unknown
from pipeline.models.library import Library, Pinned
from pipeline.models.presets import CLIP_PRESETS
from pipeline.models.state_dicts import State

try:
    import open_clip
except ModuleNotFoundError:
    raise InputError("a CLIP model needs the extra `clip`. In the checkout: pip install '.[clip]'") from None

CONFIG = "open_clip_config.json"
WEIGHTS = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
TEMPLATE_SETS = {"simple": open_clip.SIMPLE_IMAGENET_TEMPLATES, "openai": open_clip.OPENAI_IMAGENET_TEMPLATES}
_QUICK = "-quickgelu"
_PLAIN_KEYS = {"embed_dim", "vision_cfg", "text_cfg", "quick_gelu", "init_logit_scale"}
_RESIZES: dict[str, Any] = {"shortest": "shorter", "squash": "both"}


class OpenClip(Library):
    is_zero_shot = True

    @classmethod
    def pin(cls, name: str, weights: str | None, has_checkpoint: bool) -> Pinned:
        """A name is pinned to its tag, with the activation that those weights need. A folder, to its content."""
        if Path(name).is_absolute():
            return _pinned_folder(Path(name), weights, has_checkpoint)
        if implied := CLIP_PRESETS.get(name.lower()) or _in_repository(name):
            if weights not in (None, implied[1]):
                raise InputError(f"{name} stands for its own weights. For others, write `name: {implied[0]}`.")
            name, weights = implied
        architecture = _architecture(name)
        _refuse_other_families(open_clip.get_model_config(architecture))
        tags = open_clip.list_pretrained_tags_by_model(architecture)
        if not weights:
            if not has_checkpoint:
                raise InputError(f"{name} needs `weights` or a `checkpoint`. Its weights: {several(tags) or 'none'}.")
            return Pinned(architecture)
        if (tag := weights.lower().replace("-", "_")) not in tags:
            raise InputError(f"{unknown('weights', weights, tags)} A file of weights is a `checkpoint`.")
        # Under the plain name, OpenCLIP would warn and build GELU.
        is_quick = open_clip.get_pretrained_cfg(architecture, tag).get("quick_gelu")
        return Pinned(architecture.removesuffix(_QUICK) + _QUICK if is_quick else architecture, tag)

    def build(self, pretrained: bool) -> nn.Module:
        clip = open_clip.CLIP(**self._model_config())
        if pretrained:
            open_clip.load_checkpoint(clip, str(self._weights_file()))
        assert self.model.class_names and self.model.templates
        names = json.loads(self.fetch(self.model.class_names))
        network = deyo.ZeroShot(clip, names, _texts(self.model.templates), encode=False)
        # Trials and timings need finite logits. Only the run's weights have the real texts: see `complete`.
        network.head.texts.copy_(nn.functional.normalize(torch.randn_like(network.head.texts)))
        return network

    def complete(self, network: Any) -> None:
        try:
            network.encode()
        except ValueError as error:  # Such as a text that is too long.
            raise InputError(str(error)) from None

    def preprocessing(self, network: nn.Module) -> Preprocessing | None:
        stated = self.configuration.get("preprocess_cfg") if self._is_local else self._published
        config = open_clip.transform.merge_preprocess_dict(open_clip.transform.PreprocessCfg(), stated)
        if config["resize_mode"] not in _RESIZES:  # OpenCLIP pads with black, and `resize: pad` with the mean.
            return None
        size = self._model_config()["vision_cfg"].get("image_size", 224)
        interpolation = "bilinear" if config["interpolation"] == "bilinear" else "bicubic"
        return Preprocessing(size, 1, interpolation, config["mean"], config["std"], _RESIZES[config["resize_mode"]])

    @property
    def describes_weights(self) -> bool:
        return self.model.revision is not None

    @property
    def way_out(self) -> str:
        return "name the file as the model's `checkpoint`. Keep its `name` and `weights` as they are."

    def converted(self, state: State, network: nn.Module) -> State:
        """From OpenCLIP's names. The class texts are encoded afterwards."""

        def renamed(name: str) -> str:
            return name if name.startswith("visual.") else f"{'head' if name == 'logit_scale' else 'text'}.{name}"

        own = network.state_dict()
        derived = {name: own[name] for name in own if name.startswith("head.") and name != "head.logit_scale"}
        unused = ("input_resolution", "context_length", "vocab_size")  # OpenAI's files hold these sizes as tensors.
        return derived | {renamed(name): value for name, value in state.items() if name not in unused}

    def is_cached(self) -> bool:
        if self._is_local:
            return True
        repository, _, file = self._published.get("hf_hub", "").rpartition("/")
        files = ([file] if file else WEIGHTS) if repository else ()
        return any(isinstance(try_to_load_from_cache(repository, name), str) for name in files)

    @property
    def _is_local(self) -> bool:
        return self.model.configuration is not None

    @property
    def _published(self) -> dict[str, Any]:
        return dict(open_clip.get_pretrained_cfg(self.model.architecture, self.model.revision or ""))

    def _model_config(self) -> dict[str, Any]:
        model, kwargs = self.model, self.model.kwargs
        if kwargs.keys() - {"quick_gelu"} or not isinstance(kwargs.get("quick_gelu", False), bool):
            raise InputError("`kwargs` of a CLIP model takes only `quick_gelu`, which is true or false.")
        config = self.configuration["model_cfg"] if self._is_local else open_clip.get_model_config(model.architecture)
        is_quick = bool(config.get("quick_gelu"))
        if self._published and kwargs.get("quick_gelu", is_quick) != is_quick:
            raise InputError(f"the weights {model.pinned_name} were trained with the other activation. Drop `kwargs`.")
        if not (model.revision or kwargs) and f"{model.architecture}{_QUICK}" in open_clip.list_models():
            raise InputError(
                "a checkpoint does not show whether it was trained with QuickGELU, as OpenAI's weights were. If it "
                "began as those, add `weights: openai`. If not, name the `weights` that it began as, or add "
                "`kwargs: {quick_gelu: false}`."
            )
        config["vision_cfg"]["timm_model_pretrained"] = False
        return {key: value for key, value in config.items() if key in _PLAIN_KEYS} | kwargs

    def _weights_file(self) -> Path:
        if not self._is_local:
            return Path(open_clip.download_pretrained(self._published))
        if digest_of(file := _weights_in(Path(self.model.name))) != self.model.revision:
            raise InputError(f"{self.model.name} has changed since this run was planned. Run the grid again.")
        return file


def _texts(templates: str | Sequence[str]) -> list[str]:
    return [fill("{}") for fill in TEMPLATE_SETS[templates]] if isinstance(templates, str) else list(templates)


def _in_repository(name: str) -> tuple[str, str] | None:
    """The architecture and the tag of a repository on the hub that OpenCLIP lists."""
    folder = f"{name.removeprefix('hf-hub:')}/".lower()
    listed = open_clip.list_pretrained()
    return next((pair for pair in listed if open_clip.get_pretrained_cfg(*pair)["hf_hub"].lower() == folder), None)


def _architecture(name: str) -> str:
    known: dict[str, str] = {each.lower(): each for each in open_clip.list_models()}
    if found := known.get(name.lower().replace("/", "-")):  # OpenAI writes ViT-B/16.
        return found
    raise InputError(
        f"{unknown('OpenCLIP model', name, [*CLIP_PRESETS, *known.values()])} For a model that OpenCLIP does not "
        f"list, give the path of its folder, which has an {CONFIG}, as the `name`."
    )


def _pinned_folder(folder: Path, weights: str | None, has_checkpoint: bool) -> Pinned:
    if weights:
        raise InputError("`weights` chooses among those that OpenCLIP lists, and a folder has its own.")
    try:
        stored = json.loads((folder / CONFIG).read_bytes())
        _refuse_other_families(stored["model_cfg"])
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{folder} needs an {CONFIG} with a `model_cfg`, as on the hub ({error!r}).") from None
    return Pinned("CLIP", None if has_checkpoint else digest_of(_weights_in(folder)), stored)


def _weights_in(folder: Path) -> Path:
    if file := next((folder / name for name in WEIGHTS if (folder / name).is_file()), None):
        return file
    raise InputError(f"{folder} has neither {' nor '.join(WEIGHTS)}. Name any other file as the `checkpoint`.")


def _refuse_other_families(config: dict[str, Any]) -> None:
    """Their settings may name code or a tokenizer on the hub."""
    foreign = [key for key, value in config.items() if value and key not in _PLAIN_KEYS]
    foreign += [key for key, value in config.get("text_cfg", {}).items() if value and key.startswith(("hf_", "tok"))]
    if (tower := config.get("vision_cfg", {}).get("timm_model_name")) and (":" in tower or not timm.is_model(tower)):
        foreign.append("timm_model_name")
    if foreign:
        raise InputError(
            "only models with CLIP's own text tower and tokenizer are supported, and no code from the hub is run. "
            f"This one's configuration has {several(foreign)}."
        )
