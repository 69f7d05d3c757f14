"""The cores and memory that this process may use. Slurm or a container may allow less than the machine has."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil


def usable_cores(root: Path = Path("/")) -> int:
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    limits += _slurm("SLURM_CPUS_PER_TASK") + _slurm("SLURM_CPUS_ON_NODE")
    for group in _cgroups(root, "cpu"):
        match _numbers(group / "cpu.max") or _numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"):
            case [quota, period]:
                limits.append(quota // period)
    return max(1, min(limits))


def usable_memory(root: Path = Path("/")) -> int:
    """In bytes."""
    limits = [psutil.virtual_memory().available]
    limits += [megabytes << 20 for megabytes in _slurm("SLURM_MEM_PER_NODE")]
    limits += [(megabytes << 20) * usable_cores(root) for megabytes in _slurm("SLURM_MEM_PER_CPU")]
    for group in _cgroups(root, "memory"):
        limits += _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
    return min(limits)


def _slurm(variable: str) -> list[int]:
    value = os.environ.get(variable, "")
    return [int(value)] if value.isdigit() and int(value) > 0 else []


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """This process's control group and all above it, in version 1 or 2. Any of them can set a limit."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                group = Path(name.lstrip("/"))
                for path in (group, *group.parents):
                    yield root / "sys/fs/cgroup" / controllers / path


def _numbers(*files: Path) -> list[int]:
    """Empty where a file is missing or says "no limit", as "max" or as -1."""
    try:
        words = [word for file in files for word in file.read_text().split()]
    except OSError:
        return []
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []
