"""How many workers the cluster holds, as nodes come, go and are refused."""

import time

from cluster.jobs import ClusterError, Options
from cluster.on_ray.survey import Autoscaler, find_autoscaler, list_nodes
from cluster.pool import no_usable_worker
from cluster.sizing import Machine, Shape, choose_shapes

BLIND_DEMAND = 8  # Workers asked for beyond those that fit, from an autoscaler whose machines are not known.
MAX_FAILED_STARTS = 10


class Capacity:
    def __init__(self, options: Options, embedded: bool) -> None:
        self._autoscaler = Autoscaler() if embedded else find_autoscaler()
        self._nodes = list_nodes()
        self.refused: dict[str, str] = {}  # The objection to each node.
        self._failed_starts: dict[str, list[float]] = {}  # When, in a row, on each node.
        ordinary, light = choose_shapes(options, max(self._machines(), list(self._autoscaler.machines), key=_power))
        self.shapes = {False: ordinary, True: light}
        self.refresh()
        if not self.at_most[False]:
            raise _too_large(ordinary, [*self._machines(), *self._autoscaler.machines], embedded)

    def refresh(self) -> None:
        self._nodes = list_nodes()
        machines, autoscaler = self._machines(), self._autoscaler
        self.now = {shares: shape.count(machines) for shares, shape in self.shapes.items()}
        self.at_most = {
            shares: max(self.now[shares] + BLIND_DEMAND * autoscaler.unknown, shape.count(autoscaler.machines))
            for shares, shape in self.shapes.items()
        }

    def name(self, node: str) -> str:
        if node and node not in self._nodes:
            self.refresh()
        return self._nodes[node].name if node in self._nodes else "an unknown node"

    def started(self, node: str) -> None:
        self._failed_starts.pop(node, None)

    def keeps_failing(self, node: str, launched: float) -> bool:
        """Count a failed start. Actors that started together count once: a lost node takes them all."""
        failures = self._failed_starts.setdefault(node, [])
        if not failures or launched > failures[-1]:
            failures.append(time.monotonic())
        return len(failures) >= MAX_FAILED_STARTS

    def refuse(self, node: str, objection: str) -> None:
        """Use the node no more. With no other left there is no point in waiting: new ones would be set up alike."""
        self.refused[node] = objection
        self.refresh()
        if not self.now[False] or not node:
            raise no_usable_worker(*self.refused.values())

    def why_waiting(self, shares: bool) -> str:
        need = f"Waiting for a worker with {self.shapes[shares]}"
        if self.now[shares]:
            return f"{need}: the cluster is busy with other work, or slow to start one."
        if self.at_most[shares]:
            return f"{need}: no node has that now, so the autoscaler was asked for one. See `ray status`."
        return f"{need}: the nodes that had that are gone. Add one, or interrupt and resume later."

    def _machines(self) -> list[Machine]:
        return [node.machine for key, node in self._nodes.items() if node.alive and key not in self.refused]


def _power(machines: list[Machine]) -> tuple[float, float]:
    return sum(machine.gpus for machine in machines), sum(machine.cpus for machine in machines)


def _too_large(shape: Shape, machines: list[Machine], embedded: bool) -> ClusterError:
    gpus, cpus = max((m.gpus for m in machines), default=0), max((m.cpus for m in machines), default=0)
    if not gpus and not cpus:
        return ClusterError("No node of the cluster offers a CPU or a GPU, and it has no autoscaler. Add a node.")
    need, has = f"Each worker needs {shape}", f"has {gpus:g} GPUs and {cpus:g} CPUs"
    setting = "gpus_per_worker" if shape.gpus else "threads_per_worker"
    if embedded:
        return ClusterError(f"{need}, but this machine {has}. Lower {setting}.")
    return ClusterError(f"{need}, but the largest node {has}, and no autoscaler offers more. Lower {setting}.")
