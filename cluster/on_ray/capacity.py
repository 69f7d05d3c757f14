"""How many workers the cluster holds, as nodes come, go and are refused."""

import math
import time
from dataclasses import replace

from cluster.jobs import ClusterError, Options
from cluster.on_ray.survey import Autoscaler, find_autoscaler, list_nodes
from cluster.pool import no_usable_worker
from cluster.sizing import Machine, Shape, choose_shapes

BLIND_DEMAND = 8  # How many extra workers to ask of an autoscaler whose machines we do not know.
MAX_FAILED_STARTS = 10


class Capacity:
    def __init__(self, options: Options, embedded: bool) -> None:
        self._autoscaler = Autoscaler() if embedded else find_autoscaler()
        self._nodes = list_nodes()
        self.refused: dict[str, str] = {}  # Why each of these nodes is not used.
        self._failed_starts: dict[str, list[float]] = {}  # The times of each node's latest failures in a row.
        largest = max(self._machines(), list(self._autoscaler.machines), key=_power)
        self.ordinary, self.light = choose_shapes(options, largest)
        self.whole = replace(self.ordinary, gpus=math.ceil(self.ordinary.gpus))
        self.refresh()
        if not self.at_most[self.ordinary]:
            raise _too_large(self.ordinary, [*self._machines(), *self._autoscaler.machines], embedded)

    def refresh(self) -> None:
        self._nodes = list_nodes()
        machines, autoscaler = self._machines(), self._autoscaler
        blind = BLIND_DEMAND if autoscaler.unknown else 0
        self.now = {shape: shape.count(machines) for shape in (self.ordinary, self.light, self.whole)}
        self.at_most = {shape: max(now + blind, shape.count(autoscaler.machines)) for shape, now in self.now.items()}

    def name(self, node: str) -> str:
        if node and node not in self._nodes:
            self.refresh()
        return self._nodes[node].name if node in self._nodes else "an unknown node"

    def holding(self, shape: Shape) -> set[str]:
        """The usable nodes that are large enough for such a worker."""
        return {key for key, machine in self._usable().items() if shape.count([machine])}

    def started(self, node: str) -> None:
        self._failed_starts.pop(node, None)

    def keeps_failing(self, node: str, launched: float) -> bool:
        """Count a failed start. Actors that started together count once, since one fault kills them all."""
        failures = self._failed_starts.setdefault(node, [])
        if not failures or launched > failures[-1]:
            failures.append(time.monotonic())
        return len(failures) >= MAX_FAILED_STARTS

    def refuse(self, node: str, objection: str) -> None:
        """Stop using the node. If it was the last, give up, since new nodes would have the same fault."""
        self.refused[node] = objection
        self.refresh()
        if not self.now[self.ordinary] or not node:
            raise no_usable_worker(*self.refused.values())

    def why_waiting(self, shape: Shape) -> str:
        need = f"Waiting for a worker with {shape}"
        if self.now[shape]:
            return f"{need}: the cluster is busy with other work, or slow to start one."
        if self.at_most[shape]:
            return f"{need}: no node has that now, so the autoscaler was asked for one. See `ray status`."
        return f"{need}: the nodes that had that are gone. Add one, or interrupt and resume later."

    def _machines(self) -> list[Machine]:
        return list(self._usable().values())

    def _usable(self) -> dict[str, Machine]:
        return {key: node.machine for key, node in self._nodes.items() if node.alive and key not in self.refused}


def _power(machines: list[Machine]) -> tuple[float, float]:
    return sum(machine.gpus for machine in machines), sum(machine.cpus for machine in machines)


def _too_large(shape: Shape, machines: list[Machine], embedded: bool) -> ClusterError:
    gpus, cpus = max((m.gpus for m in machines), default=0), max((m.cpus for m in machines), default=0)
    if not gpus and not cpus:
        return ClusterError("No node of the cluster offers a CPU or a GPU, and it has no autoscaler. Add a node.")
    where, more = ("this machine", "") if embedded else ("the largest node", ", and no autoscaler offers more")
    has = f"{where} has {gpus:g} GPUs and {cpus:g} CPUs{more}"
    setting = "gpus_per_worker" if shape.gpus else "threads_per_worker"
    return ClusterError(f"Each worker needs {shape}, but {has}. Lower {setting}.")
