"""Which machines the cluster has, and which its autoscaler could add."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import ray
from ray.exceptions import RayError

from cluster.on_ray.internals import HEAD
from cluster.sizing import Machine

MAX_NODES_OF_A_TYPE = 1000


@dataclass(frozen=True)
class Node:
    name: str
    machine: Machine
    alive: bool


@dataclass(frozen=True)
class Autoscaler:
    machines: tuple[Machine, ...] = ()
    """The cluster at its largest. Empty when there is no autoscaler."""
    unknown: bool = False
    """There may be an autoscaler that adds other machines than these."""


def list_nodes() -> dict[str, Node]:
    nodes = {}
    for node in ray.nodes():
        named = node["NodeName"] and node["NodeName"] != node["NodeManagerAddress"]
        name = node["NodeName"] if named else node["NodeManagerHostname"]
        nodes[node["NodeID"]] = Node(name, _machine(node["Resources"]), node["Alive"])
    return nodes


def find_autoscaler() -> Autoscaler:
    """Ray has no call for this, so it is read from the file that the head's autoscaler was started with."""
    context = ray.get_runtime_context()
    port = context.gcs_address.rpartition(":")[2]

    def read_config() -> dict[str, Any] | None:  # Nested, so that Ray sends its code to the head.
        import yaml  # type: ignore[import-untyped, unused-ignore]

        for process in psutil.process_iter(["cmdline"]):
            flags = dict(word.split("=", 1) for word in process.info["cmdline"] or () if "=" in word)
            if "--autoscaling-config" in flags and flags.get("--gcs-address", "").endswith(f":{port}"):
                path = Path(process.cwd(), Path(flags["--autoscaling-config"]).expanduser())
                return dict(yaml.safe_load(path.read_text()))
        # KubeRay's autoscaler lives in another container.
        return {} if {"RAY_CLOUD_INSTANCE_ID", "RAY_USAGE_STATS_KUBERAY_IN_USE"} & set(os.environ) else None

    on_head = any(node["NodeID"] == context.get_node_id() and HEAD in node["Resources"] for node in ray.nodes())
    try:
        if on_head:
            return autoscaler_of(read_config())
        return autoscaler_of(ray.get(ray.remote(num_cpus=0, resources={HEAD: 0.001})(read_config).remote(), timeout=60))
    except (OSError, psutil.Error, RayError):
        return Autoscaler(unknown=True)


def autoscaler_of(config: dict[str, Any] | None) -> Autoscaler:
    """Read the autoscaler's machines from a file such as ray_config.yaml."""
    if config is None:
        return Autoscaler()
    types = config.get("available_node_types", {})
    most = min(config.get("max_workers", MAX_NODES_OF_A_TYPE), MAX_NODES_OF_A_TYPE)
    machines: list[Machine] = []
    for name, kind in types.items():
        count = 1 if name == config.get("head_node_type") else min(kind.get("max_workers", most), most)
        machines += [_machine(kind.get("resources", {}))] * count
    return Autoscaler(tuple(machines), unknown=not types or not all(kind.get("resources") for kind in types.values()))


def _machine(resources: dict[str, float]) -> Machine:
    return Machine(resources.get("CPU", 0), resources.get("GPU", 0), resources.get("memory", float("inf")))
