"""ImageNet-C (Hendrycks and Dietterich, 2019): `<corruption>/<severity>/<wnid>/<image>`, archived or unpacked.

ImageNet-3DCC and ImageNet-C-bar have the same layout.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from pipeline.data.corruptions import C_BAR, EXTRA, SEVERITIES
from pipeline.data.manifest import Manifest
from pipeline.data.preprocessing import PreprocessingRule
from pipeline.errors import InputError, several
from pipeline.packing.imagenet import wnids
from pipeline.packing.shards import Sample
from pipeline.packing.sources import WrongLayout, images, locate
from pipeline.packing.staging import Contents


def read(sources: Sequence[str], classes: list[str] | None = None, severities: Sequence[int] = SEVERITIES) -> Contents:
    names = classes or wnids()
    samples = _samples(locate(sources), names, severities)
    return Contents(manifest_for(names), samples, full_size=lambda part: 50_000 if names == wnids() else None)


def manifest_for(names: list[str]) -> Manifest:
    return Manifest(
        kind="imagenet-c",
        name="imagenet-c" if names == wnids() else f"imagenet{len(names)}-c",
        classes=names,
        class_order="ImageNet's 1,000 wnids",
        held_out=list(EXTRA),
        preprocessing=PreprocessingRule({"crop_pct": 1.0}, image_size=224),
        resized_beforehand=True,
    )


def _samples(sources: list[Path], classes: list[str], severities: Sequence[int]) -> Iterator[Sample]:
    """One pass, as the archives are large and may be compressed."""
    labels = {wnid: label for label, wnid in enumerate(classes)}
    for source in sources:
        above = source.parts if source.is_dir() else ()  # The source may itself be a corruption's folder.
        strangers: dict[str, str] = {}
        for file in images(source):
            corruption, folder, wnid, name = ("", "", "", *above, *file.path.parts)[-4:]
            if not corruption or not (severity := _severities(corruption).get(folder)):
                raise WrongLayout(
                    f"{file.origin} does not lie in <corruption>/<severity 1 to 5>/<class>/.",
                    "Move it away, or name the severity folders 1 to 5.",
                )
            if wnid not in labels:
                strangers.setdefault(wnid, file.origin)
            elif severity in severities and not strangers:
                yield Sample(corruption, f"{wnid}/{name}", labels[wnid], file.read(), file.origin, severity)
        if strangers:
            first, *others = sorted(strangers)
            more = f" Nor are {several(others)}." if others else ""
            raise InputError(
                f"{strangers[first]}: {first!r} is not one of the {len(classes):,} classes.{more} "
                "Remove such folders, or list your model's classes with --classes."
            )


@cache
def _severities(corruption: str) -> dict[str, int]:
    """The severity that each folder name stands for."""
    strengths = {f"{strength:.2f}": severity for severity, strength in enumerate(C_BAR.get(corruption, ()), start=1)}
    return strengths | {str(severity): severity for severity in SEVERITIES}
