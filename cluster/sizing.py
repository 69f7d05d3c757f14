"""How large a worker should be, and how many fit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from cluster.jobs import Options
from cluster.machine import usable_cores

MAX_THREADS = 16  # More threads mostly wait for each other. The user may still ask for more.
MAX_LIGHT_PER_GPU = 4


@dataclass(frozen=True)
class Machine:
    cpus: float
    gpus: float = 0
    memory: float = math.inf


@dataclass(frozen=True)
class Shape:
    """A worker's size. A GPU worker reserves no cores, so that a lack of cores never leaves a GPU unused."""

    threads: int
    gpus: float
    memory: int = 0
    gpu_optional: bool = False  # Nobody has asked for the GPU or seen one, so the CPU will do if there is none.

    @property
    def cpus(self) -> int:
        return 0 if self.gpus else self.threads

    def count(self, machines: Sequence[Machine]) -> int:
        """How many such workers the machines hold."""
        return sum(map(self._count_on, machines))

    def _count_on(self, machine: Machine) -> int:
        if self.gpus >= 1:
            return int(machine.gpus // self.gpus)
        if self.gpus:
            return int(machine.gpus) * int(1 / self.gpus + 1e-9)  # A share cannot span two GPUs.
        return int(min(machine.cpus // self.threads, machine.memory / self.memory if self.memory else math.inf))

    def __str__(self) -> str:
        amount, unit = (self.gpus, "GPU") if self.gpus else (self.threads, "CPU")
        return f"{amount:g} {unit}{'s' if amount > 1 else ''}"


def own_shape(threads: int | None, gpus: float | None) -> Shape:
    """For a worker in this process."""
    return Shape(threads or usable_cores(), 0 if gpus == 0 else 1, gpu_optional=gpus is None)


def choose_shapes(options: Options, machines: Sequence[Machine]) -> tuple[Shape, Shape]:
    """The workers for ordinary jobs and for light ones. `machines` includes those that an autoscaler can add."""
    side_by_side = min(options.workers or math.inf, options.expected_jobs or math.inf)
    with_gpus = [machine for machine in machines if machine.gpus]
    gpus = (1 if with_gpus else 0) if options.gpus_per_worker is None else options.gpus_per_worker
    if not gpus:
        shape = _cpu_shape(options, [machine for machine in machines if machine.cpus >= 1], side_by_side)
        return shape, shape

    cores_per_gpu = min((machine.cpus / machine.gpus for machine in with_gpus), default=MAX_LIGHT_PER_GPU)
    # Ray fills one GPU before it takes the next, so sharing more than is needed would leave GPUs empty.
    needed = side_by_side / max(1, sum(machine.gpus for machine in with_gpus))
    light_per_gpu = math.ceil(min(needed, MAX_LIGHT_PER_GPU, max(2, int(cores_per_gpu))))

    def gpu_shape(share: float) -> Shape:
        return Shape(options.threads_per_worker or max(1, min(int(cores_per_gpu * share), MAX_THREADS)), share)

    return gpu_shape(gpus), gpu_shape(min(gpus, math.floor(100 / light_per_gpu) / 100))


def _cpu_shape(options: Options, machines: Sequence[Machine], side_by_side: float) -> Shape:
    """As many workers as the jobs and the memory allow, since that scales best. Threads take the cores left over."""
    # The estimate may be too high. If no machine has that much, one worker gets all the memory.
    memory = int(min(options.memory_per_worker, max((machine.memory for machine in machines), default=0)))
    if options.threads_per_worker:
        return Shape(options.threads_per_worker, 0, memory)
    wanted = min(side_by_side, Shape(1, 0, memory).count(machines))
    most = int(min([MAX_THREADS, *(machine.cpus for machine in machines)])) if machines else 1
    return next(
        shape for threads in range(most, 0, -1) if (shape := Shape(threads, 0, memory)).count(machines) >= wanted
    )
