"""CIFAR-10-C and CIFAR-100-C (Hendrycks and Dietterich, 2019): a `<corruption>.npy` for each, and `labels.npy`."""

import io
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from pipeline.data.corruptions import EXTRA, SEVERITIES
from pipeline.data.decoding import encode
from pipeline.data.manifest import Manifest
from pipeline.data.preprocessing import PreprocessingRule
from pipeline.errors import InputError
from pipeline.messages import say
from pipeline.packing.shards import Sample
from pipeline.packing.sources import File, WrongLayout, files, locate
from pipeline.packing.staging import Contents

SHAPE = (32, 32, 3)
CIFAR10 = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]


def read(sources: Sequence[str], severities: Sequence[int] = SEVERITIES) -> Contents:
    paths = locate(sources)
    labels = _labels(paths)
    manifest = manifest_for(10 if max(labels) < 10 else 100)
    samples = (
        sample for file in _arrays(paths) if file.path.stem != "labels" for sample in _samples(file, labels, severities)
    )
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


def _labels(sources: list[Path]) -> list[int]:
    found = {file.origin: file.read() for file in _arrays(sources) if file.path.stem == "labels"}
    if not found:
        raise WrongLayout(f"found no labels.npy in {', '.join(map(str, sources))}.", "Give it as a source too.")
    if len(set(found.values())) > 1:
        raise InputError(f"found different labels: {' and '.join(found)}. Pack each dataset on its own.")
    origin, data = found.popitem()
    stream = io.BytesIO(data)
    shape, dtype = _header(stream, origin)
    if len(shape) == 1 and dtype.kind in "iu" and 0 < shape[0] * dtype.itemsize <= len(data) - stream.tell():
        labels = np.frombuffer(data, dtype, shape[0], stream.tell())
        if strange := [label for label in labels.tolist() if not 0 <= label < 100]:
            raise InputError(f"{origin} has the label {strange[0]}, but CIFAR's labels go from 0 to 99.")
        return [int(label) for label in labels]
    raise InputError(f"{origin} is cut short, or is not a list of whole numbers from 0 to 99. Download it again.")


def _samples(file: File, labels: list[int], severities: Sequence[int]) -> Iterator[Sample]:
    """Row by row, so that no array is ever in memory. The five severities follow one another."""
    with file.open() as stream:
        shape, dtype = _header(stream, file.origin)
        if dtype != np.uint8 or shape[1:] != SHAPE or shape[0] % len(SEVERITIES):
            raise InputError(f"{file.origin} holds {dtype} {shape}, but CIFAR-C's files hold uint8 (50000, 32, 32, 3).")
        each = shape[0] // len(SEVERITIES)
        if len(labels) not in (shape[0], each):
            raise InputError(f"{file.origin} has {shape[0]:,} images, but labels.npy has {len(labels):,} labels.")
        if labels not in (labels[:each], labels[:each] * len(SEVERITIES)):
            raise InputError(
                f"{file.origin} is not five severities of the same {each:,} images, since the labels in labels.npy do "
                "not repeat five times. Save images of one severity as <class>/<image>, and use `deyo pack "
                "image-folder`."
            )
        if each != 10_000:  # Labels such as 0, 1, ..., 9, 0, 1, ... repeat by chance.
            say(f"{file.origin}: reading its {shape[0]:,} rows as five severities of {each:,} images each")
        for row in range(shape[0]):
            if len(data := stream.read(math.prod(SHAPE))) < math.prod(SHAPE):
                raise EOFError(f"it ends after {row:,} of {shape[0]:,} images")
            severity, i = row // each + 1, row % each
            if severity in severities:
                image = encode(np.frombuffer(data, np.uint8).reshape(SHAPE))
                yield Sample(
                    file.path.stem, f"{i:05d}", labels[row % len(labels)], image, file.origin, severity, rank=i
                )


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
