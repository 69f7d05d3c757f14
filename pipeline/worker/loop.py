"""The stream loop: shards, batches, method, predictions."""

import time
from collections.abc import Iterable, Iterator, MutableMapping
from contextlib import ExitStack, closing
from typing import Any

import torch
from torch import Tensor, nn

import deyo
from cluster import Link
from pipeline.data.loader import open_images
from pipeline.environment import environment
from pipeline.models.adapting import adapt, method_class
from pipeline.models.speed import Normaliser, run_as
from pipeline.models.state_dicts import from_bytes, to_bytes
from pipeline.plan.images import StreamImages, clean_labels, draw_clean, open_dataset
from pipeline.store.checkpoints import Checkpoint
from pipeline.store.outcomes import LOOP_REVISION, Usage
from pipeline.worker import machine
from pipeline.worker.recorder import Recorder
from pipeline.worker.tasks import StreamTask

SAVING_SHARE = 0.04  # Of a stream's time, at most. A large state is therefore saved less often.
Preparations = MutableMapping[Any, dict[str, Tensor]]


class StreamRun:
    """One stay of a stream on a worker: from its start or a checkpoint, to its end or a request to stop."""

    def __init__(self, task: StreamTask, link: Link, device: torch.device) -> None:
        self.task, self.stream, self.link, self.device = task, task.stream, link, device
        self.dataset = open_dataset(task.data.location, task.stream.parts)
        self.normalise = Normaliser(task.stream.model.preprocessing, device)

    def run(self, network: nn.Module, preparations: Preparations) -> Checkpoint | None:
        task, stream, link = self.task, self.stream, self.link
        run_as(network, self.dataset.kept_logits, stream.precision, task.execution.compile)
        with ExitStack() as stack:
            kind = stack.enter_context(method_class(stream.method, link.fetch))
            method = adapt(kind, network, stream.model, stream.method, stream.scenario, stream.seed, link.fetch)
            with link.patient():
                images = stack.enter_context(open_images(self.dataset, stream.parts))
            if task.checkpoint:
                method.load_state_dict(from_bytes(task.checkpoint.state))
            elif stream.method.clean:
                self._prepare(method, preparations)
            source = StreamImages.of(stream, task.data.location, link.fetch)
            order = source.order(stream.seed, stream.limit)
            position = task.checkpoint.position if task.checkpoint else 0
            batch_size, save_logits = stream.scenario.batch_size, task.execution.save_logits
            recorder = Recorder(source.describe(order), position, task.data.classes, batch_size, save_logits)
            batches = images.batches(order[position:], batch_size, stream.model.preprocessing, *self._loading())
            stack.enter_context(closing(batches))

            started = time.perf_counter()
            due = started + task.execution.checkpoint_seconds
            for pixels in batches:
                logits = method(self.normalise(pixels))
                recorder.add(logits, method.records, len(pixels))
                link.progress(position := position + len(pixels))
                if position < len(order) and ((now := time.perf_counter()) >= due or link.stopping):
                    rows, state = recorder.take(), to_bytes(method.state_dict())
                    link.send(Checkpoint(position, self._usage(method, started), save_logits, state, rows))
                    if link.stopping:
                        return None
                    saving = time.perf_counter() - now
                    due = now + max(task.execution.checkpoint_seconds, saving / SAVING_SHARE)
            rows = recorder.take()
            return Checkpoint(position, self._usage(method, started), save_logits, b"", rows)

    def _loading(self) -> tuple[int, bool]:
        """How many threads decode, and whether into pinned memory."""
        return (self.link.threads, True) if self.device.type == "cuda" else (1, False)

    def _prepare(self, method: deyo.Method, preparations: Preparations) -> None:
        """Show the method its clean images, unless this worker holds the outcome of an equal look."""
        stream, clean = self.stream, self.stream.method.clean
        assert clean
        batch_size = stream.scenario.batch_size
        shared = {key: value for key, value in stream.setup.items() if not key.startswith(("method.", "scenario."))}
        code = stream.method.plugin and stream.method.plugin.code
        inputs = (repr(shared), code, self.task.weights_digest, stream.seed, batch_size, torch.get_num_threads())
        key = (own_key := method.preparation_key()), inputs
        if own_key is not None and key in preparations:
            method.load_state_dict(preparations[key])
            return
        clean_dataset = open_dataset((self.task.clean_data or self.task.data).location, clean.parts)
        labels = clean_labels(self.dataset, clean_dataset, clean.parts)
        order = draw_clean(labels, clean, stream.seed)
        targets = torch.from_numpy(labels[order]).to(self.device).split(batch_size)

        def sign_of_life() -> None:
            self.link.progress(0)

        def with_labels(batches: Iterable[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
            for pixels, target in zip(batches, targets, strict=True):
                sign_of_life()
                yield self.normalise(pixels), target

        with (
            open_images(clean_dataset, clean.parts, sign_of_life) as images,
            closing(images.batches(order, batch_size, clean.preprocessing, *self._loading())) as batches,
        ):
            method.prepare(with_labels(batches))
        if own_key is not None:
            preparations[key] = from_bytes(to_bytes(method.state_dict()))

    def _usage(self, method: deyo.Method, started: float) -> Usage:
        here = environment() | {"device": machine.device_name(self.device), "compile": str(self.task.execution.compile)}
        usage = Usage(
            seconds=time.perf_counter() - started,
            weights_moved=not all(map(torch.equal, method.learning, method.source_values)),
            peak_memory_mb=machine.peak_memory_mb(self.device),
            shared_device=self.link.shared_device,
            loop_revision=LOOP_REVISION,
            threads=torch.get_num_threads(),
            weights_digest=self.task.weights_digest,
            environment=here,
        )
        if self.task.checkpoint:
            usage = self.task.checkpoint.usage + usage
        # The method counts from the start of the stream, since its counts are part of its state.
        return usage.model_copy(update={name: getattr(method, name) for name in ("forward_images", "backward_images")})
