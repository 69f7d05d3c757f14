import os
import subprocess
import sys

import pytest

import cluster
from tests.pipeline.lab import deyo
from tests.shared import ROOT


@pytest.mark.parametrize("chosen", [{}, {"OMP_WAIT_POLICY": "ACTIVE"}, {"GOMP_SPINCOUNT": "1000"}], ids=str)
def test_workers_sleep_while_they_wait_unless_the_user_chose_otherwise(lab, monkeypatch, chosen):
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
    assert ({"OMP_WAIT_POLICY": "PASSIVE"} | chosen).items() <= asked[0].items()


@pytest.mark.parametrize(
    "start", ["from pipeline import cli; cli.main()", "pipeline.run('quickstart', in_process=True)"]
)
def test_in_process_the_policy_is_set_before_torch_is_imported(start, tmp_path):
    code = f"""
import os, sys
def at_import(event, arguments):
    if event == "import" and arguments[0] == "torch":
        print(os.environ.get("OMP_WAIT_POLICY"), flush=True)
        os._exit(0)
sys.addaudithook(at_import)
import pipeline
{start}
"""
    environment = {name: value for name, value in os.environ.items() if name != "OMP_WAIT_POLICY"}
    command = [sys.executable, "-c", code, "run", "quickstart", "--in-process"]
    ended = subprocess.run(command, cwd=tmp_path, env=environment | {"PYTHONPATH": str(ROOT)}, capture_output=True)
    assert ended.stdout == b"PASSIVE\n", ended.stderr
