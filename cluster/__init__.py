"""A pool of workers that outlives its members: Ray actors, or one thread of the calling process.

A worker is a class with a `version` and a method `run(payload, link)`. The driver submits jobs and reads events:

    with open_pool("my_module:MyWorker", Options()) as pool:
        pool.submit(Job("first", payload=lambda: 21))
        for event in pool.events():
            ...
"""

from cluster.events import Event, Failed, Finished, Message, Notice, Progress, Retrying, Started
from cluster.jobs import ClusterError, Job, Options, Permanent, Unfit
from cluster.link import Link
from cluster.opening import open_pool
from cluster.pool import Pool

__all__ = [
    "ClusterError",
    "Event",
    "Failed",
    "Finished",
    "Job",
    "Link",
    "Message",
    "Notice",
    "Options",
    "Permanent",
    "Pool",
    "Progress",
    "Retrying",
    "Started",
    "Unfit",
    "open_pool",
]
