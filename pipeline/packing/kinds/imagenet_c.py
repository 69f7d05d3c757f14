"""ImageNet-C (Hendrycks and Dietterich, 2019): `<corruption>/<severity>/<wnid>/<image>`, archived or unpacked."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from pipeline.data.corruptions import EXTRA, SEVERITIES
from pipeline.data.manifest import Manifest
from pipeline.data.preprocessing import PreprocessingRule
from pipeline.errors import InputError
from pipeline.packing.imagenet import wnids
from pipeline.packing.shards import Sample
from pipeline.packing.sources import images, locate
from pipeline.packing.staging import Contents


def read(sources: Sequence[str], classes: list[str] | None = None, severities: Sequence[int] = SEVERITIES) -> Contents:
    names = classes or wnids()
    official = names == wnids()
    manifest = Manifest(
        kind="imagenet-c",
        name="imagenet-c" if official else f"imagenet{len(names)}-c",
        classes=names,
        class_order="ImageNet's 1,000 wnids",
        model_outputs=len(names),
        held_out=list(EXTRA),
        preprocessing=PreprocessingRule({"crop_pct": 1.0}, image_size=224),
    )
    samples = _samples(locate(sources), names, severities)
    return Contents(manifest, samples, full_size=lambda part: 50_000 if official else None)


def _samples(sources: list[Path], classes: list[str], severities: Sequence[int]) -> Iterator[Sample]:
    """One pass, as the archives are large and may be compressed."""
    labels = {wnid: label for label, wnid in enumerate(classes)}
    for source in sources:
        above = source.parts if source.is_dir() else ()  # The source may itself be a corruption's folder.
        for file in images(source):
            corruption, severity, wnid, name = ("", "", "", *above, *file.path.parts)[-4:]
            if not corruption or severity not in map(str, SEVERITIES):
                raise InputError(
                    f"{file.origin} does not lie in <corruption>/<severity 1 to 5>/<class>/. "
                    "Move it away, or use `deyo pack image-folder` for plain class folders."
                )
            if wnid not in labels:
                raise InputError(
                    f"{file.origin}: {wnid!r} is not one of the {len(classes):,} classes. "
                    "Remove that folder, or list your model's classes with --classes."
                )
            if int(severity) in severities:
                yield Sample(corruption, f"{wnid}/{name}", labels[wnid], file.read(), file.origin, int(severity))
