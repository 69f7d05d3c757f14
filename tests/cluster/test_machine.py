import os
from types import SimpleNamespace

import psutil
import pytest

from cluster.machine import usable_cores, usable_memory

GB = 1 << 30


@pytest.fixture(autouse=True)
def large_machine(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(32)), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=100 * GB))
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("group", "files", "cores", "gigabytes"),
    [
        ("0::/job/step", {"job/cpu.max": "max 100000", "job/memory.max": "max"}, 32, 100),
        ("0::/job/step", {"job/cpu.max": "450000 100000", "job/step/memory.max": 8 * GB}, 4, 8),
        ("0::/", {"cpu.max": "50000 100000"}, 1, 100),
        ("3:cpu,cpuacct:/a", {"cpu,cpuacct/cpu.cfs_quota_us": 600, "cpu,cpuacct/cpu.cfs_period_us": 100}, 6, 100),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100}, 32, 100),
        ("4:memory:/slurm/job", {"memory/slurm/job/memory.limit_in_bytes": 2 * GB}, 32, 2),
    ],
)
def test_control_groups_limit(tmp_path, group, files, cores, gigabytes):
    for name, text in {"proc/self/cgroup": group, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert (usable_cores(tmp_path), usable_memory(tmp_path)) == (cores, gigabytes * GB)


@pytest.mark.parametrize(
    ("variables", "cores", "gigabytes"),
    [
        ({"SLURM_CPUS_PER_TASK": "4", "SLURM_CPUS_ON_NODE": "8", "SLURM_MEM_PER_CPU": "2048"}, 4, 8),
        ({"SLURM_CPUS_ON_NODE": "8", "SLURM_MEM_PER_NODE": "4096"}, 8, 4),
        ({"SLURM_CPUS_PER_TASK": "64", "SLURM_MEM_PER_NODE": "0"}, 32, 100),
    ],
)
def test_slurm_limits(tmp_path, monkeypatch, variables, cores, gigabytes):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert (usable_cores(tmp_path), usable_memory(tmp_path)) == (cores, gigabytes * GB)
