"""What is done and what is left. It stores each result, and keeps results.parquet and MLflow in step."""

import functools
import operator
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.digests import digest_of, sha256
from pipeline.driver.shared_work import look_up, repeated_probe
from pipeline.errors import InputError
from pipeline.files import Damaged, replacing, write_atomically
from pipeline.messages import log, say
from pipeline.plan.listing import Listing
from pipeline.plan.stream import Stream
from pipeline.scoring.forgetting import Tally
from pipeline.scoring.scores import score
from pipeline.store.checkpoints import Checkpoint, Checkpoints
from pipeline.store.folder import RunFolder
from pipeline.store.outcomes import Failure, Result
from pipeline.store.prediction_files import storing
from pipeline.store.reruns import Rerun, latest_times, reruns_in
from pipeline.store.results import ADAPTED, PREDICTIONS, Extras, extras_in
from pipeline.store.shard_folders import now_after
from pipeline.tables.results_file import results_frame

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
        every = self.plan.streams + self.plan.computations
        self.done = {stream.id: result for stream in every if (result := folder.result(stream, thorough=True))}
        self.rerun = self._new_rerun() if rerun else None  # It holds for others once it is saved.
        self._rerun_times = folder.rerun_times | latest_times([self.rerun] if self.rerun else [])
        self._asked = Extras(self.plan.execution.save_logits, self.plan.execution.save_weights)
        self._extras: dict[str, Extras] = {}
        self.pending = {stream.id for stream in chosen if not self.is_done(stream)}
        self._keep_extras()
        self.total, self.failed = len(self.pending), 0
        self._file = functools.lru_cache(maxsize=32)(folder.file)
        self._frame_due = 0.0

    def is_done(self, stream: Stream) -> bool:
        result, wanted = self.done.get(stream.id), self.extras(stream)
        if result is None or result.finished < self._rerun_times.get(stream.id, 0):
            return False
        if wanted.save_logits and not result.has_logits:
            return False
        return not wanted.save_weights or self.folder.adapted_file(stream).exists()

    def extras(self, stream: Stream) -> Extras:
        """What the stream's result must hold."""
        return self._extras.get(stream.id, self._asked)

    def checkpoints(self, stream: Stream, directory: Path | None = None) -> Checkpoints:
        return Checkpoints(directory or self.folder.own_directory(stream), self._rerun_times.get(stream.id, 0.0))

    def furthest_checkpoint(
        self, stream: Stream, notify: Callable[[str], None]
    ) -> tuple[Checkpoints, Checkpoint] | None:
        """The one that the stream can go on from, in whichever home it lies."""
        usable, obstacles, weights = [], [], self.folder.weights(stream.model)
        for directory in self.folder.directories(stream) if weights.exists() else ():
            try:
                if last := (checkpoints := self.checkpoints(stream, directory)).load():
                    if last.usage.weights_digest != weights.digest:
                        obstacles.append("Its checkpoint has other weights")
                    elif self.extras(stream).save_logits and not last.has_logits:
                        obstacles.append("Its checkpoint was made without `save_logits`")
                    else:
                        usable.append((checkpoints, last))
            except Damaged as damage:
                obstacles.append(str(damage))
        if obstacles and not usable:
            notify(f"{obstacles[0]}, so {stream.title} starts from the beginning.")
        return max(usable, key=lambda pair: pair[1].position, default=None)

    def images_left(self, stream: Stream) -> int:
        found = self.furthest_checkpoint(stream, lambda _: None)
        return stream.samples - (found[1].position if found else 0)

    def work(self) -> list[Stream]:
        """What workers must compute: the pending streams themselves, or their missing computations."""
        pending = [stream for stream in self.chosen if stream.id in self.pending]
        needed = [job for stream in pending for job in self._computations_of(stream) or [stream]]
        return list({job.id: job for job in needed if not self.is_done(job)}.values())

    def finish(self, stream: Stream, predictions: Iterable[pa.Table], last: Checkpoint) -> None:
        usage = last.usage
        passes = usage.forward_images + usage.backward_images
        costs = {"seconds_per_image": usage.seconds / stream.samples, "passes_per_image": passes / stream.samples}
        if stream.model.class_names:
            costs["text_passes_per_image"] = (usage.forward_texts + usage.backward_texts) / stream.samples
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

    @functools.cached_property
    def _counted(self) -> set[str]:
        """A computation's time is counted in one stream's result. These have been counted already, in any shard."""
        results = list(self.done.values())
        if (whole := self.folder.whole).path != self.folder.path:
            with suppress(InputError):  # Its plan is damaged.
                others = [stream for stream in whole.plan.streams if self.readers.keys() & stream.computations]
                results += filter(None, map(whole.result, others))
        return {name for result in results for name in result.accounts_for}

    def _new_rerun(self) -> Rerun | None:
        ids, job = [*(stream.id for stream in self.chosen), *self.readers], os.environ.get("SLURM_JOB_ID")
        requeued = job and os.environ.get("SLURM_RESTART_COUNT", "0") != "0"
        # One job may rerun several selections, one after another.
        if requeued and any((old.job, old.streams) == (job, ids) for old in reruns_in([self.folder.path])):
            say("This job was requeued, so its --rerun goes on where it was.")
            return None
        earlier = [*self.folder.rerun_times.values(), *(result.finished for result in self.done.values())]
        return Rerun(time=now_after(*earlier), streams=ids, job=job)

    def _keep_extras(self) -> None:
        """A stream that is computed again stores all that it had, and its computations what it needs for that."""

        def with_stored(stream: Stream) -> Extras:
            return self.extras(stream).together_with(*map(extras_in, self.folder.directories(stream)))

        for stream in (stream for stream in self.chosen if stream.id in self.pending):
            self._extras[stream.id] = with_stored(stream)
            for computation in self._computations_of(stream):
                self._extras[computation.id] = self.extras(computation).together_with(self.extras(stream))
        for name in self._extras.keys() & self.computations.keys():
            if not self.is_done(self.computations[name]):
                self._extras[name] = with_stored(self.computations[name])

    def _computations_of(self, stream: Stream) -> list[Stream]:
        return [self.computations[name] for name in stream.computations]

    def _derive(self, stream: Stream) -> None:
        if len({self.done[name].usage.weights_digest for name in stream.computations}) > 1:
            raise InputError("its parts were computed with different weights. Compute them again with --rerun.")
        passes = [computation for computation in self._computations_of(stream) if not computation.probe]
        results = [self.done[computation.id] for computation in passes]
        listing = Listing(stream, self.plan.data, None, self._file)
        predictions = look_up(listing, passes, self.folder, self._file)
        if not self.extras(stream).save_logits:  # Only some of the computations may have them.
            predictions = (piece.drop_columns({"logits"} & {*piece.column_names}) for piece in predictions)
        probes = repeated_probe(listing, self.done[stream.computations[-1]])
        state = self.folder.adapted_file(passes[0]).read_bytes() if self.extras(stream).save_weights else b""
        earlier = self.done[stream.id].accounts_for if stream.id in self.done else ()
        own = [result for result in results if result.stream_id not in self._counted or result.stream_id in earlier]
        self._counted.update(stream.computations)
        usages = [result.usage if result in own else result.usage.uncounted() for result in results]
        weights = [result.samples for result in results]
        costs = ["seconds_per_image", "passes_per_image"] + ["text_passes_per_image"] * bool(stream.model.class_names)
        self._store(
            stream,
            predictions,
            probes,
            state,
            usage=functools.reduce(operator.add, usages),
            derived=not own,
            accounts_for=[result.stream_id for result in own],
            **{name: np.average([getattr(result, name) for result in results], weights=weights) for name in costs},
        )

    def _store(
        self, stream: Stream, pieces: Iterable[pa.Table], probes: tuple[Tally, ...], state: bytes, **fields: Any
    ) -> None:
        data, path = self.plan.data, self.folder.incoming(stream) / PREDICTIONS
        with storing(path, pieces) as predictions:
            if len(predictions) != stream.samples:
                raise RuntimeError(f"{stream.title} has {len(predictions)} predictions for {stream.samples} images")
            scores = score(predictions, data.classes, data.groups, stream.method.uses_order, stream.scenario)
        # A method with no filter can also fail to learn: no step is made if BatchNorm gets one value per channel.
        moved = stream.computations or fields["usage"].went_backward or fields["usage"].weights_moved
        selected = 0 if stream.method.learns and not moved else scores.selected
        replaced = self.done[stream.id].finished if stream.id in self.done else 0
        result = Result(
            stream_id=stream.id,
            samples=stream.samples,
            scores=scores.model_copy(update={"probes": probes, "selected": selected}),
            has_logits="logits" in predictions.column_names,
            finished=now_after(replaced, self._rerun_times.get(stream.id, 0)),
            predictions_bytes=path.stat().st_size,
            predictions_digest=digest_of(path),
            adapted_digest=sha256(state) if state else None,
            **fields,
        )
        if state:
            write_atomically(path.with_name(ADAPTED), state)
        self.folder.save_result(stream, result)
        self.done[stream.id] = result
        if stream.id in self.pending:
            self.pending.remove(stream.id)
            self.on_stored(stream)
            summary = f"accuracy {scores.metrics['accuracy']:.2f}" + (f", {result.flag}" if result.flag else "")
            log(f"[{self.total - len(self.pending)}/{self.total}] {stream.title}: {summary}")
        if time.monotonic() > self._frame_due:
            self.write_frame()
