"""The launchers, as far as they go without a cloud or a scheduler: `srun` and `scontrol` are stand-ins."""

import os
import re
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import psutil
import pytest
import yaml
from packaging.requirements import Requirement

from tests.cluster.local_cluster import LocalCluster
from tests.cluster.sockets import assert_only_loopback, traced
from tests.cluster.toys import gone
from tests.shared import ROOT
from tests.waiting import wait_until

BIN = Path(sys.executable).parent


@pytest.fixture(scope="module")
def config():
    """With Ray's defaults for AWS merged in, as `ray up` sees it."""
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(yaml.safe_load((ROOT / "ray_config.yaml").read_text()))
    validate_config(config)
    return config


def test_the_cloud_cluster_has_spot_gpus_and_opens_only_ssh(config):
    workers = config["available_node_types"]["gpu"]
    assert workers["resources"]["GPU"] and workers["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}
    assert workers["min_workers"] == 0 < workers["max_workers"]
    assert "security_group" not in config["provider"] and "0.0.0.0" not in str(config)


def test_the_cloud_cluster_installs_this_checkout_with_pinned_libraries_that_it_supports(config):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    allowed = {r.name: r.specifier for r in map(Requirement, project["project"]["dependencies"])}
    for node in ("head", "worker"):
        pins = dict(re.findall(r"(\w+)(?:\[default\])?==([\d.]+)", " ".join(config[f"{node}_setup_commands"])))
        assert pins.keys() >= {"ray", "torch", "torchvision", "timm", "numpy", "pillow", "pyarrow"}
        assert all(version in allowed[name] for name, version in pins.items())
    needed = {*project["tool"]["hatch"]["build"]["targets"]["wheel"]["only-include"], "pyproject.toml", "README.md"}
    assert set(config["file_mounts"].values()) == needed and "ray-wheels" not in str(config)


@pytest.fixture
def slurm(tmp_path):
    """Runs a command as a job's script does, with shell snippets in place of Slurm's commands."""
    (commands := tmp_path / "bin").mkdir()
    for name, body in {
        "scontrol": 'echo scontrol "$@"',
        "srun": 'while [[ $1 == --* ]]; do shift; done; exec "$@"',
    }.items():
        (commands / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (commands / name).chmod(0o755)
    started = []

    def start(variables, snippet, *flags):
        environment = {"PATH": f"{commands}:{os.environ['PATH']}", **variables}
        command = [sys.executable, "-m", "cluster.slurm.job", *flags, "bash", "-c", snippet]
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(subprocess.Popen(command, cwd=ROOT, env=environment, start_new_session=True, **output))
        return started[-1]

    yield start
    for process in started:
        with process:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


TASK = {"SLURM_ARRAY_JOB_ID": "77", "SLURM_ARRAY_TASK_ID": "2"}


def test_a_job_passes_on_its_commands_status(slurm):
    assert slurm(TASK, "exit 3").wait() == 3


@pytest.mark.parametrize(("number", "then"), [(signal.SIGUSR1, "scontrol requeue 77_2\n"), (signal.SIGTERM, "")])
def test_an_array_task_saves_and_requeues_at_the_time_limit_but_not_when_cancelled(slurm, number, then):
    deyo = "trap 'sleep 0.3; echo saved; exit 130' TERM; sleep 0.3; echo running; while :; do sleep 0.1; done"
    task = slurm(TASK, deyo)
    assert task.stdout.readline() == "running\n"
    task.send_signal(number)
    assert task.stdout.read() == f"saved\n{then}" and task.wait() == 130


@pytest.mark.slow
def test_a_job_starts_ray_with_its_mig_slices_saves_at_the_time_limit_and_cleans_up(slurm, tmp_path):
    if set(psutil.net_if_stats()) != {"lo"}:
        pytest.skip("`ray start` listens on every interface, so this runs only where there is none but loopback")
    home = tmp_path / "home"
    home.mkdir()
    allocation = {"SLURM_JOB_ID": "77", "SLURM_JOB_NUM_NODES": "1", "SLURM_CPUS_PER_TASK": "1"}
    allocation |= {"SLURM_MEM_PER_NODE": "4096", "CUDA_VISIBLE_DEVICES": "MIG-a,MIG-b"}
    driver = f'exec {sys.executable} -m tests.cluster.toy_driver wait "$1"'
    batch = slurm({**allocation, "HEAD_IP": "127.0.0.2", "HOME": str(home)}, driver, "--ray")
    log = []
    for line in iter(batch.stdout.readline, ""):
        log.append(line)
        if "value='running'" in line:
            processes = psutil.Process(batch.pid).children(recursive=True)
            (actor,) = [process for process in processes if process.name().startswith("ray::Worker")]
            raylet = " ".join(actor.parent().cmdline())
            batch.send_signal(signal.SIGUSR1)
    assert batch.wait() == 130, "".join(log)
    assert re.search(r"value='saved'.*scontrol requeue 77\n", "".join(log), re.DOTALL)
    wait_until(lambda: all(map(gone, processes)))
    assert not list(home.iterdir()) and "GPU,2" in raylet


@pytest.mark.slow
def test_a_submitted_job_joins_its_cluster_despite_the_users_files(tmp_path):
    for name in ("pipeline.py", "cluster.py"):
        (tmp_path / name).write_text("raise SystemExit('the user\\'s own file was imported')")
    # A console script's folder, and not the working directory, leads its path.
    driver = [sys.executable, "-E", ROOT / "tests/cluster/toy_driver.py", "quick"]
    with LocalCluster(job_server=True) as cluster:
        cluster.add_node("worker")
        done = subprocess.run(
            [BIN / "ray", "job", "submit", "--address", cluster.job_address, "--working-dir", tmp_path, "--", *driver],
            env=cluster.environment,
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Started(job_id='second', node='worker')" in done.stdout and str(ROOT / "pipeline") in done.stdout


@pytest.mark.slow
def test_the_tests_own_cluster_contacts_nobody(tmp_path):
    code = """
from tests.cluster.local_cluster import LocalCluster
with LocalCluster(job_server=True) as cluster:
    cluster.add_node("worker")
"""
    subprocess.run([*traced(tmp_path / "trace"), sys.executable, "-c", code], cwd=ROOT, check=True)
    assert_only_loopback(tmp_path / "trace")
