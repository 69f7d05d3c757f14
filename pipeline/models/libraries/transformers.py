"""Hugging Face's image classifiers, from the hub or from a folder. A repository's own code is never run."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError
from PIL import Image
from torch import nn

from pipeline.data.preprocessing import Preprocessing, crop_pct_of
from pipeline.digests import digest_of, fingerprint
from pipeline.errors import InputError, several
from pipeline.models.library import Library, Pinned
from pipeline.models.state_dicts import State

try:
    import transformers
except ModuleNotFoundError:
    raise InputError(
        "`library: transformers` needs the extra `transformers`. In the checkout: pip install '.[transformers]'"
    ) from None

CONFIG, PROCESSOR = "config.json", "preprocessor_config.json"
WEIGHTS = ("model.safetensors", "pytorch_model.bin")


class Transformers(Library):
    way_out = "give their folder as the `name`."

    @classmethod
    def pin(cls, name: str, weights: str | None, has_checkpoint: bool) -> Pinned:
        """A hub name is pinned to its commit, and a folder to its files' content."""
        folder = Path(name) if (is_local := Path(name).is_absolute()) else _downloaded(name, weights)
        if is_local and weights:
            raise InputError("`weights` chooses a revision on the hub, and a folder has none.")
        if not (folder / CONFIG).is_file():
            raise InputError(f"{folder} has no {CONFIG}. Name a folder that `save_pretrained` wrote.")
        files = {
            file: json.loads((folder / file).read_bytes()) for file in (CONFIG, PROCESSOR) if (folder / file).exists()
        }
        if any("auto_map" in content for content in files.values()):
            raise InputError(
                f"{name} comes with code of its own, which is never run. If you trust that code, load the model in a "
                'function of yours, and name that as "file.py:function".'
            )
        if (kind := files[CONFIG].get("model_type")) in (None, "timm_wrapper"):
            raise InputError(f"{name} is not a transformers model. If it is timm's, give timm's name and no `library`.")
        if is_local:
            return Pinned(kind, None if has_checkpoint else _content(folder), files)
        return Pinned(name, None if has_checkpoint else folder.name, files)

    def build(self, pretrained: bool) -> nn.Module:
        name, revision, config = self.model.name, self.model.revision, self._config()
        if not pretrained:
            automatic = transformers.AutoModelForImageClassification
            network: nn.Module = automatic.from_config(config, dtype=torch.float32, trust_remote_code=False)
            return network
        if self._is_local and _content(Path(name)) != revision:
            raise InputError(f"{name} has changed since this run was planned. Run the grid again.")
        network, report = self._loaded(name, revision=None if self._is_local else revision)
        if not self.model.recipe and (lacking := _lacking(report)):
            raise InputError(
                f"{name} has no weights for {several(sorted(lacking), 3)}, so those would be random. It may be a "
                "backbone without a classifier. Train it with `train: {epochs: 20}`, or give a `checkpoint`."
            )
        return network

    def preprocessing(self, network: nn.Module) -> Preprocessing | None:
        if PROCESSOR not in (files := self.configuration):
            return None
        with tempfile.TemporaryDirectory() as folder, _quietly():
            for name, content in files.items():
                Path(folder, name).write_text(json.dumps(content))
            # The default backend resizes tensors, which rounds otherwise than the Pillow that trained these models.
            processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil", trust_remote_code=False)
        if (found := _equal_to(processor)) is None and self.describes_weights and not self.model.recipe:
            raise InputError(
                f"its {type(processor).__name__} does more than resize, crop and normalise. Do the rest in a "
                'network of yours, name that as "file.py:function", and state its preprocessing.'
            )
        return found

    def pretrained_classes(self, network: nn.Module) -> int | None:
        return len(self.configuration[CONFIG].get("id2label", ())) or None

    def class_names(self, network: Any) -> Sequence[str]:
        return [name for _, name in sorted(network.config.id2label.items())]

    def converted(self, state: State, network: nn.Module) -> State:
        """Files keep the names that the tensors had in older releases, and the loader maps them to today's."""
        loaded, report = self._loaded(None, state_dict=state)
        found = {name: value for name, value in loaded.state_dict().items() if name not in _lacking(report)}
        misfits = {name: torch.empty(shape) for name, shape, _ in report["mismatched_keys"]}
        return found | misfits | {name: torch.empty(0) for name in report["unexpected_keys"]}

    def is_cached(self) -> bool:
        name, revision = self.model.name, self.model.revision
        return self._is_local or any(isinstance(try_to_load_from_cache(name, f, None, revision), str) for f in WEIGHTS)

    @property
    def _is_local(self) -> bool:
        return Path(self.model.name).is_absolute()

    def _config(self) -> Any:
        # An "implementation" may name a kernel, which is code from the hub.
        stored = {key: value for key, value in self.configuration[CONFIG].items() if "implementation" not in key}
        config = transformers.AutoConfig.for_model(**stored)
        if type(config) not in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
            raise InputError(f"transformers has no image classifier of the type {config.model_type!r}.")
        for key, value in self.model.kwargs.items():
            if not hasattr(config, key := "num_labels" if key == "num_classes" else key):
                raise InputError(f"`kwargs.{key}` is not a setting of {type(config).__name__}.")
            setattr(config, key, value)
        return config

    def _loaded(self, name: str | None, **source: Any) -> tuple[nn.Module, dict[str, Any]]:
        with torch.device("meta"):
            kind: Any = type(self.build(pretrained=False))
        with _quietly():
            network, report = kind.from_pretrained(
                name,
                config=self._config(),
                dtype=torch.float32,
                use_kernels=False,  # Those are code from the hub.
                weights_only=True,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
                **source,
            )
        return network, report


def _downloaded(name: str, revision: str | None) -> Path:
    """Fetch the two small files of settings. Returns their folder in the hub's cache, which is named by the commit."""
    try:
        folder = Path(hf_hub_download(name, CONFIG, revision=revision)).parent
    except Exception as error:  # The hub's client has many errors, and passes on those of the network.
        raise InputError(
            f"{name} is no folder, and cannot be had from the hub ({type(error).__name__}: {str(error)[:200]}).\n"
            "Download it where you can, and give its folder as the `name`."
        ) from None
    with suppress(EntryNotFoundError):  # Then the entry has to state the preprocessing.
        hf_hub_download(name, PROCESSOR, revision=folder.name)
    return folder


def _content(folder: Path) -> str:
    files = sorted([*folder.glob("model*.safetensors"), *folder.glob("pytorch_model*.bin")])
    if not files:
        raise InputError(f"{folder} has neither {' nor '.join(WEIGHTS)}.")
    return fingerprint([digest_of(file) for file in files])


def _lacking(report: dict[str, Any]) -> set[str]:
    names = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
    return {name for name in names if not name.endswith("num_batches_tracked")}


def _equal_to(processor: Any) -> Preprocessing | None:
    """The preprocessing that gives the processor's own output, if there is one.

    Each model's processor reads settings such as `size` in its own way, so only what it does to images tells.
    """

    def output(image: Image.Image) -> Any:
        return processor(image, return_tensors="np")["pixel_values"][0].transpose(1, 2, 0).astype(float)

    black, white = (output(Image.new("RGB", (8, 8), colour))[0, 0] for colour in ("black", "white"))
    mean, std = (-black / (white - black)).round(5) + 0, (1 / (white - black)).round(5)
    noise = np.random.RandomState(0).randint(0, 256, (3, 67, 53, 3), np.uint8)
    images = [Image.fromarray(noise[0]), Image.fromarray(noise[1, :42]), Image.fromarray(noise[2, :, :44])]
    wanted = [(output(image) * std + mean) * 255 for image in images]
    if len({pixels.shape for pixels in wanted}) > 1:
        return None
    height, width, _ = wanted[0].shape
    interpolation = Image.Resampling(processor.resample).name.lower()
    plain = Preprocessing((height, width), 1, interpolation, mean, std, floors_centre=True)
    for resized in range(height, 2 * height):
        for resize in ("both", "shorter"):
            fed = replace(plain, crop_pct=crop_pct_of(height, resized), resize=resize)
            if all(
                np.abs(pixels - np.asarray(fed.apply(image))).max() < 0.1
                for image, pixels in zip(images, wanted, strict=True)
            ):
                return fed
    return None


@contextmanager
def _quietly() -> Iterator[None]:
    """The loader's own report would come before ours, and advise other things."""
    logging = transformers.logging
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
