"""The object that lives in each actor."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from cachetools import LRUCache
from torch import nn

from cluster import Link, Permanent, Unfit
from pipeline.environment import version
from pipeline.errors import InputError
from pipeline.models.network import built
from pipeline.models.speed import speed_up
from pipeline.models.state_dicts import from_bytes, load_weights
from pipeline.store.checkpoints import Checkpoint
from pipeline.worker.allocator import collecting_garbage
from pipeline.worker.device import prepared_device
from pipeline.worker.gpu import require_gpu
from pipeline.worker.gpu_errors import classifying_gpu_errors
from pipeline.worker.loop import Preparations, StreamRun
from pipeline.worker.tasks import StreamTask, TrainingTask
from pipeline.worker.training import train


class Worker:
    """Keeps loaded networks from stream to stream. Methods adapt a copy, so nothing leaks from one to the next."""

    def __init__(self) -> None:
        self.version = version()
        self.networks: LRUCache[Any, nn.Module] = LRUCache(3)
        self.preparations: Preparations = LRUCache(32)

    def run(self, task: StreamTask | TrainingTask, link: Link) -> Checkpoint | bytes | None:
        others = (task.clean_data, task.probe_data, task.outlier_data) if isinstance(task, StreamTask) else ()
        for data in filter(None, (task.data, *others)):
            if "://" not in data.location and not Path(data.location).exists():
                raise Unfit(f"there is no {data.location}. Mount it there, or put the dataset in a store such as S3.")
        require_gpu(link)
        try:
            with classifying_gpu_errors(link.shared_device):
                return train(task, link) if isinstance(task, TrainingTask) else self._stream(task, link)
        except InputError as error:
            if error.__cause__:  # A remote store's error, which may pass.
                raise
            raise Permanent(str(error)) from error

    def _stream(self, task: StreamTask, link: Link) -> Checkpoint | None:
        with self.set_up(task, link) as (network, device):
            return StreamRun(task, link, device).run(network, self.preparations)

    @contextmanager
    def set_up(self, task: StreamTask, link: Link) -> Iterator[tuple[nn.Module, torch.device]]:
        """Give the stream's network and device. What the stream leaves in memory is freed afterwards."""
        # The thread count decides the order of sums, so a resumed stream keeps the one that it began with.
        threads = task.checkpoint.usage.threads if task.checkpoint else link.threads
        with prepared_device(link.gpus > 0, threads, task.stream.precision) as device:
            network = self.network(task, link, device)
            with collecting_garbage():
                yield network, device

    def network(self, task: StreamTask, link: Link, device: torch.device) -> nn.Module:
        model, precision = task.stream.model, task.stream.precision
        if (key := (model.weights, task.weights_digest, precision)) not in self.networks:
            with link.patient(), built(model, link.fetch) as network:
                load_weights(network, from_bytes(link.fetch(task.weights_digest)))
                network.to(device)
                speed_up(network, model.preprocessing.shape, precision)
            evicts = len(self.networks) == self.networks.maxsize
            self.networks[key] = network
            if evicts:
                gc.collect()  # A network refers to itself, so dropping it does not free it.
        return self.networks[key]
