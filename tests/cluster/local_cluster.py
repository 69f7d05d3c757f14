"""A Ray cluster of several nodes on this machine. It listens on loopback only and contacts nobody.

    with LocalCluster() as cluster:
        first = cluster.add_node("first", cpus=1, gpus=2)
        subprocess.run(["deyo", "run", ..., "--address", cluster.address], env=cluster.environment)
        first.kill()

A driver in this process needs `with cluster.joined():` around it. CPUs and GPUs are only declared. The head has none
unless asked, since the driver lives on it and so it must not be killed.
"""

import os
import secrets
from contextlib import contextmanager
from unittest.mock import patch

import psutil

from cluster import Options
from cluster.on_ray.connection import connect
from cluster.on_ray.node import PRIVATE, LoopbackNode
from tests.waiting import free_port, wait_until

MEMORY = 16 << 30


class LocalNode(LoopbackNode):
    """`kill()` ends all its processes at once, like a machine that is switched off."""

    def actors(self):
        """The processes of the pool's actors on this node."""
        return actors_below(self.pid)


def actors_below(pid):
    """The pool's actors among a process's descendants. For an embedded Ray, give the driver's id."""
    found = []
    for process in psutil.Process(pid).children(recursive=True):
        try:
            if " ".join(process.cmdline()).startswith("ray::Worker"):
                found.append(process)
        except psutil.Error:
            continue
    return found


class LocalCluster:
    def __init__(self, cpus=0, gpus=0, job_server=False, environment=None, **head_settings):
        """With `job_server`, `ray job submit --address` takes `self.job_address`. `environment` is the head's."""
        from ray._private.utils import write_ray_address

        self.nodes = {}
        self._variables = {**PRIVATE, "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        if job_server:
            head_settings |= {"include_dashboard": True, "dashboard_host": "127.0.0.1", "dashboard_port": free_port()}
            head_settings["dashboard_agent_listen_port"] = free_port()  # Or two clusters would want the same one.
        config = {"enable_worker_prestart": False, "enable_metrics_collection": False}
        config |= {"health_check_initial_delay_ms": 1000, "health_check_period_ms": 200}  # Notices a dead node soon.
        head = self._start("head", cpus, gpus, MEMORY, environment or {}, _system_config=config, **head_settings)
        self.address = head["address"]
        # As `ray start` does. Without it, a submitted job joins any cluster that it finds among the processes.
        write_ray_address(self.address, str(self.nodes["head"].folder))
        self.job_address = f"http://{head['dashboard']}" if job_server else None

    @property
    def environment(self):
        """The whole environment for a process that joins."""
        return {**os.environ, **self._variables}

    @contextmanager
    def joined(self):
        """Ray has read its variables by now, so the switch that keeps it on loopback is set by hand."""
        from ray._private import ray_constants

        with patch.dict(os.environ, self._variables), patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):
            yield

    def add_node(self, name, cpus=1, gpus=0, memory=MEMORY, environment=None):
        """Returns when the node is up. `Started.node` is its name, and its actors get `environment`."""
        self._start(name, cpus, gpus, memory, environment or {}, gcs_address=self.address)
        return self.nodes[name]

    def remove_nodes(self):
        """Kill all nodes but the head, and wait until it knows. That is cheaper than starting a new cluster."""
        import ray

        for name in set(self.nodes) - {"head"}:
            self.nodes.pop(name).kill()
        with self.joined(), connect(Options(self.address)):
            wait_until(lambda: sum(node["Alive"] for node in ray.nodes()) == 1)

    def close(self):
        while self.nodes:
            self.nodes.popitem()[1].kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _start(self, name, cpus, gpus, memory, environment, **settings):
        assert name not in self.nodes, f"there has been a node {name} already"
        devices = {"CUDA_VISIBLE_DEVICES": ",".join(map(str, range(gpus)))}  # Ray refuses more GPUs than it lists.
        node = self.nodes[name] = LocalNode(
            self._variables | devices | environment,
            node_name=name,
            num_cpus=cpus,
            num_gpus=gpus,
            memory=memory,
            object_store_memory=300 << 20,
            **settings,
        )
        try:
            return node.wait()
        except BaseException:
            self.close()
            raise
