"""Plain folders of images, for use as outliers. Their subfolders are not classes.

All sources are one pool, so that its corruptions get the names of a benchmark's. `NAME=PATH` fills the part NAME.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise, permutations
from pathlib import Path, PurePosixPath

from pipeline.data.corruptions import CORRUPTIONS, SEVERITIES
from pipeline.data.manifest import NO_LABEL, Manifest
from pipeline.errors import InputError
from pipeline.packing.rows import ONLY_PART
from pipeline.packing.shards import Sample
from pipeline.packing.sources import WrongLayout, files, images, shared_folders, stem
from pipeline.packing.splits import common_name, located
from pipeline.packing.staging import Contents

_CORRUPTED = {(corruption, str(severity)) for corruption in CORRUPTIONS for severity in SEVERITIES}

Keys = dict[PurePosixPath, str]  # Each image's key, by its path in its source.


def read(sources: Sequence[str]) -> Contents:
    pools: dict[str, list[Path]] = {}
    for part, source in (given := located(sources)):
        pools.setdefault(part or ONLY_PART, []).append(source)
    listed = [
        (part, source, _keys(source, prefix))
        for part, pool in pools.items()
        for source, prefix in zip(pool, _prefixes(pool), strict=True)
    ]

    def samples() -> Iterator[Sample]:
        for part, source, keys in listed:
            for file in files(source):
                if key := keys.get(file.path):
                    yield Sample(part, key, NO_LABEL, file.read(), file.origin)

    manifest = Manifest(kind="unlabelled", name=common_name([path for _, path in given]), classes=[], class_order="")
    return Contents(manifest, samples(), sum(len(keys) for _, _, keys in listed))


def _prefixes(pool: list[Path]) -> list[str]:
    """What tells the keys of a part's sources apart: their names, or else their places in the command."""
    for inner, outer in permutations(pool, 2):
        if inner.is_dir() and inner.resolve().is_relative_to(outer.resolve()):
            raise InputError(f"{inner} lies in {outer}, so its images would count twice. Leave it out.")
    names = [stem(source) for source in pool]
    if len(set(names)) < len(pool):
        return [str(number) for number in range(1, len(pool) + 1)]
    return names if len(pool) > 1 else [""]


def _keys(source: Path, prefix: str) -> Keys:
    paths = [file.path for file in images(source)]
    if len(found := sorted({pair for path in paths for pair in pairwise(path.parts)} & _CORRUPTED)) > 1:
        raise WrongLayout(
            f"{source} has the folders {'/'.join(found[0])} and {'/'.join(found[1])}, and one pool would mix them.",
            "Pack the clean images, and then use `deyo corrupt`.",
        )
    top = len(shared_folders(paths))
    return {path: str(PurePosixPath(prefix, *path.parts[top:])) for path in paths}
