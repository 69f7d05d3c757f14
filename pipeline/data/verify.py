"""Read every byte of a dataset and compare it with the index."""

import hashlib
from collections.abc import Callable, Iterator

import numpy as np

from pipeline.data.dataset import Dataset
from pipeline.data.index import PartIndex, checksum
from pipeline.data.manifest import STAGING, Part
from pipeline.errors import InputError
from pipeline.messages import counting


def verify(location: str) -> list[str]:
    """One message for each bad shard or index. Raises InputError if there is no dataset to check."""
    dataset = Dataset.open(location)
    problems = []
    if dataset.was_interrupted():
        problems.append(
            f"{dataset.location}/{STAGING} holds parts that are not in the dataset: a `deyo pack` is still running or "
            "was interrupted. Wait for it, or run it again."
        )
    with counting("Checked", sum(part.size for part in dataset.parts)) as advance:
        for part in dataset.parts:
            problems += part_problems(dataset, part, advance)
    return problems


def part_problems(dataset: Dataset, part: Part, advance: Callable[[int], None] = lambda images: None) -> Iterator[str]:
    try:
        index = dataset.index(part)
    except InputError as error:
        yield str(error)
        return
    for number in range(len(index.shards)):
        try:
            _check_shard(dataset, part, index, number)
        except InputError as error:
            yield str(error)
        advance(int((index.shard_numbers == number).sum()))


def _check_shard(dataset: Dataset, part: Part, index: PartIndex, number: int) -> None:
    """One pass from start to end, which suits a remote store."""
    rows = np.flatnonzero(index.shard_numbers == number)
    expected, digest, wrong = index.shards[number], hashlib.sha256(), []
    with dataset.open_shard(part, number) as file:
        for row in rows[np.argsort(index.offsets[rows])]:
            digest.update(file.read(max(index.offsets.item(row) - file.tell(), 0)))
            digest.update(image := file.read(index.lengths.item(row)))
            if checksum(image) != index.checksums.item(row):
                wrong.append(index.keys[row])
        while block := file.read(1 << 20):
            digest.update(block)
        size = file.tell()
    if size != expected.size:
        problem = f"it has {size:,} bytes instead of {expected.size:,}"
    elif wrong:
        problem = f"{len(wrong)} of its {len(rows)} images differ, such as {wrong[0]}"
    elif digest.hexdigest() != expected.sha256:
        problem = "its labels or headers differ"
    else:
        return
    raise dataset.bad_shard(part, number, f"does not match its index: {problem}")
