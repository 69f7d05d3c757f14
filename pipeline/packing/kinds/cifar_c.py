"""CIFAR-10-C and CIFAR-100-C (Hendrycks and Dietterich, 2019): a `<corruption>.npy` for each, and `labels.npy`.

CIFAR-10.1 (Recht et al., 2018) has no severities, and is a pair of `<name>_data.npy` and `<name>_labels.npy`.
"""

import io
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from pipeline.data.corruptions import EXTRA, SEVERITIES
from pipeline.data.decoding import encode
from pipeline.data.manifest import Manifest
from pipeline.data.preprocessing import PreprocessingRule
from pipeline.errors import InputError
from pipeline.packing.cifar import CIFAR10
from pipeline.packing.labels import Choices, label_rows
from pipeline.packing.rows import ONLY_PART, Row
from pipeline.packing.shards import Sample
from pipeline.packing.sources import File, WrongLayout, files, locate
from pipeline.packing.staging import Contents

SHAPE = (32, 32, 3)


def read(sources: Sequence[str], choices: Choices, severities: Sequence[int] = SEVERITIES) -> Contents:
    paths = locate(sources)
    prefix, origin, labels = _labels(paths)
    manifest = manifest_for(10 if max(labels) < 10 else 100)
    rows = [Row(origin, None, "", str(label)) for label in sorted(set(labels))]
    labelling = label_rows(rows, choices, [], manifest.classes)
    manifest.classes, manifest.model_outputs = labelling.classes, len(labelling.classes)
    labels = [labelling.labels[str(label)] for label in labels]
    arrays = (file for file in _arrays(paths) if not file.path.stem.endswith("labels"))
    if prefix:
        manifest.name, manifest.class_order, manifest.held_out = prefix[:-1], f"{prefix}labels.npy", []
        return Contents(manifest, (one for file in arrays for one in _pair(file, prefix, labels)), len(labels))
    samples = (sample for file in arrays for sample in _samples(file, labels, severities))
    return Contents(manifest, samples, full_size=lambda part: 10_000)


def manifest_for(count: int) -> Manifest:
    classes = CIFAR10 if count == 10 else [str(label) for label in range(count)]
    return Manifest(
        kind="cifar-c",
        name=f"cifar{len(classes)}-c",
        classes=classes,
        class_order="labels.npy",
        held_out=list(EXTRA),
        preprocessing=PreprocessingRule({"crop_pct": 1.0}, image_size=32),
    )


def _arrays(sources: list[Path]) -> Iterator[File]:
    return (file for source in sources for file in files(source, single=True) if file.path.suffix.lower() == ".npy")


def _labels(sources: list[Path]) -> tuple[str, str, list[int]]:
    """What the labels' file name starts with, where it lies, and the labels."""
    named = (file for file in _arrays(sources) if file.path.stem.rpartition("_")[2] == "labels")
    found = {file.origin: (file.path.stem.removesuffix("labels"), file.read()) for file in named}
    if not found:
        raise WrongLayout(f"found no labels.npy in {', '.join(map(str, sources))}.", "Give it as a source too.")
    if len(set(found.values())) > 1:
        raise InputError(f"found different labels: {' and '.join(found)}. Pack each dataset's files on their own.")
    origin, (prefix, data) = found.popitem()
    stream = io.BytesIO(data)
    shape, dtype = _header(stream, origin)
    if len(shape) != 1 or dtype.kind not in "iu" or not 0 < shape[0] * dtype.itemsize <= len(data) - stream.tell():
        raise InputError(f"{origin} is cut short, or is not a list of whole numbers from 0 to 99. Download it again.")
    return prefix, origin, np.frombuffer(data, dtype, shape[0], stream.tell()).tolist()


def _pair(file: File, prefix: str, labels: list[int]) -> Iterator[Sample]:
    for count, row, image in _images(file):
        if count != len(labels) or not file.path.name.startswith(prefix):
            raise InputError(f"{file.origin} does not belong to {prefix}labels.npy, which has {len(labels):,} labels.")
        yield Sample(ONLY_PART, f"{row:05d}", labels[row], encode(image), file.origin, rank=row)


def _samples(file: File, labels: list[int], severities: Sequence[int]) -> Iterator[Sample]:
    """The five severities follow one another."""
    for count, row, image in _images(file):
        each, rest = divmod(count, len(SEVERITIES))
        if row == 0 and len(labels) not in (count, each):
            raise InputError(f"{file.origin} has {count:,} images, but labels.npy has {len(labels):,} labels.")
        if row == 0 and (rest or labels not in (labels[:each], labels[:each] * len(SEVERITIES))):
            raise InputError(
                f"{file.origin} is not five severities of the same {each:,} images, since the labels in labels.npy do "
                "not repeat five times. For images of one severity, call the files NAME_data.npy and NAME_labels.npy."
            )
        if (severity := row // each + 1) in severities:
            i = row % each
            yield Sample(file.path.stem, f"{i:05d}", labels[i], encode(image), file.origin, severity, rank=i)


def _images(file: File) -> Iterator[tuple[int, int, NDArray[np.uint8]]]:
    """The number of images, and each one's row and pixels. No array is ever in memory."""
    with file.open() as stream:
        shape, dtype = _header(stream, file.origin)
        if dtype != np.uint8 or shape[1:] != SHAPE:
            raise InputError(f"{file.origin} holds {dtype} {shape}, but CIFAR-C's files hold uint8 (50000, 32, 32, 3).")
        for row in range(shape[0]):
            if len(data := stream.read(math.prod(SHAPE))) < math.prod(SHAPE):
                raise EOFError(f"it ends after {row:,} of {shape[0]:,} images")
            yield shape[0], row, np.frombuffer(data, np.uint8).reshape(SHAPE)


def _header(stream: IO[bytes], origin: str) -> tuple[tuple[int, ...], np.dtype[np.generic]]:
    npy = np.lib.format
    try:
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, by_column, dtype = read_header(stream)
    except Exception as error:  # NumPy's header parser lets through whatever Python's tokenizer raises.
        raise InputError(f"{origin} is not a .npy array ({error}). Download it again.") from error
    if by_column and len(shape) > 1:
        raise InputError(f"{origin} is in Fortran order. Save numpy.ascontiguousarray(images) instead.")
    return shape, dtype
