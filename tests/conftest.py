"""Lets the tests run side by side on one machine, under pytest-xdist."""

import os

import pytest

from cluster.machine import usable_cores
from tests.shared import STARTUP

# Set before any test imports torch. The processes that tests start inherit them.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112  At Ray's low priority, actors would starve beside other tests.
os.environ["GLIBC_TUNABLES"] = "glibc.malloc.hugetlb=1"  # Huge pages spare large tensors most of their page faults.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(STARTUP), os.environ.get("PYTHONPATH")]))
os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # Or it starts a pool of processes, and each imports torch.

MAX_WORKERS = 8  # Each imports torch, and may start a Ray of its own.


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """No more than the cores: Ray gives a node 30 s to start, and a crowded machine can take longer."""
    return min(usable_cores(), MAX_WORKERS)


def pytest_collection_modifyitems(items):
    """Send the tests that use a module's fixtures to one worker, so that each fixture is built once."""
    for item in items:
        if any(fixtures[-1].scope == "module" for fixtures in item._fixtureinfo.name2fixturedefs.values()):
            item.add_marker(pytest.mark.xdist_group(item.module.__name__))
