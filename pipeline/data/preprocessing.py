"""From an image of any size to what a model takes, pixel for pixel as the models' libraries do it with Pillow."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Literal

from PIL import Image

from pipeline.errors import InputError, unknown

INTERPOLATIONS = {
    name: Image.Resampling[name.upper()] for name in ("nearest", "bilinear", "bicubic", "box", "hamming", "lanczos")
}
Size = tuple[int, int]  # An image's width and height, as Pillow gives them.
RESIZES = {"crop": "shorter", "squash": "both", "pad": "longer"}  # A grid's words, and the stored ones.


@dataclass(frozen=True)
class Preprocessing:
    """Resize to `input_size / crop_pct`, crop the centre, and later, on the device, normalise by `mean` and `std`.

    `resize` says which sides are resized to that length. With "longer" the rest is filled with the mean colour. With
    "none", the image is only cropped.
    """

    input_size: int | tuple[int, int]  # A square's side, or the height and width.
    crop_pct: float
    interpolation: str
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    resize: Literal["shorter", "both", "longer", "none"] = "shorter"
    floors_centre: bool = False  # Where a crop's corner falls between pixels, torchvision rounds. transformers floors.

    def __post_init__(self) -> None:
        # Equal settings must serialise alike, whether they came as lists or tuples, 1 or 1.0.
        height, width = self.shape
        object.__setattr__(self, "input_size", height if height == width else (height, width))
        object.__setattr__(self, "crop_pct", float(self.crop_pct))
        for name in ("mean", "std"):
            object.__setattr__(self, name, tuple(float(value) for value in getattr(self, name)))
        if self.interpolation not in INTERPOLATIONS:
            raise InputError(unknown("interpolation", self.interpolation, INTERPOLATIONS))

    @property
    def shape(self) -> tuple[int, int]:
        """The height and width of what the model gets."""
        return (self.input_size, self.input_size) if isinstance(self.input_size, int) else self.input_size

    @property
    def resized_shape(self) -> tuple[int, int]:
        height, width = self.shape
        return int(height / self.crop_pct), int(width / self.crop_pct)

    @property
    def identifying(self) -> dict[str, Any]:
        """What stream ids and weights' names hash. A switch is left out while it is off, so a new one changes no id."""
        return {key: value for key, value in asdict(self).items() if value is not False}

    def apply(self, image: Image.Image) -> Image.Image:
        height, width = self.shape
        if (size := self._resized(*image.size)) != image.size:
            image = image.resize(size, INTERPOLATIONS[self.interpolation])
        if size == (width, height):
            return image
        canvas = Image.new("RGB", (width, height), tuple(round(255 * value) for value in self.mean))
        canvas.paste(image, (self._offset(size[0], width), self._offset(size[1], height)))
        return canvas

    def _offset(self, length: int, wanted: int) -> int:
        if length < wanted:
            return (wanted - length) // 2
        return -((length - wanted) // 2 if self.floors_centre else round((length - wanted) / 2))

    def _resized(self, width: int, height: int) -> tuple[int, int]:
        if self.resize == "none" and height >= self.shape[0] and width >= self.shape[1]:
            return width, height
        high, wide = self.resized_shape
        if self.resize == "both":
            return wide, high
        if self.resize != "longer" and high == wide:  # torchvision truncates the other side, and timm rounds it.
            return (wide, int(wide * height / width)) if width <= height else (int(high * width / height), high)
        ratio = (max if self.resize == "longer" else min)(height / high, width / wide)
        return max(round(width / ratio), 1), max(round(height / ratio), 1)


def crop_pct_of(cropped: int, resized: int) -> float:
    """Rounded down, so that `int(cropped / crop_pct)` is `resized` again."""
    return 10**6 * cropped // resized / 10**6


@dataclass(frozen=True)
class PreprocessingRule:
    """How a benchmark's paper feeds its models. It is stored with the dataset, for presets and `train` recipes."""

    settings: dict[str, Any] = field(default_factory=dict)
    image_size: int | None = None  # The size of the benchmark's images. For a model of this size, none is resized.

    def __post_init__(self) -> None:
        if strange := set(self.settings) - {setting.name for setting in fields(Preprocessing)}:
            raise ValueError(f"unknown preprocessing settings {sorted(strange)}")

    def resolve(self, model: Preprocessing, given: Mapping[str, Any], sizes: Sequence[Size] = ()) -> Preprocessing:
        """The user's settings win over the benchmark's, and those over the model's."""
        return self.uncropped(replace(model, **{**self.settings, **given}), given, sizes)

    def uncropped(self, fed: Preprocessing, given: Mapping[str, Any], sizes: Sequence[Size]) -> Preprocessing:
        """The benchmark's images are left alone if they have the model's size, unless the user insists on a crop."""
        # Smaller images are still enlarged under "none", so where that gives the same pixels it keeps its id.
        enlarges_alike = (fed.resize, fed.crop_pct, fed.interpolation) == ("shorter", 1, "bilinear")
        untouched = (size[::-1] == fed.shape or (enlarges_alike and min(size) < fed.shape[0]) for size in sizes)
        if fed.input_size == self.image_size and all(untouched) and not ("resize" in given and fed.crop_pct < 1):
            return replace(fed, resize="none", crop_pct=1.0, interpolation="bilinear")
        return fed
