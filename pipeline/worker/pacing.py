"""Timing a few steps of a stream or a training. They go through the worker's own loops."""

import itertools
import math
import time
from dataclasses import dataclass, replace
from typing import Any

import torch

import deyo
from cluster.link import Link, Mailbox
from cluster.sizing import Shape
from pipeline.plan.stream import Clean, Fetch
from pipeline.store.checkpoints import Checkpoint
from pipeline.worker import machine
from pipeline.worker.actor import Worker
from pipeline.worker.allocator import collecting_garbage
from pipeline.worker.gpu import require_gpu
from pipeline.worker.loop import Preparations, StreamRun
from pipeline.worker.tasks import StreamTask, TrainingTask
from pipeline.worker.training import train

STEPS, SECONDS = 3, 1.0  # Timing goes on until it has both,
LONG_SECONDS = 10.0  # or this much.
STUDIED_IMAGES = 16


@dataclass(frozen=True)
class Pace:
    fixed: float  # Seconds that a job takes whatever its length.
    per_image: float
    peak_memory_mb: float
    per_clean_image: float = 0.0
    shares_study: bool = False  # A worker studies the clean images once for each seed.
    state_bytes: int = 0
    sample: Checkpoint | None = None  # What the timed steps of a stream gave, without the state.


class Pacer:
    def __init__(self, shape: Shape, fetch: Fetch) -> None:
        self.shape, self.fetch, self.worker = shape, fetch, Worker()
        require_gpu(Link(Mailbox(), shape, fetch))
        self.on_gpu = bool(shape.gpus) and torch.cuda.is_available()
        self.device = torch.device("cuda" if self.on_gpu else "cpu")

    def stream(self, task: StreamTask) -> Pace:
        stream = task.stream
        # A method that fills a window, batch by batch, may work only when it is full.
        period = math.ceil(stream.rows / stream.scenario.batch_size) if stream.method.uses_order else 1
        self._run(task, _Stopwatch(self, None))  # Only a worker's first stream pays for loading and warming up.
        run, last = self._run(task, watch := _Stopwatch(self, period))
        sample = last or watch.sent
        fixed, per_image = watch.split(but=run.study_seconds)
        studying, kept = (run.per_clean_image, run.shares_study), replace(sample, state=b"")
        return Pace(fixed, per_image, sample.usage.peak_memory_mb, *studying, len(sample.state), kept)

    def training(self, task: TrainingTask) -> Pace:
        train(task, watch := _Stopwatch(self, 1))
        return Pace(*watch.split(), watch.peak_memory_mb)

    def _run(self, task: StreamTask, watch: "_Stopwatch") -> tuple["_BriefRun", Checkpoint | None]:
        with machine.prepared(self.on_gpu, self.shape.threads, task.stream.precision) as device:
            network = self.worker.network(task, watch, device)
            with collecting_garbage():
                run = _BriefRun(task, watch, device)
                return run, run.run(network, {})


class _Stopwatch(Link):
    """Notes when steps end, and stops the job after enough whole `period`s of them. Without one, after its first."""

    def __init__(self, pacer: Pacer, period: int | None) -> None:
        super().__init__(Mailbox(), pacer.shape, pacer.fetch)
        self.device, self.period = pacer.device, period
        self.started = time.perf_counter()
        self.marks: list[tuple[float, int]] = []  # The time and the images done, after each step.
        self.sent: Any = None
        self.peak_memory_mb = 0.0

    def progress(self, value: Any) -> None:
        if not value:  # Only a sign of life.
            return
        steps, seconds = len(self.marks), time.perf_counter() - self.marks[0][0] if self.marks else 0.0
        enough = (steps >= STEPS and seconds >= SECONDS) or seconds >= LONG_SECONDS
        self._mailbox.stopping = self.period is None or (enough and not steps % self.period)
        if not steps or self.stopping:
            self.peak_memory_mb = machine.peak_memory_mb(self.device)
            machine.wait_for(self.device)
        self.marks.append((time.perf_counter(), value))

    def send(self, value: Any) -> None:
        self.sent = value

    def split(self, but: float = 0.0) -> tuple[float, float]:
        """The time since the start, as seconds for the job and seconds for each image."""
        total = time.perf_counter() - self.started - but
        (first, early), (last, images) = self.marks[0], self.marks[-1]
        per_image = (last - first) / (images - early) if images > early else total / images
        return max(0.0, total - per_image * images), per_image


class _BriefRun(StreamRun):
    """Lets the method study a few of its clean images, and times that."""

    study_seconds = per_clean_image = 0.0
    shares_study = False

    def _prepare(self, method: deyo.Method, clean: Clean, preparations: Preparations) -> None:
        kind, count = type(method), math.ceil(STUDIED_IMAGES / self.stream.scenario.batch_size)

        def study(method: deyo.Method, batches: deyo.Batches) -> None:
            few, began = list(itertools.islice(batches, count)), time.perf_counter()
            kind.study(method, few)
            machine.wait_for(self.device)
            self.per_clean_image = (time.perf_counter() - began) / sum(len(images) for images, _ in few)

        self.shares_study, started = method.preparation_key() is not None, time.perf_counter()
        method.__class__ = type(kind.__name__, (kind,), {"study": study})
        super()._prepare(method, clean, preparations)
        method.__class__ = kind
        self.study_seconds = time.perf_counter() - started
