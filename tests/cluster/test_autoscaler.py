"""Ray's real autoscaler, with the provider that starts its nodes on this machine."""

import json

import pytest
import yaml

from cluster import ClusterError, Remark
from cluster.on_ray.survey import Autoscaler, autoscaler_of
from cluster.sizing import Machine
from tests.cluster.local_cluster import LocalCluster
from tests.cluster.toys import devices, only, results, run, toy_pool
from tests.shared import ROOT
from tests.waiting import free_port


def test_our_launcher_file_offers_its_gpus():
    found = autoscaler_of(yaml.safe_load((ROOT / "ray_config.yaml").read_text()))
    assert found == Autoscaler((Machine(0), *[Machine(8, 1)] * 16))


@pytest.mark.parametrize("config", [{}, {"available_node_types": {"worker": {"resources": {}}}}])
def test_an_autoscaler_that_does_not_list_its_machines_may_offer_anything(config):
    assert autoscaler_of(config).unknown


@pytest.mark.slow
def test_demand_brings_gpu_nodes_to_a_head_without_any(tmp_path):
    from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID

    port, file, meeting = free_port(), tmp_path / "cluster.yaml", tmp_path / "meeting"
    meeting.mkdir()
    worker = {"CPU": 1, "GPU": 1, "object_store_memory": 100 << 20}
    config = {
        "cluster_name": "local",
        "max_workers": 2,
        "upscaling_speed": 4,
        "provider": {
            "type": "external",  # By its own name it needs a file that Ray's wheel lacks.
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "gcs_address": f"127.0.0.1:{port}",
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
            "launch_multiple": True,
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "gpu": {"resources": worker, "node_config": {}, "min_workers": 0, "max_workers": 2},
        },
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        "idle_timeout_minutes": 5,
        **{f"{name}_commands": [] for name in ("setup", "head_setup", "worker_setup", "initialization")},
        **{f"{name}_start_ray_commands": [] for name in ("head", "worker")},
    }
    file.write_text(json.dumps(config))
    variables = {
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": "1",
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "AUTOSCALER_METRIC_PORT": str(free_port()),
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD_NODE_ID,
        "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID,
        "CUDA_VISIBLE_DEVICES": "0",
    }
    head = {"no_monitor": False, "autoscaling_config": str(file), "gcs_server_port": port}
    with LocalCluster(environment=variables, **head) as cluster, cluster.joined():
        with pytest.raises(ClusterError, match=r"has 1 GPUs .* no autoscaler offers more"):
            toy_pool(address=cluster.address, gpus_per_worker=2).__enter__()
        with toy_pool(address=cluster.address) as pool:
            events = run(pool, *devices(meeting, "ab"))
    assert "the autoscaler was asked" in only(Remark, events)[0].text
    assert list(results(events).values()) == [("0", 1, False)] * 2
