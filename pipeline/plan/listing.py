"""A stream's images in their order, with its outliers among them."""

import math

import numpy as np
import pyarrow as pa

from pipeline.data.manifest import NO_LABEL
from pipeline.errors import InputError
from pipeline.plan.order import StreamImages, index_of
from pipeline.plan.plan import Data
from pipeline.plan.scenarios import Indices
from pipeline.plan.stream import Fetch, Stream


class Listing:
    """The columns of a stream's predictions that do not depend on the method.

    `order` points into the stream's parts laid end to end, and past them into its pools of outliers. Rows are made
    when they are asked for, since a stream may show each of its images many times.
    """

    def __init__(self, stream: Stream, data: Data, outlier_data: Data | None, fetch: Fetch) -> None:
        self.stream, self.images = stream, StreamImages.of(stream, data.location, fetch)
        indexes = self.images.indexes
        pools = [index_of(outlier_data.location, part) for part in stream.pools] if outlier_data else []
        unknown = np.full(sum(part.size for part in stream.pools), NO_LABEL)  # The outliers' labels, and their groups.
        self._keys = pa.concat_arrays([pa.array(index.keys, pa.string()) for index in (*indexes, *pools)])
        self._labels = np.concatenate([*(index.labels for index in indexes), unknown])
        groups = [index.groups for index in indexes if index.groups is not None]
        self._groups = np.concatenate([*groups, unknown]) if groups else None
        self._visits = np.array([stage.visit for stage in stream.scenario.stages(len(stream.parts))], np.int32)
        self._stage_ends = self.images.stage_ends()
        # At each position, the known image whose corruption it has.
        self.order = self._known = self.images.order(stream.seed, None if pools else stream.limit)
        if outliers := stream.scenario.outliers:
            pool_of = np.array([stream.pools.index(part) for part in stream.outlier_parts])
            sizes, first = [part.size for part in stream.pools], len(self._labels) - len(unknown)
            latest, drawn = outliers.mixed_into(pool_of[self.images.part_of(self._known)], sizes, stream.seed)
            self._stage_ends = np.searchsorted(latest, self._stage_ends)
            self._known, drawn = self._known[latest[: stream.limit]], drawn[: stream.limit]
            self.order = np.where(drawn < 0, self._known, first + drawn)

    def __len__(self) -> int:
        return len(self.order)

    def labels(self, positions: Indices | slice) -> Indices:
        return self._labels[self.order[positions]]

    def probe_positions(self) -> list[int]:
        """The start of the stream, and the end of the batch in which each of its visits ends."""
        ends, size = [len(self)], self.stream.scenario.batch_size
        if self.stream.scenario.parts_in_turn:
            by_visit = dict(zip(self._visits.tolist(), self._stage_ends.tolist(), strict=True))
            ends[:0] = [end for end in by_visit.values() if end < len(self)]
        return [0, *(min(math.ceil(end / size) * size, len(self)) for end in ends)]

    def take(self, positions: Indices) -> pa.Table:
        order, parts, scenario = self.order[positions], self.stream.parts, self.stream.scenario
        columns = {"position": positions, "key": self._keys.take(order), "label": self._labels[order]}
        if self._groups is not None:
            columns["group"] = self._groups[order]
        part_of = self.images.part_of(self._known[positions])
        if scenario.spans_parts:
            columns["corruption"] = pa.array([part.name for part in parts]).take(part_of)
        if scenario.marks_visits:
            columns["visit"] = self._visits[np.searchsorted(self._stage_ends, positions, side="right")]
            columns["severity"] = pa.array([part.severity for part in parts], pa.int32()).take(part_of)
        if scenario.outliers:
            columns["outlier"] = self._labels[order] == NO_LABEL
        return pa.table(columns)


def with_record(rows: pa.Table, name: str, values: pa.Array | pa.ChunkedArray) -> pa.Table:
    """Add what a method recorded. Some names are taken in some scenarios only, so the method could not know."""
    if name in rows.column_names:
        raise InputError(name_taken(name))
    return rows.append_column(name, values)


def name_taken(name: str) -> str:
    return f"this scenario's predictions already have a column {name!r}. Record under another name."
