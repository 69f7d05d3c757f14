"""The stream loop: shards, batches, method, predictions."""

import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator, MutableMapping
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

import deyo
from cluster import Link
from deyo.network import run_as
from pipeline.data.loader import Batch, Images, open_images
from pipeline.data.preprocessing import Preprocessing
from pipeline.environment import environment
from pipeline.models.method import adapt, method_class
from pipeline.models.speed import Normaliser
from pipeline.models.state_dicts import from_bytes, to_bytes
from pipeline.plan.listing import Listing
from pipeline.plan.order import clean_labels, draw_clean, draw_studied, open_dataset
from pipeline.plan.scenarios import Indices
from pipeline.plan.stream import Clean
from pipeline.plugins.loading import loaded
from pipeline.store.checkpoints import Checkpoint
from pipeline.store.outcomes import PASSES, Usage
from pipeline.worker.clock import Clock
from pipeline.worker.device import device_name, peak_memory_mb, wait_for
from pipeline.worker.probing import Prober
from pipeline.worker.recorder import Recorder
from pipeline.worker.tasks import StreamTask

SAVING_SHARE = 0.04  # Of a stream's time, at most. A large state is therefore saved less often.
MAX_HELD_BYTES = 2**26  # Of predictions. They are then sent, so that a fast stream's do not pile up in memory.
Preparations = MutableMapping[Any, dict[str, Tensor]]
Study = Callable[[deyo.Method, deyo.Batches], None]


class StreamRun:
    """Runs a stream from its start or a checkpoint. `study` shows the method its clean images."""

    def __init__(self, task: StreamTask, link: Link, device: torch.device, study: Study = deyo.Method.prepare) -> None:
        self.task, self.stream, self.link, self.device, self.study = task, task.stream, link, device, study
        self.dataset = open_dataset(task.data.location, task.stream.parts)
        self.start = task.checkpoint.position if task.checkpoint else 0
        scenario, to_miss = task.stream.scenario, task.checkpoint.to_miss if task.checkpoint else 0
        self.clock = Clock(scenario.stream_speed, scenario.backward_cost, to_miss)
        self.probing_seconds = 0.0  # Not part of the method's cost.

    @contextmanager
    def opened(
        self, network: nn.Module, preparations: Preparations
    ) -> Iterator[tuple[deyo.Method, Listing, Iterator[Batch]]]:
        """Give the method, a row for each of the stream's images, and the batches that are still to come."""
        task, stream, link = self.task, self.stream, self.link
        run_as(network, stream.model.kept_logits(self.dataset), stream.precision, task.execution.compile)
        with ExitStack() as stack:
            if stream.model.plugin:
                stack.enter_context(loaded(stream.model.plugin, link.fetch))
            kind = stack.enter_context(method_class(stream.method, link.fetch))
            method = adapt(kind, network, stream.model, stream.method, stream.scenario, stream.seed, link.fetch)
            with link.patient():
                images = stack.enter_context(open_images(self.dataset, stream.parts))
                if task.outlier_data:
                    source = open_dataset(task.outlier_data.location, stream.pools)
                    images.extend(stack.enter_context(open_images(source, stream.pools)), stream.outlier_preprocessing)
            if task.checkpoint:
                method.load_state_dict(from_bytes(task.checkpoint.state))
            elif stream.method.clean:
                self._prepare(method, stream.method.clean, preparations)
            with link.patient():
                listing = Listing(stream, task.data, task.outlier_data, link.fetch)
            batches = self._batches(method, images, listing.order[self.start :], stream.model.preprocessing)
            yield method, listing, stack.enter_context(closing(batches))

    def run(self, network: nn.Module, preparations: Preparations) -> Checkpoint | None:
        with self.opened(network, preparations) as opened:
            return self.feed(*opened)

    def feed(self, method: deyo.Method, images: Listing, batches: Iterator[Batch]) -> Checkpoint | None:
        """Go on until the stream ends, and return its last checkpoint. If the driver asks to stop, send one instead."""
        link, execution = self.link, self.task.execution
        with self._prober(method, images) as prober:
            scenario, save_logits = self.stream.scenario, execution.save_logits
            recorder = Recorder(images, self.start, self.task.data.classes, scenario, save_logits)
            before = self._passes(method)  # The checkpoint that it goes on from has counted these.

            def checkpoint(position: int, with_state: bool = True) -> Checkpoint:
                rows, state = recorder.take(), to_bytes(method.state_dict()) if with_state else b""
                usage = self._usage(method, before, started + self.probing_seconds)
                return Checkpoint(position, usage, save_logits, state, rows, tuple(prober.tallies), self.clock.to_miss)

            started = time.perf_counter()
            due = started + execution.checkpoint_seconds
            with closing(self._steps(method, batches, recorder, prober)) as steps:
                for position in steps:
                    link.progress(position)
                    unfinished = position < len(images) or prober.is_due(position)
                    full = recorder.held_bytes >= MAX_HELD_BYTES
                    if unfinished and ((now := time.perf_counter()) >= due or full or link.stopping):
                        link.send(checkpoint(position))
                        if link.stopping:
                            return None
                        saving = time.perf_counter() - now
                        due = now + max(execution.checkpoint_seconds, saving / SAVING_SHARE)
            return checkpoint(len(images), with_state=execution.save_weights)

    def _steps(
        self, method: deyo.Method, batches: Iterator[Batch], recorder: Recorder, prober: Prober
    ) -> Generator[int, None, None]:
        """Feed the method. After each batch of the stream or of a probe, give the position in the stream."""
        position = self.start
        while True:
            if prober.is_due(position):
                wait_for(self.device)  # What is still queued there counts as the stream's time.
                since = time.perf_counter()
                for _ in prober.steps(method, position):
                    self.probing_seconds += time.perf_counter() - since
                    yield position
                    since = time.perf_counter()
            if (batch := next(batches, None)) is None:
                return
            missed = self.clock.to_miss > 0
            recorder.add(self.clock.serve(method, *batch), method.records, len(batch.images), missed)
            yield (position := position + len(batch.images))

    @contextmanager
    def _prober(self, method: deyo.Method, listing: Listing) -> Iterator[Prober]:
        if not (probe := self.stream.probe):
            yield Prober()
            return
        assert self.task.probe_data
        source = open_dataset(self.task.probe_data.location, probe.parts)
        labels = clean_labels(self.dataset, source, probe.parts)
        order = draw_clean(labels, probe, seed=0)  # The same images for every seed, so that figures compare.
        with open_images(source, probe.parts, lambda: self.link.progress(self.start)) as images:
            yield Prober(
                listing.probe_positions(),
                labels[order],
                lambda done: self._batches(method, images, order[done:], probe.preprocessing),
                list(self.task.checkpoint.probes) if self.task.checkpoint else [],
            )

    def _batches(
        self, method: deyo.Method, images: Images, order: Indices, preprocessing: Preprocessing
    ) -> Generator[Batch, None, None]:
        with (
            closing(self._normalised(images, order, preprocessing)) as batches,
            closing(images.originals(order, self.stream.scenario.batch_size)) as originals,
        ):
            for batch in batches:
                yield Batch(batch, next(originals) if method.uses_originals else None)

    def _normalised(
        self, images: Images, order: Indices, preprocessing: Preprocessing
    ) -> Generator[Tensor, None, None]:
        on_gpu, size = self.device.type == "cuda", self.stream.scenario.batch_size
        with closing(images.batches(order, size, preprocessing, self.link.threads if on_gpu else 1, on_gpu)) as batches:
            yield from map(Normaliser(self.stream.model.preprocessing, self.device), batches)

    def _prepare(self, method: deyo.Method, clean: Clean, preparations: Preparations) -> None:
        """Show the method its clean images. If this worker has done the same before, reuse the outcome."""
        stream, batch_size = self.stream, self.stream.scenario.batch_size
        shared = {key: value for key, value in stream.setup.items() if not key.startswith(("method.", "scenario."))}
        code = stream.method.plugin and stream.method.plugin.code
        inputs = (repr(shared), code, self.task.weights_digest, stream.seed, batch_size, torch.get_num_threads())
        key = (own_key := method.preparation_key()), inputs, clean.draw
        if own_key is not None and key in preparations:
            method.load_state_dict(preparations[key])
            return
        clean_dataset = open_dataset((self.task.clean_data or self.task.data).location, clean.parts)
        labels = clean_labels(self.dataset, clean_dataset, clean.parts)
        order = draw_studied(labels, clean, stream.seed, self.link.fetch)
        targets = torch.from_numpy(labels[order]).to(self.device).split(batch_size)

        def with_labels(batches: Iterator[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
            for pair in zip(batches, targets, strict=True):
                self.link.progress(0)  # A sign of life.
                yield pair

        with (
            open_images(clean_dataset, clean.parts, lambda: self.link.progress(0)) as images,
            closing(self._normalised(images, order, clean.preprocessing)) as batches,
        ):
            self.study(method, with_labels(batches))
        if own_key is not None:
            preparations[key] = from_bytes(to_bytes(method.state_dict()))

    def _passes(self, method: deyo.Method) -> Counter[str]:
        passes = Counter({name: getattr(method, name) for name in PASSES})
        return passes + Counter(forward_images=self.clock.missed_images)  # Each took one, which no method counts.

    def _usage(self, method: deyo.Method, before: Counter[str], started: float) -> Usage:
        here = environment() | {"device": device_name(self.device), "compile": str(self.task.execution.compile)}
        usage = Usage(
            seconds=time.perf_counter() - started,
            weights_moved=not all(map(torch.equal, method.learning, method.source_values)),
            peak_memory_mb=peak_memory_mb(self.device),
            shared_device=self.link.shared_device,
            threads=torch.get_num_threads(),
            weights_digest=self.task.weights_digest,
            environment=here,
        ).model_copy(update=self._passes(method) - before)
        return self.task.checkpoint.usage + usage if self.task.checkpoint else usage
