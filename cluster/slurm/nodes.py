"""A Ray cluster over a Slurm allocation. srun starts this module on every node, with the head's address."""

import os
import secrets
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from cluster.jobs import ClusterError, Options
from cluster.mig import sliced_gpus

START_SECONDS = 600
STOP_SECONDS = 20


@contextmanager
def ray_on_all_nodes() -> Iterator[str]:
    """Yields the head's address once the nodes have joined, since a driver sizes its workers by the nodes it finds."""
    # The token keeps other users of these nodes out. The report's address is invalid on purpose, so none is sent.
    os.environ.update(
        RAY_AUTH_TOKEN=secrets.token_hex(32), RAY_USAGE_STATS_ENABLED="0", RAY_USAGE_STATS_REPORT_URL="none"
    )
    ip = os.environ.get("HEAD_IP") or _interface_ip() or socket.gethostbyname(socket.gethostname())
    port = 20000 + int(os.environ["SLURM_JOB_ID"]) % 5000 * 2  # Two jobs may share a node.
    head = ["--head", f"--node-ip-address={ip}", f"--port={port}", f"--ray-client-server-port={port + 1}"]
    address, count = f"{ip}:{port}", int(os.environ["SLURM_JOB_NUM_NODES"])
    srun = ["srun", f"--nodes={count}", "--ntasks-per-node=1", f"--cpus-per-task={_cores()}", "--export=ALL"]
    srun += ["--no-kill", "--kill-on-bad-exit=0", "--wait=0"]  # One node's end must not end the others.
    srun += [sys.executable, "-P", "-m", "cluster.slurm.nodes", address]
    with _ray_start([*head, "--num-cpus=0", "--num-gpus=0", "--include-dashboard=false"]) as leader:
        if not _wait_for_nodes(address, 1, [leader]):  # A node that starts before the head gives up.
            raise ClusterError(f"Ray's head did not start at {address}. Its own messages above say why.")
        # A signal would make srun kill the nodes before they have tidied up. They end when their input does.
        nodes = subprocess.Popen(srun, stdin=subprocess.PIPE)
        try:
            joined = _wait_for_nodes(address, 1 + count, [leader, nodes]) - 1  # The head runs no job.
            if joined < 1:
                raise ClusterError(f"No node joined Ray at {address}. Set HEAD_INTERFACE to a network that they share.")
            if joined < count:
                print(f"Only {joined} of {count} nodes joined Ray. The run goes on with those.", file=sys.stderr)
            yield address
        finally:
            with suppress(subprocess.TimeoutExpired):  # Slurm ends whatever is left.
                nodes.communicate(timeout=STOP_SECONDS + 5)


def _wait_for_nodes(address: str, count: int, services: list[subprocess.Popen[bytes]]) -> int:
    """How many nodes are alive when there are enough, when a service has ended, or when the time is up."""
    from cluster.on_ray.connection import connect

    deadline, alive = time.monotonic() + START_SECONDS, 0

    def waiting() -> bool:
        time.sleep(0.2)
        return alive < count and time.monotonic() < deadline and all(one.poll() is None for one in services)

    while waiting():
        with suppress(ClusterError), connect(Options(address)):
            from cluster.on_ray.survey import list_nodes

            while waiting():
                alive = sum(node.alive for node in list_nodes().values())
    return alive


def _interface_ip() -> str | None:
    """This node's address on the network that HEAD_INTERFACE names, such as ib0."""
    if not (name := os.environ.get("HEAD_INTERFACE")):
        return None
    interfaces = psutil.net_if_addrs().items()
    addresses = {key: each.address for key, all_ in interfaces for each in all_ if each.family == socket.AF_INET}
    if name not in addresses:
        raise ClusterError(f"HEAD_INTERFACE is {name}, but {socket.gethostname()} has only {', '.join(addresses)}.")
    return addresses[name]


def _cores() -> str:
    return os.environ.get("SLURM_CPUS_PER_TASK") or os.environ["SLURM_CPUS_ON_NODE"]


@contextmanager
def _ray_start(options: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    """A Ray node with a temporary folder of its own. Without one, it would make the head's folder and leave it."""
    with tempfile.TemporaryDirectory(prefix="deyo-", dir="/tmp", ignore_cleanup_errors=True) as folder:
        # With this in HOME, a head asks for no cloud metadata.
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        home = {"HOME": folder} if "--head" in options else {}
        command = [sys.executable, "-P", "-m", "ray.scripts.scripts", "start", "--block", f"--temp-dir={folder}"]
        command += ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
        command += [f"--object-store-memory={2 << 30}", *options]
        node = subprocess.Popen(command, env=os.environ | home, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
        try:
            yield node
        finally:
            node.terminate()
            with suppress(subprocess.TimeoutExpired):
                node.wait(STOP_SECONDS)


def _serve(address: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    # Ray would count the whole machine, not the job's share. It finds the GPUs in CUDA_VISIBLE_DEVICES.
    options = [f"--address={address}", f"--num-cpus={_cores()}"]
    if megabytes := int(os.environ.get("SLURM_MEM_PER_NODE", 0)):
        options.append(f"--memory={megabytes << 20}")
    if slices := sliced_gpus():
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(slices)
        options.append(f"--num-gpus={len(slices)}")
    if ip := _interface_ip():
        options.append(f"--node-ip-address={ip}")
    with _ray_start(options) as node:
        while node.poll() is None and not select.select([sys.stdin], [], [], 1)[0]:
            pass


if __name__ == "__main__":
    _serve(sys.argv[1])
