"""Turning a method's outputs into rows of predictions, without making a step wait for the device."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from pipeline.plan.listing import Listing, with_record
from pipeline.plan.scenarios import Scenario
from pipeline.scoring.predictions import per_image
from pipeline.store.checkpoints import join


class Recorder:
    """Copies outputs into buffers on their device, and reads those back only when they are full or asked for.

    Keeping each step's own small tensors would pin them between the large ones, and the heap would grow and grow.
    """

    def __init__(self, images: Listing, position: int, classes: int, scenario: Scenario, save_logits: bool) -> None:
        self.images, self.classes, self.scenario, self.save_logits = images, classes, scenario, save_logits
        self._start, self._filled = position, 0
        self._logits: Tensor | None = None
        self._records: dict[str, _Record] = {}
        self._missed = bytearray()  # A flag for each filled row.
        self._rows: list[pa.Table] = []
        self.held_bytes = 0  # Of the rows that were read back and not yet taken.

    def add(self, logits: Tensor, records: Mapping[str, Tensor], rows: int, missed: bool = False) -> None:
        if logits.shape != (rows, self.classes):
            raise ValueError(f"the method returned logits of shape {list(logits.shape)}, not {[rows, self.classes]}")
        if self._logits is None:
            capacity = max(self.scenario.batch_size, (2**24 if logits.is_cuda else 2**18) // self.classes)
            self._logits = logits.new_empty(min(capacity, len(self.images)), self.classes, dtype=torch.float32)
        if self._filled + rows > len(self._logits):
            self._read_back()
        place = slice(self._filled, self._filled + rows)
        self._logits[place] = logits
        for name, values in records.items():
            if name not in self._records:
                self._records[name] = _Record(len(self._logits), values)
            self._records[name].put(place, values)
        self._missed += bytes([missed]) * rows
        self._filled += rows

    def take(self) -> pa.Table | None:
        """The rows since the last call, if there are any."""
        if self._filled:
            self._read_back()
        rows, self._rows, self.held_bytes = self._rows, [], 0
        return join(rows) if rows else None

    def _read_back(self) -> None:
        assert self._logits is not None
        logits = self._logits[: self._filled].to("cpu", copy=True).numpy()
        table = self.images.take(np.arange(self._start, self._start + self._filled))
        for name, values in per_image(logits, table["label"].to_numpy(), energy=bool(self.scenario.outliers)).items():
            table = table.append_column(name, pa.array(values))
        if self.scenario.stream_speed:
            table = table.append_column("missed", pa.array(np.array(self._missed, bool)))
        if self.save_logits:
            table = table.append_column("logits", pa.FixedSizeListArray.from_arrays(logits.ravel(), self.classes))
        for name, record in self._records.items():
            table = with_record(table, name, record.read(self._filled))
        self._rows.append(table)
        self.held_bytes += table.nbytes
        self._start, self._filled, self._records = self._start + self._filled, 0, {}
        self._missed.clear()


class _Record:
    def __init__(self, capacity: int, like: Tensor) -> None:
        self.values = like.new_zeros(capacity)
        self.absent = np.ones(capacity, dtype=bool)

    def put(self, place: slice, values: Tensor) -> None:
        if values.dtype != self.values.dtype:
            self.values = self.values.to(torch.promote_types(self.values.dtype, values.dtype))
        self.values[place] = values
        self.absent[place] = False

    def read(self, rows: int) -> pa.Array:
        values = self.values[:rows].to("cpu", copy=True)
        values = values.float() if values.dtype in (torch.bfloat16, torch.float16) else values
        return pa.array(values.numpy(), mask=self.absent[:rows])
