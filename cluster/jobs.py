"""What a driver asks of a pool."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


class ClusterError(Exception):
    """A bad request, an unreachable cluster or no usable worker. The message is meant for the user."""


class Permanent(Exception):
    """Raised by a job, or by its `payload`, to fail at once with this message and no further attempt."""


class Unfit(Exception):
    """Raised by a job that this node cannot run, though another may. The node is not used again."""


class NeedsWholeGpu(Exception):
    """Raised by a job for which a shared GPU has no room. It starts again on a whole one, and uses no attempt."""


class Spoiled(Exception):
    """Raised by a job after which its process can run no other. Ray starts a new one. In process, the pool stops."""


@dataclass(frozen=True)
class Job:
    id: str
    payload: Callable[[], Any]
    """The driver calls it each time the job starts, so it can return the newest checkpoint."""
    cost: float = 0.0
    """The costliest jobs start first."""
    light: bool = False
    """Set this if the job leaves most of a GPU idle. Several such jobs may then share one."""


@dataclass(frozen=True)
class Options:
    address: str | None = None
    """The cluster to join. The default is RAY_ADDRESS. Without either, the pool starts a Ray of its own."""
    in_process: bool = False
    workers: int | None = None
    """At most this many."""
    gpus_per_worker: float | None = None
    """0 means the CPU. The default is 1 if the cluster has GPUs or can get them."""
    threads_per_worker: int | None = None
    """The default depends on the cores, the memory and `expected_jobs`."""
    memory_per_worker: int = 0
    """An estimate in bytes. It limits how many CPU workers a machine gets."""
    expected_jobs: int | None = None
    """How many jobs can run side by side at most, counting those submitted later."""
    hang_seconds: float = 600
    attempts: int = 3
    version: str = ""
    """A worker with another `version` is refused. If this is empty, none is."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """Environment variables that each actor's process starts with."""

    def __post_init__(self) -> None:
        if self.in_process and self.address:
            raise ClusterError("--in-process runs without Ray, so it cannot join --address. Drop one of the two.")
        for name in ("workers", "threads_per_worker", "attempts", "hang_seconds"):
            value = getattr(self, name)
            if value is not None and not value > 0:
                raise ClusterError(f"{name} must be above 0, not {value}.")
        gpus = self.gpus_per_worker
        if gpus and not (0.01 <= gpus <= 1 or (1 < gpus < math.inf and gpus == int(gpus))):
            raise ClusterError(f"gpus_per_worker must be 0, a share from 0.01 to 1, or a whole number, not {gpus}.")
