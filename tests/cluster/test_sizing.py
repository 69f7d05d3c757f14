import pytest

from cluster import Options
from cluster.sizing import Machine, choose_shapes

GB = 1 << 30


@pytest.mark.parametrize(
    ("options", "machines", "threads", "workers"),
    [
        ({}, [Machine(8)], 1, 8),
        ({"expected_jobs": 1}, [Machine(8)], 8, 1),
        ({"expected_jobs": 3}, [Machine(8)], 2, 4),
        ({"expected_jobs": 100, "workers": 2}, [Machine(8)], 4, 2),
        ({"expected_jobs": 1}, [Machine(128)], 16, 8),
        ({"memory_per_worker": 6 * GB}, [Machine(8, 0, 16 * GB)], 4, 2),
        ({"memory_per_worker": 60 * GB}, [Machine(8, 0, 16 * GB)], 8, 1),
        ({"threads_per_worker": 3}, [Machine(8)], 3, 2),
        ({"expected_jobs": 1}, [Machine(0), Machine(4), Machine(16)], 4, 5),  # Any node can take over.
        ({"gpus_per_worker": 0}, [Machine(4, 2)], 1, 4),
        ({}, [Machine(0)], 1, 0),
    ],
    ids=str,
)
def test_cpu_workers_suit_the_cores_the_memory_and_the_jobs(options, machines, threads, workers):
    ordinary, light = choose_shapes(Options(**options), machines)
    assert light == ordinary
    assert (ordinary.gpus, ordinary.threads, ordinary.count(machines)) == (0, threads, workers)


@pytest.mark.parametrize(
    ("options", "ordinary", "light"),
    [
        ({}, (1, 8, 4), (0.25, 2, 16)),
        ({"expected_jobs": 4}, (1, 8, 4), (1, 8, 4)),  # Nothing is shared while each job can have its own.
        ({"expected_jobs": 10}, (1, 8, 4), (0.33, 2, 12)),
        ({"gpus_per_worker": 0.4}, (0.4, 3, 8), (0.25, 2, 16)),
        ({"gpus_per_worker": 0.1, "threads_per_worker": 2}, (0.1, 2, 40), (0.1, 2, 40)),
        ({"gpus_per_worker": 8}, (8, 16, 0), (0.25, 2, 16)),
    ],
    ids=str,
)
def test_gpu_workers(options, ordinary, light):
    machines = [Machine(4), Machine(32, 4)]
    shapes = choose_shapes(Options(**options), machines)
    assert [(shape.gpus, shape.threads, shape.count(machines)) for shape in shapes] == [ordinary, light]
