"""What a run says of each model before it starts, and the notes that follow its results into tables.

A wrong size, normalisation or class order gives a plausible table and no error. So each is stated with its origin.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from torch import nn

from pipeline.data.dataset import Dataset
from pipeline.data.preprocessing import Preprocessing
from pipeline.grid.schema import ModelEntry
from pipeline.models.cifar import CIFAR_NETWORKS
from pipeline.models.presets import OTHER_PREPROCESSING, PRESETS
from pipeline.plan.stream import Blueprint

Size = tuple[int, int]
ASSUMED = "ASSUMED"


@dataclass(frozen=True)
class Feeding:
    """How a model gets the dataset's images. `sizes` are those of a sample, as (width, height)."""

    entry: ModelEntry
    model: Blueprint
    network: nn.Module
    dataset: Dataset
    preprocessing: Preprocessing
    sizes: Sequence[Size]

    def lines(self) -> Iterator[str]:
        fed, dataset = self.preprocessing, self.dataset
        yield f"images: {_measured(self.sizes)}, {self._treatment()} ({self._origin('input_size')})"
        mean, std = (f"{key} {', '.join(f'{value:g}' for value in getattr(fed, key))}" for key in ("mean", "std"))
        if (origin := self._origin("mean")) == self._origin("std"):
            yield f"normalisation: {mean}; {std} ({origin})"
        else:
            yield f"normalisation: {mean} ({origin}); {std} ({self._origin('std')})"
        # A model that we train learns whatever order the labels have.
        guessed = dataset.class_order.startswith(("sorted", "an earlier")) and not self.model.recipe
        first, last = dataset.classes[0], dataset.classes[-1]
        yield (
            f"classes: 0 is {first!r}, {len(dataset.classes) - 1} is {last!r}, following {dataset.class_order}"
            + (f" ({ASSUMED} to be the model's order)" if guessed else "")
        )

    def notes(self) -> Iterator[str]:
        """Warn if the model sees the images in a size or shape that a reader of the table would not expect."""
        side, benchmark = self.preprocessing.input_size, self.dataset.manifest.preprocessing.image_size
        odd = [size for size in self.sizes if size not in ((side, side), (benchmark, benchmark))]
        small = [size for size in self.sizes if min(size) < side]
        if self.preprocessing.resize == "none" and (cropped := [size for size in odd if size not in small]):
            yield f"only the centre {side} px of images of {_measured(cropped)}"
        elif 2 * len(small) > len(self.sizes) and ((benchmark and odd) or not self._is_chosen("input_size")):
            yield f"images of {_measured(small)} enlarged to {side} px"
        elif benchmark and odd:
            yield f"images of {_measured(odd)} resized to {side} px, where the benchmark's have {benchmark} px"
        mode = self._config().get("crop_mode") or "center"
        if mode != "center" and self.preprocessing.resize == "shorter" and any(w != h for w, h in self.sizes):
            yield f"images cropped to their centre, where timm has crop_mode={mode}"

    def _treatment(self) -> str:
        fed, side = self.preprocessing, self.preprocessing.input_size
        if fed.resize == "none" or fed.crop_pct == 1:
            if set(self.sizes) == {(side, side)}:
                return "fed as they are"
            if fed.resize == "none" and all(min(size) >= side for size in self.sizes):
                return f"cropped to the centre {side} px"
        if fed.crop_pct == 1 and (fed.resize == "both" or all(width == height for width, height in self.sizes)):
            return f"resized to {side} px"
        return f"resized to {int(side / fed.crop_pct)} px and cropped to the centre {side} px"

    def _is_chosen(self, key: str) -> bool:
        """Whether the grid or the benchmark decides this setting, and not a default of the model."""
        sized = key == "input_size" and "img_size" in self.model.kwargs and bool(self._config())
        return sized or key in self.entry.preprocessing or key in self.dataset.manifest.preprocessing.settings

    def _config(self) -> Mapping[str, object]:
        return getattr(self.network, "pretrained_cfg", None) or {}

    def _origin(self, key: str) -> str:
        if self._is_chosen(key):
            prescribed = key in self.dataset.manifest.preprocessing.settings and key not in self.entry.preprocessing
            return f"prescribed by {self.dataset.name}" if prescribed else "given in the grid"
        if self.model.name in PRESETS:
            default = "the preset's" if self.model.name in OTHER_PREPROCESSING else "the paper's"
        elif self.model.name in CIFAR_NETWORKS:
            default = "RobustBench's"
        elif self._config():
            default = f"timm's for {self.model.shown_architecture or self.model.name}"
        elif key == "input_size" and self.dataset.manifest.preprocessing.image_size:
            default = "the benchmark's size"
        else:
            default = "ImageNet's"
        keys = "`input_size`" if key == "input_size" else "`mean` and `std`"
        return default if self.model.from_hub else f"{ASSUMED}: {default}. Set {keys} to change it"


def _measured(sizes: Sequence[Size]) -> str:
    if not sizes:
        return "unreadable"
    ends = dict.fromkeys(pick(sizes, key=lambda size: size[0] * size[1]) for pick in (min, max))
    return " to ".join(f"{width}" if width == height else f"{width}x{height}" for width, height in ends) + " px"
