"""`pipeline.open_stream`: rebuilding one stream of a run folder, for a user's own analysis."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch

import deyo
from cluster.link import Link, Mailbox
from cluster.sizing import Shape
from pipeline.driver.planning import relocated
from pipeline.errors import InputError, command
from pipeline.plan.plan import Execution
from pipeline.plan.selection import select
from pipeline.store.folder import RunFolder
from pipeline.worker.actor import Worker
from pipeline.worker.loop import StreamRun
from pipeline.worker.tasks import StreamTask


class OpenStream(NamedTuple):
    title: str
    classes: Sequence[str]
    model: torch.nn.Module  # The source model.
    method: deyo.Method  # As it is before the first batch.
    # Normalised images [B, 3, H, W] and labels [B], in order. If the method uses the originals, those come third.
    # An outlier's label is -1.
    batches: Iterator[tuple[Any, ...]]


@contextmanager
def opened(out: str | Path, only: Sequence[str], device: str) -> Iterator[OpenStream]:
    plan = relocated((folder := RunFolder(out)).plan, folder)
    if len(streams := select(plan.streams, only)) != 1:
        listing = "".join(f"\n  {stream.id}  {stream.title}" for stream in streams[:20])
        raise InputError(f"name one stream, as in stream_id=ID or method=deyo. {len(streams)} match.{listing}")
    if not (weights := folder.weights((stream := streams[0]).model)).exists():
        raise InputError(f"{stream.model.label} has no weights yet. `{command('resume', folder.path)}` provides them.")
    task = StreamTask.of(stream, plan, Execution(), weights.digest)
    link = Link(Mailbox(), Shape(1, 0), lambda name: weights.load() if name == weights.digest else folder.file(name))
    run = StreamRun(task, link, torch.device(device))
    with run.opened(network := Worker().network(task, link, run.device), {}) as (method, images, batches):
        size = stream.scenario.batch_size
        labels = (torch.from_numpy(images.labels(slice(i, i + size))) for i in range(0, len(images), size))
        labelled = (
            (batch.images, own) if batch.originals is None else (batch.images, own, batch.originals)
            for batch, own in zip(batches, labels, strict=True)
        )
        yield OpenStream(stream.title, run.dataset.classes, network, method, labelled)
