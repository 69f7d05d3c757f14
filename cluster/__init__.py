"""Runs jobs on Ray actors, or on one thread of this process, and tries them again when a worker fails.

A worker is a class with a `version` and a method `run(payload, link)`. The driver submits jobs and reads events:

    with open_pool("my_module:MyWorker", Options()) as pool:
        pool.submit(Job("first", payload=lambda: 21))
        for event in pool.events():
            ...
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec

from cluster.events import Event, Failed, Finished, Message, Progress, Remark, Retrying, Started
from cluster.in_process import InProcessPool
from cluster.jobs import ClusterError, Job, NeedsWholeGpu, Options, Permanent, Spoiled, Unfit
from cluster.link import Link
from cluster.pool import Pool

__all__ = [
    "ClusterError",
    "Event",
    "Failed",
    "Finished",
    "Job",
    "Link",
    "Message",
    "NeedsWholeGpu",
    "Options",
    "Permanent",
    "Pool",
    "Progress",
    "Remark",
    "Retrying",
    "Spoiled",
    "Started",
    "Unfit",
    "open_pool",
]


@contextmanager
def open_pool(worker: str, options: Options) -> Iterator[Pool]:
    """`worker` names the workers' class as "module:Class". Only the processes that run jobs import it."""
    if options.in_process:
        with closing(InProcessPool(worker, options)) as local:
            yield local
        return
    if find_spec("ray") is None:
        raise ClusterError("Ray is not installed. Install ray[default], or run with --in-process.")

    from cluster.on_ray.connection import connect

    with connect(options) as embedded:
        from cluster.on_ray.pool import RayPool  # Imported late, so that Ray loads while the node starts.

        with closing(RayPool(worker, options, embedded=embedded)) as pool:
            yield pool
