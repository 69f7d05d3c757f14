"""From an image of any size to the square that a model takes, pixel for pixel as torchvision's transforms do it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

from PIL import Image

from pipeline.errors import InputError, unknown

INTERPOLATIONS = {
    name: Image.Resampling[name.upper()] for name in ("nearest", "bilinear", "bicubic", "box", "hamming", "lanczos")
}


@dataclass(frozen=True)
class Preprocessing:
    """Resize to `input_size / crop_pct`, crop the centre, and later, on the device, normalise by `mean` and `std`.

    `resize` says which sides are resized to that length. With "none", the image is only cropped.
    """

    input_size: int
    crop_pct: float
    interpolation: str
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    resize: Literal["shorter", "both", "none"] = "shorter"

    def __post_init__(self) -> None:
        # Equal settings must serialise alike, whether they came as lists or tuples, 1 or 1.0.
        object.__setattr__(self, "crop_pct", float(self.crop_pct))
        for name in ("mean", "std"):
            object.__setattr__(self, name, tuple(float(value) for value in getattr(self, name)))
        if self.interpolation not in INTERPOLATIONS:
            raise InputError(unknown("interpolation", self.interpolation, INTERPOLATIONS))

    @property
    def shape(self) -> tuple[int, int]:
        """The height and width of what the model gets."""
        return self.input_size, self.input_size

    def apply(self, image: Image.Image) -> Image.Image:
        """Resize and crop to `input_size` on both sides."""
        side = self.input_size
        if (size := self._resized(*image.size)) != image.size:
            image = image.resize(size, INTERPOLATIONS[self.interpolation])
        if size == (side, side):
            return image
        left, top = (round((length - side) / 2) for length in size)
        return image.crop((left, top, left + side, top + side))

    def _resized(self, width: int, height: int) -> tuple[int, int]:
        if self.resize == "none" and min(width, height) >= self.input_size:  # A smaller image would get a black frame.
            return width, height
        side = int(self.input_size / self.crop_pct)
        if self.resize == "both":
            return side, side
        return (side, int(side * height / width)) if width <= height else (int(side * width / height), side)


@dataclass(frozen=True)
class PreprocessingRule:
    """What a benchmark prescribes, whatever the model. It is stored with the dataset."""

    settings: dict[str, Any] = field(default_factory=dict)
    image_size: int | None = None  # The size of the benchmark's images. For a model of this size, none is resized.

    def __post_init__(self) -> None:
        if strange := set(self.settings) - {setting.name for setting in fields(Preprocessing)}:
            raise ValueError(f"unknown preprocessing settings {sorted(strange)}")

    def resolve(self, model: Preprocessing, given: Mapping[str, Any]) -> Preprocessing:
        """The user's settings win over the benchmark's, and those over the model's."""
        chosen = replace(
            model, **{**self.settings, **{key: value for key, value in given.items() if value is not None}}
        )
        if chosen.input_size == self.image_size:
            return replace(chosen, resize="none", crop_pct=1.0, interpolation="bilinear")
        return chosen
