"""The order in which a stream sees its images: a pure function of the scenario, the labels and the seed."""

import hashlib
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pipeline.data.index import PartIndex
from pipeline.errors import InputError, unknown

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Scenario:
    name: str
    batch_size: int
    imbalance_ratio: float | None = None  # Of `label_shift` alone.


SCENARIOS = {
    scenario.name: scenario
    for scenario in (
        Scenario("mild", 64),
        Scenario("biased", 64),
        Scenario("batch_size_1", 1),
        Scenario("label_shift", 64, imbalance_ratio=500_000.0),  # The paper's "infinite".
        Scenario("mixed", 64),
        Scenario("continual", 64),
        Scenario("replay", 64),
    )
}


def default_scenario(name: str) -> Scenario:
    if name not in SCENARIOS:
        raise InputError(unknown("scenario", name, SCENARIOS))
    return SCENARIOS[name]


def spans_parts(name: str) -> bool:
    """Whether one stream of this scenario reads all the chosen parts."""
    return name in ("mixed", "continual")


def stream_order(scenario: Scenario, labels: Sequence[Indices], seed: int, replay: Indices | None = None) -> Indices:
    """Indices into the concatenation of the stream's parts. `labels` has one array for each part."""
    sizes = [len(part) for part in labels]
    random = np.random.RandomState(seed)  # Unlike a Generator's, its output is frozen across NumPy versions.
    match default_scenario(scenario.name).name:
        case "replay":
            order = _in_range(replay, sum(sizes))
        case "label_shift":
            order = _label_shift(np.concatenate(labels), _imbalance_ratio(scenario), random)
        case "continual":
            order = np.concatenate([sum(sizes[:i]) + random.permutation(size) for i, size in enumerate(sizes)])
        case _:
            order = random.permutation(sum(sizes))
    return order.astype(np.int64)


def stream_length(scenario: Scenario, labels: Sequence[Indices], replay: Indices | None = None) -> int:
    """The length of `stream_order`, which no seed changes."""
    images = sum(len(part) for part in labels)
    match default_scenario(scenario.name).name:
        case "replay":
            return len(_in_range(replay, images))
        case "label_shift":
            _imbalance_ratio(scenario)
            classes = len(np.unique(np.concatenate(labels)))
            return 2 * images // classes * classes
        case _:
            return images


def _label_shift(labels: Indices, ratio: float, random: np.random.RandomState) -> Indices:
    """The classes take turns. In its segment, a class is `ratio` times as likely as any other."""
    by_class = np.argsort(labels, kind="stable")
    _, starts, counts = np.unique(labels[by_class], return_index=True, return_counts=True)
    classes = len(counts)
    turn = np.repeat(random.permutation(classes), 2 * len(labels) // classes)
    stays = random.uniform(size=len(turn)) < 1 / (1 + (classes - 1) / ratio)  # r / (r + K − 1), also for r = ∞.
    other = (turn + 1 + random.randint(max(classes - 1, 1), size=len(turn), dtype=np.int64)) % classes
    drawn = np.where(stays, turn, other)
    order: Indices = by_class[starts[drawn] + random.randint(counts[drawn], dtype=np.int64)]
    return order


def _imbalance_ratio(scenario: Scenario) -> float:
    ratio = scenario.imbalance_ratio
    if ratio is None:
        return _imbalance_ratio(SCENARIOS["label_shift"])
    if math.isnan(ratio) or ratio <= 0:
        raise InputError(f"imbalance_ratio must be above 0, not {ratio}. At 1 the classes are balanced.")
    return ratio


def _in_range(replay: Indices | None, images: int) -> Indices:
    if replay is None:
        raise InputError("the scenario `replay` needs a file of indices: {name: replay, order: order.npy}.")
    if (outside := np.flatnonzero((replay < 0) | (replay >= images))).size:
        raise InputError(
            f"the order to replay has the index {replay[outside[0]]} at position {outside[0]}, but the stream's data "
            f"has {images} images, numbered 0 to {images - 1}. Was it drawn for another dataset, or without `subset`?"
        )
    return replay


def read_order(data: bytes, name: str) -> Indices:
    """The indices in a .npy file. Whole numbers stored as floats are fine: the DeYO authors' files hold those."""
    try:
        order = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except Exception as error:  # NumPy's header parser lets through whatever Python's tokenizer raises.
        raise InputError(
            f"{name} is not a plain .npy array ({error}). Write it with numpy.save(path, numpy.array(indices))."
        ) from error
    if order.ndim != 1 or order.size == 0 or order.dtype.kind not in "iuf":
        raise InputError(
            f"{name} must hold a flat, non-empty list of indices, not {order.dtype} of shape {order.shape}."
        )
    values = order.astype(np.float64)
    if (bad := np.flatnonzero(~((values >= 0) & (values < 2**53) & (values == np.floor(values))))).size:
        raise InputError(f"{name} has {order[bad[0]]} at position {bad[0]}. An index is a whole number from 0 up.")
    return order.astype(np.int64)


def subset_indices(index: PartIndex, subset: int | Sequence[str]) -> Indices:
    """The sorted positions of the given keys, or of a fixed sample of that many images.

    The sample is the images whose keys hash lowest: the same ones under every corruption and seed, and a larger sample
    contains every smaller one.
    """
    keys = index.keys.tolist()
    if isinstance(subset, int):
        if not 0 < subset <= len(keys):
            raise InputError(
                f"`subset` is {subset}, but the part has {len(keys)} images. Choose from 1 to {len(keys)}."
            )
        chosen = sorted(range(len(keys)), key=lambda i: hashlib.sha256(keys[i].encode()).digest())[:subset]
    else:
        positions = {key: position for position, key in enumerate(keys)}
        if not subset:
            raise InputError(f"`subset` lists no keys. List one a line, such as {keys[0]}.")
        if absent := [key for key in subset if key not in positions]:
            raise InputError(
                f"{len(absent)} of the {len(subset)} keys in `subset` are not among the part's {len(keys)} images: "
                f"{', '.join(map(repr, absent[:3]))}{', ...' if len(absent) > 3 else ''}. A key looks like {keys[0]!r}."
            )
        chosen = list({positions[key] for key in subset})
    return np.array(sorted(chosen), dtype=np.int64)
