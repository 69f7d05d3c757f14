"""The order in which a stream sees its images. It depends on the scenario, the labels and the seed alone."""

import io
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.random import RandomState  # Unlike a Generator's, its output is frozen across NumPy versions.
from pydantic import BaseModel, ConfigDict, Field

from pipeline.data.corruptions import SEVERITIES
from pipeline.errors import InputError
from pipeline.plan.outliers import Indices as Indices
from pipeline.plan.outliers import Outliers

Labels = Sequence[Indices]  # An array for each of a stream's parts.
Files = Callable[[str], bytes]

SCENARIOS: dict[str, type["Scenario"]] = {}

MIN_CLASS_IMAGES = 20  # For runs of one class. With 5 a Dirichlet order is all but uniform, and with 50 it is not.


class Stage(NamedTuple):
    """One pass over the stream's part with this index. It belongs to the stream's `visit`th visit, from 1."""

    part: int
    visit: int


class Scenario(BaseModel):
    """A subclass is a scenario, and its fields are keys in a grid. Unless it overrides `draw`, it is a shuffle.

    Settings are part of a stream's id unless they are None. Give a setting that you add later that default.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    name: str
    label: str
    batch_size: Annotated[int, Field(gt=0)] = 64
    outliers: Outliers | None = None
    # A batch arrives every 1 / `stream_speed` forward passes. Those that come while the method is busy are missed.
    stream_speed: Annotated[float, Field(gt=0, le=1)] | None = None
    backward_cost: Annotated[float, Field(ge=0)] = 1.5  # In forward passes.

    spans_parts: ClassVar[bool] = False  # One stream reads all the chosen parts.
    parts_in_turn: ClassVar[bool] = False  # It reads them one after another.
    marks_visits: ClassVar[bool] = False  # Each prediction keeps its visit and severity.
    spans_severities: ClassVar[bool] = False  # Its parts are each corruption's five severities, whatever the grid's.
    repeats_parts: ClassVar[bool] = False  # It comes back to a corruption by itself, so the grid lists each once.
    file_settings: ClassVar[tuple[str, ...]] = ()  # A path in the grid, and the run folder's copy in the plan.

    @classmethod
    def __pydantic_init_subclass__(cls, **_: Any) -> None:
        SCENARIOS[cls.model_fields["name"].default] = cls

    def draw(self, labels: Labels, random: RandomState, files: Files) -> Indices:
        """The stream, as indices into its parts laid end to end."""
        return random.permutation(sum(map(len, labels)))

    def length(self, labels: Labels, files: Files) -> int:
        """How many indices `draw` gives, whatever the seed."""
        return sum(map(len, labels))

    def stages(self, parts: int) -> list[Stage]:
        """The passes over a stream's parts. They follow one another only with `parts_in_turn`."""
        return [Stage(part, part + 1) for part in range(parts)]

    def weakness(self, labels: Labels) -> str | None:
        """Why these images do not give what the scenario's name promises."""
        return None

    @property
    def settings(self) -> dict[str, Any]:
        """Those that decide the predictions, flat. The outliers' images are the stream's, as its parts are."""
        outliers = self.outliers
        return self.model_dump(exclude={"name", "label", "outliers"}) | {
            "backward_cost": self.backward_cost if self.stream_speed else None,
            "outliers.share": outliers and outliers.share,
            "outliers.mix": outliers and outliers.mix,
        }

    @property
    def files(self) -> list[str]:
        return [getattr(self, key) for key in self.file_settings]

    @property
    def departures(self) -> tuple[str, ...]:
        """The settings that are not the paper's."""
        defaults = {key: field.default for key, field in type(self).model_fields.items()}
        return tuple(
            f"{key}={value:g}" if isinstance(value, float) else f"{key}={value}"
            for key, value in self.settings.items()
            if key not in self.file_settings and value not in (None, defaults.get(key))
        )


class Mild(Scenario):
    name: str = "mild"


class Biased(Scenario):
    name: str = "biased"


class BatchSize1(Scenario):
    name: str = "batch_size_1"
    batch_size: Literal[1] = 1


class LabelShift(Scenario):
    """The classes take turns. In its turn, a class is `imbalance_ratio` times as likely as any other."""

    name: str = "label_shift"
    imbalance_ratio: Annotated[float, Field(ge=1)] = 500_000.0  # The paper's "infinite".

    def draw(self, labels: Labels, random: RandomState, files: Files) -> Indices:
        joined = np.concatenate(labels)
        by_class = np.argsort(joined, kind="stable")
        _, starts, counts = np.unique(joined[by_class], return_index=True, return_counts=True)
        classes = len(counts)
        turn = np.repeat(random.permutation(classes), 2 * len(joined) // classes)
        stays = random.uniform(size=len(turn)) < 1 / (1 + (classes - 1) / self.imbalance_ratio)  # r / (r + K − 1)
        other = (turn + 1 + random.randint(max(classes - 1, 1), size=len(turn), dtype=np.int64)) % classes
        drawn = np.where(stays, turn, other)
        order: Indices = by_class[starts[drawn] + random.randint(counts[drawn], dtype=np.int64)]
        return order

    def length(self, labels: Labels, files: Files) -> int:
        classes = len(np.unique(joined := np.concatenate(labels)))
        return 2 * len(joined) // classes * classes


class Mixed(Scenario):
    name: str = "mixed"
    spans_parts = True


class Continual(Scenario):
    name: str = "continual"
    spans_parts = parts_in_turn = True

    def draw(self, labels: Labels, random: RandomState, files: Files) -> Indices:
        starts = np.cumsum([0, *map(len, labels)])
        order, filled = np.empty(self.length(labels, files), np.int64), 0
        parts = [stage.part for stage in self.stages(len(labels))]
        for part, rows in zip(parts, self.passes(labels, parts, random), strict=True):
            order[filled : filled + len(rows)] = starts[part] + rows
            filled += len(rows)
        return order

    def passes(self, labels: Labels, parts: list[int], random: RandomState) -> Iterator[Indices]:
        """For each of `parts`, a permutation of its images."""
        return (random.permutation(len(labels[part])) for part in parts)

    def length(self, labels: Labels, files: Files) -> int:
        return sum(len(labels[stage.part]) for stage in self.stages(len(labels)))


class Gradual(Continual):
    """Each corruption rises to severity 5 and falls back (Wang et al., CVPR 2022)."""

    name: str = "gradual"
    first_severity: Literal[1, 5] = 1  # With 5, the first corruption only falls.
    marks_visits = spans_severities = repeats_parts = True

    def stages(self, parts: int) -> list[Stage]:
        ramp = [*range(len(SEVERITIES) - 1), *reversed(range(len(SEVERITIES)))]
        route = [first + step for first in range(0, parts, len(SEVERITIES)) for step in ramp]
        return [Stage(part, visit) for visit, part in enumerate(route[self.first_severity - 1 :], 1)]


class Dirichlet(Continual):
    """Within each part, the images of a class come in runs (Yuan, Xie and Li, CVPR 2023)."""

    name: str = "dirichlet"
    concentration: Annotated[float, Field(gt=0)] = 0.1
    slots: Annotated[int, Field(gt=0, le=10_000)] | None = None
    marks_visits = True

    def passes(self, labels: Labels, parts: list[int], random: RandomState) -> Iterator[Indices]:
        classes = np.unique(np.concatenate(labels))
        slots = self.slots or min(len(classes), 100)
        for part in parts:
            own = np.searchsorted(classes, labels[part])
            by_class, counts = np.argsort(own, kind="stable"), np.bincount(own, minlength=len(classes))[:, None]
            shares = random.dirichlet([self.concentration] * slots, len(classes))  # [classes, slots]
            shares[~np.isfinite(shares).all(axis=1)] = 0  # The authors' code then puts the class in the last slot too.
            cuts = np.floor(counts * shares.cumsum(axis=1)[:, :-1]).astype(np.int64)
            sizes = np.diff(cuts, prepend=0, append=counts)
            slot = np.repeat(np.tile(np.arange(slots), len(classes)), sizes.ravel())  # Of each image in `by_class`.
            turns = np.empty((slots, len(classes)), np.int64)  # When each class comes within each slot.
            for turn in turns:
                turn[random.permutation(len(classes))] = np.arange(len(classes))
            yield by_class[np.argsort(slot * len(classes) + turns[slot, own[by_class]], kind="stable")]

    def weakness(self, labels: Labels) -> str | None:
        each = min(len(part) / len(np.unique(part)) for part in labels)
        if each >= MIN_CLASS_IMAGES:
            return None
        return (
            f"a part has only {each:.3g} images a class, which is too few for runs of one class. The order will be "
            f"close to a plain shuffle, and it takes about {MIN_CLASS_IMAGES} to differ much"
        )


class Recurring(Dirichlet):
    """`dirichlet` again and again (Hoang, Vo and Do, NeurIPS 2024). A visit is one round through all the parts."""

    name: str = "recurring"
    visits: Annotated[int, Field(gt=0, le=1000)] = 20
    repeats_parts = True

    def stages(self, parts: int) -> list[Stage]:
        return [Stage(part, visit) for visit in range(1, self.visits + 1) for part in range(parts)]


class Replay(Scenario):
    """The indices in a .npy file."""

    name: str = "replay"
    order: str
    file_settings = ("order",)

    def draw(self, labels: Labels, random: RandomState, files: Files) -> Indices:
        order, images = read_order(files(self.order), "`order`"), sum(map(len, labels))
        if (outside := np.flatnonzero(order >= images)).size:
            raise InputError(
                f"`order` has the index {order[outside[0]]} at position {outside[0]}, but the stream's data has "
                f"{images} images, numbered from 0. Was it drawn for another dataset, or without `subset`?"
            )
        return order

    def length(self, labels: Labels, files: Files) -> int:
        return len(self.draw(labels, RandomState(0), files))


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
