"""The stored format of a dataset. Every later release must go on reading it.

dataset.json                     the manifest, written last
gaussian_noise-5/index.parquet   a row for each image of this part, in the benchmark's order
gaussian_noise-5/000000.tar      WebDataset shards, in the order in which the images arrived
"""

import hashlib
import json
import re
from dataclasses import dataclass

from pydantic import BaseModel, Field

from pipeline.data.corruptions import C_BAR, CORRUPTIONS, EXTRA, THREE_D
from pipeline.data.names import VALIDATION, splits_of
from pipeline.data.preprocessing import PreprocessingRule
from pipeline.errors import InputError

FORMAT = 1
MANIFEST = "dataset.json"
INDEX = "index.parquet"
STAGING = ".packing"  # Holds parts until they are whole. It outlives `deyo pack` only if that is killed.
CORRUPTING = ".corrupting"  # Holds what `deyo corrupt` has finished, until the dataset is whole.
NO_LABEL = -1  # What every image of an unlabelled dataset has in its index.


@dataclass(frozen=True)
class Part:
    """Images that belong together: a split, a domain, or a corruption's images of a given severity."""

    name: str
    severity: int | None
    training: bool
    size: int
    full_size: int | None  # The number of images in the real benchmark, where it is known.
    digest: str

    def __str__(self) -> str:
        return self.name if self.severity is None else f"{self.name} at severity {self.severity}"

    @property
    def is_partial(self) -> bool:
        return self.full_size is not None and self.size < self.full_size

    @property
    def folder(self) -> str:
        return part_folder(self.name, self.severity)


def part_folder(name: str, severity: int | None) -> str:
    """A name that is safe in any file system and URL, and different for different parts."""
    safe = re.sub(r"[^a-z0-9_-]", "_", name.lower())[:64]
    if safe != name:
        safe += "-" + hashlib.sha256(name.encode()).hexdigest()[:8]
    return safe if severity is None else f"{safe}-{severity}"


def shard_name(number: int) -> str:
    return f"{number:06d}.tar"


class Manifest(BaseModel):
    """Everything needed to read a dataset. Readers need no code for each kind."""

    format: int = FORMAT
    kind: str
    name: str
    parts: list[Part] = []
    held_out: list[str] = []  # Parts that are streamed only when asked for by name.
    streams_training: bool = False  # Its source is named for training, and is streamed since there is nothing else.
    validation: list[str] = []  # Parts that are validation splits, which their names may not show.
    preprocessing: PreprocessingRule = PreprocessingRule()
    resized_beforehand: bool = False  # The images come resized and cropped. Clean ones still need that.
    groups: list[str] = []
    classes: list[str]  # Empty for an unlabelled dataset.
    class_names: list[str] | None = None  # Words for `classes`, where the source has better ones, as for wnids.
    class_order: str = "an earlier `deyo pack`, which did not record its source"  # Completes "Labels follow ...".
    model_outputs: int = Field(default_factory=lambda manifest: len(manifest["classes"]))
    kept_logits: list[int] | None = None
    # By a part's folder, a few of its images' (width, height): the smallest, the largest, and one that is not square
    # if there is any. So it has one size only if all the images have it. A part that was packed without is absent.
    image_sizes: dict[str, list[tuple[int, int]]] = {}
    corrupted_with: dict[str, str | int] = {}  # What decides the pixels that `deyo corrupt` made.

    @property
    def labels(self) -> range:
        """Those that an image may have."""
        return range(len(self.classes)) or range(NO_LABEL, 0)

    @property
    def true_name(self) -> str:
        """The name for tables. A dataset with none of ImageNet-C's corruptions is not called imagenet-c."""
        if not (foreign := set(self._foreign_corruptions())) or self.added_corruptions:
            return self.name
        suffix = "3dcc" if foreign <= set(THREE_D) else "c-bar" if foreign <= set(C_BAR) else "other-corruptions"
        return self.name.removesuffix("c") + suffix

    @property
    def added_corruptions(self) -> list[str]:
        """Those that lie beside the benchmark's own."""
        foreign = self._foreign_corruptions()
        return foreign if len(foreign) < len({part.name for part in self.parts}) else []

    @property
    def spare_validation(self) -> list[str]:
        """The validation splits, if there is something else to stream."""
        splits = splits_of([part.name for part in self.parts])
        streamed = [part.name for part in self.parts if not part.training and part.severity is None]
        found = sorted(name for name in streamed if name in self.validation or splits[name] == VALIDATION)
        return found if len(found) < len(streamed) else []

    def _foreign_corruptions(self) -> list[str]:
        if self.kind not in ("imagenet-c", "cifar-c") or not re.fullmatch(r"(imagenet|cifar)\d*-c", self.name):
            return []
        names = dict.fromkeys(part.name for part in self.parts)
        return [name for name in names if re.sub(r"[ -]", "_", name.lower()) not in (*CORRUPTIONS, *EXTRA)]

    @classmethod
    def parse(cls, data: bytes, where: str) -> "Manifest":
        try:
            stored = json.loads(data)
            if stored["format"] > FORMAT:
                raise InputError(
                    f"{where} has dataset format {stored['format']}, and this release of deyo reads up to {FORMAT}. "
                    "Upgrade deyo, or pack the dataset again with this release."
                )
            if "model_outputs" not in stored:  # Its default is for packing. It would be wrong for ImageNet-R.
                raise KeyError("model_outputs")
            return cls.model_validate({"resized_beforehand": stored["kind"] == "imagenet-c"} | stored)
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise InputError(
                f"{where} is damaged, or was not written by `deyo pack`. Restore it, or pack into a new folder."
            ) from error
