"""The first steps of a stream, through the worker's own loop. The trial step and `--estimate` both run them."""

import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from torch import nn

import deyo
from cluster.link import Link, Mailbox
from cluster.sizing import Shape
from pipeline.plan.stream import Fetch
from pipeline.store.checkpoints import Checkpoint
from pipeline.worker.actor import Worker
from pipeline.worker.device import device_for, peak_memory_mb, wait_for
from pipeline.worker.loop import StreamRun
from pipeline.worker.tasks import StreamTask, TrainingTask
from pipeline.worker.training import train

STEPS, SECONDS = 3, 1.0  # Timing goes on until it has both,
LONG_SECONDS = 10.0  # or this much.
STUDIED_IMAGES = 16


class Stopwatch(Link):
    """Takes the driver's place. It stops a job once `enough` accepts the steps and the seconds since the first step."""

    def __init__(self, shape: Shape, fetch: Fetch, enough: Callable[[int, float], bool] = lambda *_: True) -> None:
        super().__init__(Mailbox(), shape, fetch)
        self.device, self.enough = device_for(shape.gpus > 0), enough
        self.started = time.perf_counter()
        self.marks: list[tuple[float, int]] = []  # The time and the images done, after each step.
        self.sent: Any = None
        self.peak_memory_mb = self.per_clean_image = 0.0
        self.shares_study = False

    def progress(self, value: Any) -> None:
        if not value:  # Only a sign of life.
            return
        seconds = time.perf_counter() - self.marks[0][0] if self.marks else 0.0
        self._mailbox.stopping = self.enough(len(self.marks), seconds)
        if not self.marks or self.stopping:
            self.peak_memory_mb = peak_memory_mb(self.device)
            wait_for(self.device)
        self.marks.append((time.perf_counter(), value))

    def send(self, value: Any) -> None:
        self.sent = value

    def study(self, method: deyo.Method, batches: deyo.Batches) -> None:
        """Show the method a few of its clean images, and time that apart from the rest of the job."""
        paused = time.perf_counter()
        few = list(itertools.islice(batches, math.ceil(STUDIED_IMAGES / method.batch_size)))
        count, began = sum(len(images) for images, _ in few), time.perf_counter()
        method.prepare(few, at_most=count)
        wait_for(self.device)
        self.per_clean_image = (time.perf_counter() - began) / count
        self.shares_study = method.preparation_key() is not None
        self.started += time.perf_counter() - paused

    def split(self) -> tuple[float, float]:
        """The time since the start, as seconds for the job and seconds for each image."""
        total = time.perf_counter() - self.started
        (first, early), (last, images) = self.marks[0], self.marks[-1]
        per_image = (last - first) / (images - early) if images > early else total / images
        return max(0.0, total - per_image * images), per_image


def rehearse(task: StreamTask, network: nn.Module, watch: Stopwatch) -> Checkpoint:
    """Run the stream until it ends or the stopwatch has had enough, and return what the worker would send then."""
    run = StreamRun(task, watch, watch.device, watch.study)
    with run.opened(network, {}) as (method, images, batches):
        first = list(itertools.islice(batches, 1 if task.stream.scenario.stream_speed else 0))
        last: Checkpoint = run.feed(method, images, itertools.chain(first, batches)) or watch.sent
        for batch in first:  # So few steps may have missed none.
            method.predict_frozen(batch.images)
        if not last.state:
            method.state_dict()  # A longer stream would need it for a checkpoint.
    return last


@dataclass(frozen=True)
class Pace:
    fixed: float  # Seconds that a job takes whatever its length.
    per_image: float
    peak_memory_mb: float
    per_clean_image: float = 0.0
    shares_study: bool = False  # A worker studies the clean images once for each seed.
    state_bytes: int = 0
    sample: Checkpoint | None = None  # What the timed steps of a stream gave, without the state.


def time_stream(task: StreamTask, worker: Worker, shape: Shape, fetch: Fetch) -> Pace:
    stream = task.stream
    # A method that fills a window, batch by batch, may work only when it is full.
    period = math.ceil(stream.rows / stream.scenario.batch_size) if stream.method.uses_order else 1

    def rehearsed(watch: Stopwatch) -> Checkpoint:
        with worker.set_up(task, watch) as (network, _):
            return rehearse(task, network, watch)

    rehearsed(Stopwatch(shape, fetch))  # Only a worker's first stream pays for loading and warming up.
    last = rehearsed(watch := Stopwatch(shape, fetch, lambda steps, s: _is_timed(steps, s) and not steps % period))
    studying = watch.per_clean_image, watch.shares_study
    return Pace(*watch.split(), last.usage.peak_memory_mb, *studying, len(last.state), replace(last, state=b""))


def time_training(task: TrainingTask, shape: Shape, fetch: Fetch) -> Pace:
    train(task, watch := Stopwatch(shape, fetch, _is_timed))
    return Pace(*watch.split(), watch.peak_memory_mb)


def _is_timed(steps: int, seconds: float) -> bool:
    return (steps >= STEPS and seconds >= SECONDS) or seconds >= LONG_SECONDS
