"""What `deyo corrupt` is to make of a clean dataset: its parts, their pieces and its manifest."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from statistics import median

import numpy as np

from pipeline.corrupt.strengths import IMAGENET_C, SMALL, strengths_for
from pipeline.data.corruptions import CORRUPTIONS, EXTRA
from pipeline.data.dataset import Dataset
from pipeline.data.decoding import decode
from pipeline.data.manifest import Manifest, Part, part_folder
from pipeline.data.preprocessing import Preprocessing, PreprocessingRule
from pipeline.digests import fingerprint
from pipeline.errors import InputError, several, unknown
from pipeline.messages import say
from pipeline.packing.rows import MAX_PARTS

LIBRARY = "imagecorruptions-imaug"
REVISION = 1  # Raise it whenever a change gives other pixels.
MAX_IMAGES = 20_000_000
PIECE_IMAGES = 128
PIECE_BYTES = 32_000_000
IMAGES_MEASURED = 64

Sides = list[list[int]]  # The shorter and the longer side of some images.


@dataclass(frozen=True)
class Target:
    """A part to make. One without a corruption is the training split, which is only resized."""

    name: str
    source: Part
    corruption: str | None = None
    severity: int | None = None

    @property
    def folder(self) -> str:
        return part_folder(self.name, self.severity)


class Request:
    def __init__(
        self,
        location: str,
        corruptions: Sequence[str],
        severities: Sequence[int],
        domains: Sequence[str],
        seed: int,
        size: int | None,
    ) -> None:
        self.clean, self.seed = Dataset.open(location), seed
        if any(part.severity for part in self.clean.parts):
            raise InputError(f"the dataset at {location} is corrupted already. Name the clean one.")
        tested = [self.clean.part(name) for name in dict.fromkeys(domains or self.clean.default_parts())]
        self.training = training = self.clean.training_part()
        if training in tested:
            raise InputError("the training split is kept clean. Name a test domain as --domain.")
        self.targets = [
            Target(corruption if len(tested) == 1 else f"{part.name}-{corruption}", part, corruption, severity)
            for part in tested
            for corruption in _named(corruptions)
            for severity in sorted(set(severities))
        ] + ([Target(training.name, training)] if training else [])
        images = sum(target.source.size for target in self.targets)
        if images > MAX_IMAGES or len(self.targets) > MAX_PARTS:
            raise InputError(
                f"that would make {images:,} images in {len(self.targets):,} parts, and the limits are {MAX_IMAGES:,} "
                f"and {MAX_PARTS}. Ask for fewer corruptions, severities or domains at a time."
            )
        for notice in self.clean.notices:  # A run on the corrupted dataset cannot find them again.
            say(notice.warning)
        self.index = cache(self.clean.index)
        sides = {part: self._sides(part) for part in tested}
        size = size or _own_size(sides)
        self.strengths = strengths_for(size)
        self.resizing = self._resizing(round(median(shorter for own in sides.values() for shorter, _ in own)), size)
        self.manifest = self._manifest(size)

    def pieces(self, part: Part) -> list[range]:
        """The rows of a clean part, cut into jobs that are small enough to send."""
        pieces, start, size = [], 0, 0
        for row, length in enumerate(self.index(part).lengths.tolist(), start=1):
            if (size := size + length) >= PIECE_BYTES or row - start == PIECE_IMAGES or row == part.size:
                pieces.append(range(start, row))
                start, size = row, 0
        return pieces

    def _resizing(self, side: int, size: int) -> Preprocessing:
        """`side` is the images' usual shorter one. Only ImageNet-C crops, and only images with a border to spare."""
        if side < size:
            say(f"Images of about {side} px are enlarged to {size} px before they are corrupted.")
        own = {"crop_pct": 1.0, "resize": "both"} if size in SMALL else {"crop_pct": 0.875 if side > size else 1.0}
        settings = {**own, "interpolation": "bilinear", "mean": (0, 0, 0), "std": (1, 1, 1)}
        return Preprocessing(**settings | self.clean.manifest.preprocessing.settings | {"input_size": size})  # type: ignore[arg-type]

    def _sides(self, part: Part) -> Sides:
        index, rows = self.index(part), np.linspace(0, part.size - 1, min(part.size, IMAGES_MEASURED), dtype=int)
        try:
            return [sorted(decode(self.clean.read_image(part, index, row)).size) for row in rows.tolist()]
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read {part}. Check it with `deyo verify {self.clean.location}`.") from error

    def _manifest(self, size: int) -> Manifest:
        clean = self.clean.manifest
        changes = {
            "kind": "corrupted",
            "name": f"{self.clean.name}-corrupted",
            "parts": [],
            "held_out": sorted(
                {t.name for t in self.targets if t.corruption in EXTRA or t.source.name in clean.held_out}
            ),
            "preprocessing": PreprocessingRule(clean.preprocessing.settings | {"crop_pct": 1.0}, image_size=size),
            "resized_beforehand": True,
            "corrupted_with": {
                "source": fingerprint(sorted({(target.source.name, target.source.digest) for target in self.targets})),
                "seed": self.seed,
                "size": size,
                "generator": generator(),
                **({"strengths": self.strengths.name} if size in SMALL else {}),
            },
        }
        return clean.model_copy(update=changes)


def generator() -> str:
    """The code that decides the pixels."""
    try:
        return f"{LIBRARY} {metadata.version(LIBRARY)}, revision {REVISION}"
    except metadata.PackageNotFoundError:
        raise InputError(
            "`deyo corrupt` needs the extra `corrupt`. In the checkout: pip install '.[corrupt]'"
        ) from None


def _own_size(sides: dict[Part, Sides]) -> int:
    """The size of the benchmark that the images resemble. For any others, only the user knows what the model takes."""
    usual = {part: [round(median(side)) for side in zip(*own, strict=True)] for part, own in sides.items()}
    if all(shorter >= IMAGENET_C.side for shorter, _ in usual.values()):
        return IMAGENET_C.side
    if len(found := {side for pair in usual.values() for side in pair}) == 1 and found <= SMALL.keys():
        return int(found.pop())
    measured = several(f"{shorter}x{longer} px in {part.name}" for part, (shorter, longer) in usual.items())
    flags = (f"  --size {each.side:<4} for {each.name}'s strengths" for each in (*SMALL.values(), IMAGENET_C))
    raise InputError(
        f"a corruption's strength suits one size of image, and these have about {measured}. "
        "Add the size that is nearest to your model's:\n" + "\n".join(flags)
    )


def _named(corruptions: Sequence[str]) -> list[str]:
    known = (*CORRUPTIONS, *EXTRA)
    names = [name.strip().lower().replace("-", "_") for listed in corruptions for name in listed.split(",")]
    if strange := [name for name in names if name not in (*known, "all")]:
        raise InputError(unknown("corruption", strange[0], known))
    return [name for name in known if name in names or ("all" in names and name in CORRUPTIONS)]
