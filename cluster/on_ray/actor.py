"""The driver's side of an actor."""

import os
import sys
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import ray
from ray.exceptions import OutOfMemoryError, RayError, RayTaskError

from cluster.pool import Ticket
from cluster.runner import Fault
from cluster.sizing import Shape


@dataclass(eq=False)
class Actor:
    handle: Any
    shape: Shape
    state: Literal["unplaced", "loading", "idle", "busy"] = "unplaced"
    since: float = 0  # When it was last asked something, or fell idle.
    answer: Any = None  # The one call in flight.
    node: str = ""  # The node's id, once the actor has one.
    launched: float = field(default_factory=time.monotonic)
    ticket: Ticket | None = None
    shared_sent: int = 0
    avoids: frozenset[str] = frozenset()  # The nodes that it was asked not to start on.

    def ask(self, now: float, method: str, *arguments: Any) -> None:
        self.since, self.answer = now, self.handle.call.remote(method, *arguments)


class Launcher:
    def __init__(self, hang_seconds: float, environment: Mapping[str, str]) -> None:
        self._class = _actor_class()
        self._hang_seconds = hang_seconds
        self._runtime_env = {"env_vars": dict(environment)} if environment else None
        self._users_folders = [str(Path.cwd()), str(Path(sys.argv[0]).resolve().parent)]

    def launch(self, shape: Shape, avoid: Collection[str]) -> Actor:
        """Ask for an actor. While it waits for a node, an autoscaler sees it and can add one."""
        handle = self._class.options(
            enable_task_events=False,  # Or Ray keeps a record of every poll.
            num_cpus=shape.cpus,
            num_gpus=shape.gpus,
            memory=shape.memory or None,
            runtime_env=self._runtime_env,
            label_selector={"ray.io/node-id": f"!in({','.join(avoid)})"} if avoid else None,
        ).remote(self._users_folders, str(Path(__file__).resolve().parents[2]))
        located = handle.locate.remote(shape.threads, shape.gpus, self._hang_seconds)
        return Actor(handle, shape, answer=located, avoids=frozenset(avoid))


def _actor_class() -> Any:
    """Ray puts the driver's folders first on an actor's path, so a user's `cluster.py` would replace this package.

    This class moves them to the end. It is defined in a function so that Ray sends its code and need not import it.
    """

    class Worker:
        def __init__(self, users_folders: list[str], ours: str) -> None:
            users = {*users_folders, os.path.realpath(".")} - {ours}
            first = sys.path[: sys.path.index(os.path.dirname(os.__file__))]  # noqa: PTH120
            last = [entry for entry in first if os.path.realpath(entry) in users]
            sys.path[:] = [entry for entry in first if entry not in last] + sys.path[len(first) :] + last

        def locate(self, *settings: Any) -> str:
            self.settings = settings
            return str(ray.get_runtime_context().get_node_id())

        def call(self, method: str, *arguments: Any) -> Any:
            if method == "load":
                from cluster.on_ray.host import Host

                self.host = Host(*self.settings)
            return getattr(self.host, method)(*arguments)

    return ray.remote(Worker)


def fault_of(error: RayError, node: str) -> Fault:
    """What a failed call to an actor means for its job."""
    if isinstance(error, RayTaskError):
        return Fault("error", f"{type(error.cause).__name__}: {error.cause}", str(error))
    if isinstance(error, OutOfMemoryError) or "running low on memory" in str(error):
        return Fault("error", f"out of memory: Ray killed the worker on {node}", str(error))
    return Fault("lost", f"the worker on {node} died", str(error))
