import json
import os
import subprocess
import sys

import pytest

import cluster
from tests.pipeline.lab import deyo
from tests.shared import ROOT


@pytest.mark.parametrize("chosen", [{}, {"OMP_WAIT_POLICY": "ACTIVE"}, {"GOMP_SPINCOUNT": "1000"}], ids=str)
def test_workers_get_the_users_own_choice_and_no_other(lab, monkeypatch, chosen):
    for name in ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT"):
        monkeypatch.setenv(name, "")  # So that the variable is restored even if it was not set.
        monkeypatch.delenv(name)
    for name, value in chosen.items():
        monkeypatch.setenv(name, value)
    asked = []

    def refuse(worker, options):
        asked.append(options.environment)
        raise cluster.ClusterError("far enough")

    monkeypatch.setattr(cluster, "open_pool", refuse)
    assert "far enough" in deyo("run", lab.grid(), "--out", lab.out).err
    assert {name: value for name, value in asked[0].items() if "OMP_" in name} == chosen


WORKER = """
import json, os, subprocess, sys, time
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
import torch
from pipeline.worker import device, openmp
from tests.waiting import wait_until

def spins():
    '''After an operator, a spinning thread burns milliseconds of CPU time and a sleeping one microseconds.'''
    burnt = []
    for _ in range(9):
        sums.add(values.sum().item())
        before = time.process_time()
        time.sleep(0.02)
        burnt.append(time.process_time() - before)
    return sorted(burnt)[4] > 0.0007

def compute_and_see_them_sleep():
    until = time.monotonic() + 0.5
    while time.monotonic() < until:
        sums.add(values.sum().item())
    return not spins()

with device.prepared_device(False, 2):
    values, sums = torch.randn(2**20), set()
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
        try:
            wait_until(compute_and_see_them_sleep, 30)
        finally:
            neighbour.kill()
    # Other tests keep the cores busy, so the kernel's count of free cores has a stand-in.
    openmp.queueing_threads = lambda: time.sleep(0.2) or 0
    wait_until(spins, 30)
print(json.dumps([*sums]))
"""


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_threads_sleep_beside_a_busy_process_and_spin_again_on_free_cores_with_the_same_bits():
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    ended = subprocess.run([sys.executable, "-c", WORKER], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    assert len(json.loads(ended.stdout)) == 1
