"""A running cluster: nodes that come and go, and nodes that must not be used."""

import os
import time

import psutil
import pytest

from cluster import ClusterError, Failed, Job, Message, Remark, Retrying, Started, Unfit
from tests.cluster.local_cluster import LocalCluster
from tests.cluster.toys import devices, gone, job, only, results, run, toy_pool
from tests.shared import ROOT
from tests.waiting import free_port, wait_until


@pytest.fixture(scope="module")
def head():
    with LocalCluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(head):
    with head.joined():
        yield head
    head.remove_nodes()


@pytest.mark.slow
def test_a_job_moves_on_when_its_node_is_lost_and_waits_for_a_new_one(cluster):
    def work(link):
        link.send("checkpoint")
        with link.patient():
            time.sleep(600)

    events = []
    first = cluster.add_node("first")
    with toy_pool(address=cluster.address, attempts=1) as pool:
        pool.share("weights", lambda: bytes(1 << 20))
        pool.submit(Job("a", lambda: (lambda link: len(link.fetch("weights"))) if events else work))
        for event in pool.events():
            events.append(event)
            if isinstance(event, Message):
                [actor] = first.actors()
                first.kill()
                assert gone(actor)
            elif isinstance(event, Remark) and "are gone" in event.text:
                cluster.add_node("second")
    assert [event.node for event in only(Started, events)] == ["first", "second"]
    assert only(Retrying, events) == [Retrying("a", "the worker on first died")]
    assert results(events) == {"a": 1 << 20}


@pytest.mark.slow
def test_the_pool_grows_onto_a_node_that_joins(cluster, tmp_path):
    cluster.add_node("early")
    nodes = []
    with toy_pool(address=cluster.address) as pool:
        for each in devices(tmp_path, "ab"):
            pool.submit(each)
        for event in pool.events():
            assert not isinstance(event, Retrying)
            if isinstance(event, Started):
                nodes.append(event.node)
                if "late" not in cluster.nodes:
                    cluster.add_node("late")
    assert nodes == ["early", "late"]


@pytest.mark.slow
def test_a_node_with_another_version_is_refused_by_name(cluster, tmp_path):
    def until_refused(link):
        wait_until((tmp_path / "refused").exists)

    cluster.add_node("stale", environment={"TOY_VERSION": "0.9"})
    with (
        toy_pool(address=cluster.address, version="1") as pool,
        pytest.raises(ClusterError, match=r"on stale has version 0\.9, but the driver has 1\."),
    ):
        run(pool, job("a", until_refused))

    cluster.add_node("fresh")
    events = []
    with toy_pool(address=cluster.address, version="1") as pool:
        for name in "abc":
            pool.submit(job(name, until_refused))
        for event in pool.events():
            events.append(event)
            if isinstance(event, Remark) and "on stale has version 0.9" in event.text:
                (tmp_path / "refused").touch()
    assert {event.node for event in only(Started, events)} == {"fresh"} and len(results(events)) == 3


@pytest.mark.slow
def test_nodes_where_no_worker_starts_are_refused_each_with_its_cause(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("cluster.on_ray.capacity.MAX_FAILED_STARTS", 2)
    monkeypatch.chdir(ROOT / "docs")  # Ray would offer the checkout to every node.
    (tmp_path / "cluster.py").write_text("raise ImportError('not installed')")
    cluster.add_node("empty", environment={"PYTHONPATH": str(tmp_path)})
    cluster.add_node("bare", environment={"TOY_BROKEN": "import"})
    cluster.add_node("shaky", environment={"TOY_BROKEN": "crash"})
    with toy_pool(address=cluster.address) as pool, pytest.raises(ClusterError) as refusal:
        run(pool, job("a", None), job("b", None))
    for cause in ("on empty: ImportError: not installed", "on bare: ImportError: No module", "keep dying on shaky"):
        assert cause in str(refusal.value)


@pytest.mark.parametrize("address", ["head", "http://127.0.0.1:8265", "ray://head:10001", "head:99999"])
def test_an_address_of_the_wrong_form_is_refused(address):
    with pytest.raises(ClusterError, match="HOST:PORT"):
        toy_pool(address=address).__enter__()


def test_an_address_where_nothing_answers_is_refused():
    with pytest.raises(ClusterError, match="No Ray cluster answers"):
        toy_pool(address=f"127.0.0.1:{free_port()}").__enter__()


@pytest.mark.slow
@pytest.mark.alone
def test_rays_memory_killer_uses_up_attempts():
    def greedy(link):
        hoard = []
        while len(hoard) < 60:
            hoard.append(b"x" * (50 << 20))
            time.sleep(0.02)
        time.sleep(5)

    memory = psutil.virtual_memory()
    if memory.available < 6 << 30:
        pytest.skip("needs 6 GB of free memory")
    threshold = (memory.total - memory.available + (1500 << 20)) / memory.total
    with (
        LocalCluster(cpus=1, environment={"RAY_memory_usage_threshold": str(threshold)}) as tight,
        tight.joined(),
        toy_pool(address=tight.address, attempts=2) as pool,
    ):
        events = run(pool, job("greedy", greedy))
    assert len(only(Started, events)) == 2 and "out of memory" in only(Failed, events)[0].error


@pytest.mark.slow
def test_a_node_that_cannot_run_the_jobs_does_not_drain_the_queue(cluster, tmp_path):
    def needs_the_mount(link):
        if "NO_MOUNT" in os.environ:
            (tmp_path / "refused").touch()
            raise Unfit("there is no /data.")
        wait_until((tmp_path / "refused").exists)

    cluster.add_node("bare", environment={"NO_MOUNT": "1"})
    cluster.add_node("mounted")
    with toy_pool(address=cluster.address) as pool:
        events = run(pool, *(job(name, needs_the_mount) for name in "abcd"))
    assert len(results(events)) == 4
    assert [event.node for event in only(Started, events)].count("bare") == 1
    assert any("On bare, there is no /data." in event.text for event in only(Remark, events))


@pytest.mark.slow
def test_a_node_that_always_raises_is_named_and_costs_no_attempt(cluster, tmp_path):
    """The good node is held up until the bad one has had the last job, which needs both its attempts elsewhere."""
    names = "abcde"

    def work(name):
        def attempt(link):
            if "BAD_GPU" in os.environ:
                (tmp_path / f"bad-{name}").touch()
                raise RuntimeError("uncorrectable ECC error")
            wait_until((tmp_path / "bad-e").exists)
            if name == "e" and not (tmp_path / "flaked").exists():
                (tmp_path / "flaked").touch()
                raise OSError("a passing fault")

        return attempt

    cluster.add_node("faulty", environment={"BAD_GPU": "1"})
    cluster.add_node("sound")
    with toy_pool(address=cluster.address, attempts=2) as pool:
        events = run(pool, *(job(name, work(name)) for name in names))
    assert results(events).keys() == set(names)
    [notice] = [event for event in only(Remark, events) if "failed on" in event.text]
    assert "3 jobs failed on faulty" in notice.text and "uncorrectable ECC error" in notice.text
    assert [event.node for event in only(Started, events) if event.job_id == "e"] == ["faulty", "sound", "sound"]
    assert {event.node for event in only(Started, events[events.index(notice) :])} == {"sound"}


@pytest.mark.slow
def test_a_job_that_fails_everywhere_is_tried_on_each_node_and_blames_none(cluster):
    cluster.add_node("one")
    cluster.add_node("two")
    with toy_pool(address=cluster.address, workers=1) as pool:
        events = run(pool, job("broken", lambda link: 1 / 0))
    first, second, _ = only(Started, events)
    assert first.node != second.node and "ZeroDivisionError" in only(Failed, events)[0].error
    assert not [event for event in only(Remark, events) if "without that node" in event.text]
