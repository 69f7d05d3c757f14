"""Choose between Ray and this process."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec

from cluster.in_process import InProcessPool
from cluster.jobs import ClusterError, Options
from cluster.pool import Pool


@contextmanager
def open_pool(worker: str, options: Options) -> Iterator[Pool]:
    """A pool of the class that `worker` names as "module:Class". It is imported only where jobs run."""
    if options.in_process:
        with closing(InProcessPool(worker, options)) as local:
            yield local
        return
    if find_spec("ray") is None:
        raise ClusterError("Ray is not installed. Install ray[default], or run with --in-process.")

    from cluster.on_ray.connection import connect

    with connect(options) as embedded:
        from cluster.on_ray.pool import RayPool  # Only now: Ray's import overlaps with the embedded node's start.

        with closing(RayPool(worker, options, embedded=embedded)) as pool:
            yield pool
