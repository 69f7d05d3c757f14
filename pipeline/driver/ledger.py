"""What is done and what is left. It stores each result, and keeps results.parquet and MLflow in step."""

import functools
import operator
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.digests import digest_of
from pipeline.driver.deriving import look_up, repeated_probe
from pipeline.errors import InputError
from pipeline.files import Damaged, replacing, write_atomically
from pipeline.messages import log, say
from pipeline.plan.stream import Stream
from pipeline.scoring.forgetting import Tally
from pipeline.scoring.scores import score
from pipeline.store.checkpoints import Checkpoint
from pipeline.store.folder import RunFolder
from pipeline.store.outcomes import Failure, Result
from pipeline.store.prediction_files import storing
from pipeline.tables.frame import results_frame

FRAME_SECONDS = 10


class Ledger:
    """`chosen` are the streams that this driver is to finish. With `rerun`, their stored results do not count."""

    def __init__(self, folder: RunFolder, chosen: list[Stream], rerun: bool) -> None:
        self.folder, self.plan, self.chosen = folder, folder.plan, chosen
        self.on_stored: Callable[[Stream], None] = lambda _: None
        self.computations = {computation.id: computation for computation in self.plan.computations}
        self.readers = defaultdict(list)  # The chosen streams that look their images up in each computation.
        for stream in chosen:
            for name in stream.computations:
                self.readers[name].append(stream)
        self.redone = [*chosen, *(self.computations[name] for name in self.readers)] if rerun else []
        redone = {stream.id for stream in self.redone}
        kept = [stream for stream in self.plan.streams + self.plan.computations if stream.id not in redone]
        self.done = {stream.id: result for stream in kept if (result := folder.result(stream, thorough=True))}
        self.pending = {stream.id for stream in chosen if not self.is_done(stream)}
        self.total, self.failed = len(self.pending), 0
        self._file = functools.lru_cache(maxsize=32)(folder.file)
        self._frame_due = 0.0
        # A computation's time is counted in one stream's result. These have been counted already.
        self._counted = {name for result in self.done.values() for name in result.accounts_for}

    def is_done(self, stream: Stream) -> bool:
        result, wanted = self.done.get(stream.id), self.plan.execution
        if result is None or (wanted.save_logits and not result.has_logits):
            return False
        return not wanted.save_weights or self.folder.adapted_file(stream).exists()

    def work(self) -> list[Stream]:
        """What workers must compute: the pending streams themselves, or their missing computations."""
        pending = [stream for stream in self.chosen if stream.id in self.pending]
        needed = [job for stream in pending for job in self._computations_of(stream) or [stream]]
        return list({job.id: job for job in needed if not self.is_done(job)}.values())

    def finish(self, stream: Stream, predictions: Iterable[pa.Table], last: Checkpoint) -> None:
        usage = last.usage
        passes = usage.forward_images + usage.backward_images
        costs = {"seconds_per_image": usage.seconds / stream.samples, "passes_per_image": passes / stream.samples}
        self._store(stream, predictions, last.probes, last.state, usage=usage, **costs)

    def fail(self, stream: Stream, error: str, traceback: str) -> None:
        if stream.id in self.pending:
            failure = Failure(stream_id=stream.id, error=error, traceback=traceback, finished=time.time())
            self.folder.save_failure(stream, failure)
            self.pending.remove(stream.id)
            self.failed += 1
            self.on_stored(stream)
            say(f"{stream.title} failed: {error}")

    def derive_ready(self, streams: list[Stream]) -> None:
        """Finish those of the streams whose computations are all done."""
        for stream in streams:
            if (
                stream.id in self.pending
                and stream.computations
                and all(map(self.is_done, self._computations_of(stream)))
            ):
                try:
                    self._derive(stream)
                except (InputError, pa.ArrowException) as error:
                    self.fail(stream, str(error), "")
                except Damaged as damage:
                    self.fail(stream, f"{damage}. Compute it again with --rerun.", "")

    def write_frame(self) -> None:
        started = time.monotonic()
        with replacing(self.folder.path / "results.parquet") as file:
            pq.write_table(results_frame(self.folder, self.done), file, compression="zstd", write_page_checksum=True)
        # The file grows with the grid, so a large one is rewritten less often.
        self._frame_due = started + max(FRAME_SECONDS, 50 * (time.monotonic() - started))

    def _computations_of(self, stream: Stream) -> list[Stream]:
        return [self.computations[name] for name in stream.computations]

    def _derive(self, stream: Stream) -> None:
        if len({self.done[name].usage.weights_digest for name in stream.computations}) > 1:
            raise InputError("its parts were computed with different weights. Compute them again with --rerun.")
        passes = [computation for computation in self._computations_of(stream) if not computation.probe]
        results = [self.done[computation.id] for computation in passes]
        predictions = look_up(stream, passes, self.folder, self._file)
        probes = repeated_probe(stream, self.done[stream.computations[-1]], self.folder, self._file)
        state = self.folder.adapted_file(passes[0]).read_bytes() if self.plan.execution.save_weights else b""
        earlier = self.done[stream.id].accounts_for if stream.id in self.done else ()
        own = [result for result in results if result.stream_id not in self._counted or result.stream_id in earlier]
        self._counted.update(stream.computations)
        usages = [result.usage if result in own else result.usage.uncounted() for result in results]
        weights = [result.samples for result in results]
        self._store(
            stream,
            predictions,
            probes,
            state,
            usage=functools.reduce(operator.add, usages),
            derived=not own,
            accounts_for=[result.stream_id for result in own],
            seconds_per_image=np.average([result.seconds_per_image for result in results], weights=weights),
            passes_per_image=np.average([result.passes_per_image for result in results], weights=weights),
        )

    def _store(
        self, stream: Stream, pieces: Iterable[pa.Table], probes: tuple[Tally, ...], state: bytes, **fields: Any
    ) -> None:
        data, path = self.plan.data, self.folder.predictions_file(stream)
        with storing(path, pieces) as predictions:
            if len(predictions) != stream.samples:
                raise RuntimeError(f"{stream.title} has {len(predictions)} predictions for {stream.samples} images")
            scores = score(predictions, data.classes, data.groups, stream.method.uses_order, stream.scenario)
        # A method with no filter can also fail to learn: no step is made if BatchNorm gets one value per channel.
        moved = stream.computations or fields["usage"].backward_images or fields["usage"].weights_moved
        selected = 0 if stream.method.learns and not moved else scores.selected
        result = Result(
            stream_id=stream.id,
            samples=stream.samples,
            scores=scores.model_copy(update={"probes": probes, "selected": selected}),
            has_logits="logits" in predictions.column_names,
            finished=time.time(),
            predictions_bytes=path.stat().st_size,
            predictions_digest=digest_of(path),
            **fields,
        )
        if state:
            write_atomically(self.folder.adapted_file(stream), state)
        self.folder.save_result(stream, result)
        self.done[stream.id] = result
        if stream.id in self.pending:
            self.pending.remove(stream.id)
            self.on_stored(stream)
            summary = ", ".join(filter(None, [f"accuracy {scores.metrics['accuracy']:.2f}", result.flag]))
            log(f"[{self.total - len(self.pending)}/{self.total}] {stream.title}: {summary}")
        if time.monotonic() > self._frame_due:
            self.write_frame()
