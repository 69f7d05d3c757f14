"""Turning finished predictions into stored results, and keeping results.parquet and MLflow in step."""

import functools
import operator
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.digests import sha256
from pipeline.errors import InputError
from pipeline.plan.images import StreamImages
from pipeline.plan.stream import Stream
from pipeline.scoring.scores import score
from pipeline.store.checkpoints import join
from pipeline.store.files import write_atomically
from pipeline.store.folder import RunFolder
from pipeline.store.outcomes import Failure, Result, Usage
from pipeline.tables.frame import results_frame

FRAME_SECONDS = 10


class Results:
    """The finished streams and computations of a folder's plan. `on_stored` hears of each stream's new outcome."""

    def __init__(self, folder: RunFolder, on_stored: Callable[[Stream], None] = lambda _: None) -> None:
        self.folder, self.plan, self.on_stored = folder, folder.plan, on_stored
        self.computations = {computation.id: computation for computation in self.plan.computations}
        everything = self.plan.streams + self.plan.computations
        self.done = {stream.id: result for stream in everything if (result := folder.result(stream, thorough=True))}
        self._file = functools.lru_cache(maxsize=32)(folder.file)
        self._frame_due = 0.0
        # The computations whose time some stream's result already accounts for.
        self._counted = {name for result in self.done.values() for name in result.accounts_for}

    def forget(self, streams: list[Stream]) -> list[Stream]:
        """Count these streams and their computations as not done, and return both. No file is touched."""
        sources = {name: self.computations[name] for stream in streams for name in stream.computations}
        for stream in (forgotten := [*streams, *sources.values()]):
            if result := self.done.pop(stream.id, None):
                self._counted.difference_update(result.accounts_for)
        return forgotten

    def is_done(self, stream: Stream) -> bool:
        result = self.done.get(stream.id)
        return result is not None and (result.has_logits or not self.plan.execution.save_logits)

    def work_for(self, streams: list[Stream]) -> list[Stream]:
        """What workers must compute for these streams: the streams themselves, or their missing computations."""
        needed = {}
        for stream in streams:
            for job in [self.computations[name] for name in stream.computations] or [stream]:
                if not self.is_done(stream) and not self.is_done(job):
                    needed[job.id] = job
        return list(needed.values())

    def finish(self, stream: Stream, predictions: pa.Table, usage: Usage) -> Result:
        passes = usage.forward_images + usage.backward_images
        costs = {"seconds_per_image": usage.seconds / stream.samples, "passes_per_image": passes / stream.samples}
        return self._store(stream, predictions, usage=usage, **costs)

    def derive(self, stream: Stream) -> Result:
        """Finish a stream by looking its images up in its computations."""
        sources = [self.computations[name] for name in stream.computations]
        images = StreamImages.of(stream, self.plan.data.location, self._file)
        order = images.order(stream.seed, stream.limit)
        computed = np.concatenate(
            [
                images.starts[position] + StreamImages.of(source, images.location, self._file).order(0, None)
                for position, part in enumerate(stream.parts)
                for source in sources
                if source.parts == (part,)
            ]
        )
        tables = [
            self.folder.predictions(source) for part in stream.parts for source in sources if part in source.parts
        ]
        by_image = np.argsort(computed, kind="stable")  # A part that comes twice may have two computations.
        looked_up = join(tables).take(by_image[np.searchsorted(computed, order, sorter=by_image)])
        predictions = images.describe(order)
        if not looked_up["key"].equals(predictions["key"]):
            raise RuntimeError(f"{stream.title} does not find its own images in its computations")
        for name in looked_up.column_names:
            if name not in predictions.column_names:
                predictions = predictions.append_column(name, looked_up[name])

        results = [self.done[source.id] for source in sources]
        if len({result.usage.weights_digest for result in results}) > 1:
            raise InputError("its parts were computed with different weights. Compute them again with --rerun.")
        earlier = self.done[stream.id].accounts_for if stream.id in self.done else ()
        own = [result for result in results if result.stream_id not in self._counted or result.stream_id in earlier]
        self._counted.update(stream.computations)
        totals = ("seconds", "forward_images", "backward_images")
        counted = {name: sum(getattr(result.usage, name) for result in own) for name in totals}
        usage = functools.reduce(operator.add, (result.usage for result in results))
        weights = [result.samples for result in results]
        return self._store(
            stream,
            predictions,
            usage=usage.model_copy(update=counted | {"seconds": float(counted["seconds"])}),
            derived=not own,
            accounts_for=[result.stream_id for result in own],
            seconds_per_image=np.average([result.seconds_per_image for result in results], weights=weights),
            passes_per_image=np.average([result.passes_per_image for result in results], weights=weights),
        )

    def fail(self, stream: Stream, error: str, traceback: str) -> None:
        failure = Failure(stream_id=stream.id, error=error, traceback=traceback, finished=time.time())
        self.folder.save_failure(stream, failure)
        self._announce(stream)

    def write_frame(self) -> None:
        started = time.monotonic()
        write_atomically(self.folder.path / "results.parquet", _parquet(results_frame(self.folder, self.done)))
        # The file grows with the grid, so a large one is rewritten less often.
        self._frame_due = started + max(FRAME_SECONDS, 50 * (time.monotonic() - started))

    def _store(self, stream: Stream, predictions: pa.Table, **fields: Any) -> Result:
        if len(predictions) != stream.samples:
            raise RuntimeError(f"{stream.title} has {len(predictions)} predictions for {stream.samples} images")
        data, stored = self.plan.data, _parquet(predictions)
        scores = score(predictions, data.classes, data.groups, adapts=stream.method.uses_order)
        # Tent and its like have no filter, and yet learn nothing where BatchNorm meets one value in every step.
        usage = fields["usage"]
        if stream.method.learns and not (stream.computations or usage.backward_images or usage.weights_moved):
            scores = scores.model_copy(update={"selected": 0})
        self.done[stream.id] = result = Result(
            stream_id=stream.id,
            samples=stream.samples,
            scores=scores,
            has_logits="logits" in predictions.column_names,
            finished=time.time(),
            predictions_bytes=len(stored),
            predictions_digest=sha256(stored),
            **fields,
        )
        try:
            self.folder.save_result(stream, result, stored)
        except BaseException:
            del self.done[stream.id]
            raise
        self._announce(stream)
        if time.monotonic() > self._frame_due:
            self.write_frame()
        return result

    def _announce(self, stream: Stream) -> None:
        if stream.id not in self.computations:
            self.on_stored(stream)


def _parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    # In one piece, so that the file's bytes do not depend on where checkpoints fell.
    pq.write_table(table.combine_chunks(), sink, compression="zstd", write_page_checksum=True)
    return bytes(sink.getvalue())
