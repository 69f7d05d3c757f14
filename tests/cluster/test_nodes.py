"""A running cluster: GPUs, nodes that come and go, and nodes that must not be used."""

import os
import time

import psutil
import pytest

from cluster import ClusterError, Failed, Finished, Job, Message, Notice, Retrying, Started
from tests.cluster.local_cluster import LocalCluster, free_port
from tests.cluster.toys import gone, job, meet, only, run, toy_pool, wait_until


@pytest.fixture
def cluster():
    with LocalCluster() as cluster, cluster.joined():
        yield cluster


def devices(tmp_path, names, **settings):
    """Jobs that all run side by side, and say what they were given."""

    def look(name):
        def work(link):
            meet(tmp_path, name, len(names))
            return os.environ["CUDA_VISIBLE_DEVICES"], link.gpus, link.shared_device

        return work

    return [job(name, look(name), light=name.startswith("light"), **settings) for name in names]


def results(events):
    assert not only(Failed, events)
    return {event.job_id: event.result for event in only(Finished, events)}


class TestTwoGpus:
    @pytest.fixture(scope="class")
    def address(self):
        with LocalCluster(cpus=4, gpus=2) as cluster, cluster.joined():
            yield cluster.address

    def test_each_actor_gets_its_own(self, address, tmp_path):
        with toy_pool(address=address) as pool:
            found = results(run(pool, *devices(tmp_path, "ab")))
        assert sorted(found.values()) == [("0", 1, False), ("1", 1, False)]

    def test_light_jobs_share_one_while_a_heavy_job_does_not(self, address, tmp_path):
        with toy_pool(address=address) as pool:
            found = results(run(pool, *devices(tmp_path, ["heavy", "light 1", "light 2"])))
        assert found["heavy"][1:] == (1, False)
        assert found["light 1"] == found["light 2"] == ({"0": "1", "1": "0"}[found["heavy"][0]], 0.5, True)

    @pytest.mark.slow
    def test_halves(self, address, tmp_path):
        with toy_pool(address=address, gpus_per_worker=0.5) as pool:
            found = results(run(pool, *devices(tmp_path, "abcd")))
        assert sorted(found.values()) == [("0", 0.5, True)] * 2 + [("1", 0.5, True)] * 2

    @pytest.mark.slow
    def test_a_gpu_passes_between_heavy_and_light_jobs_by_cost(self, address):
        started = []
        with toy_pool(address=address, gpus_per_worker=2) as pool:
            for name in ("train", "heavy"):
                pool.submit(job(name, lambda link: link.gpus, cost=1))
            for event in pool.events():
                if isinstance(event, Finished):
                    started.append((event.job_id, event.result))
                    if event.job_id == "train":
                        pool.submit(job("long and light", lambda link: link.gpus, cost=10, light=True))
        assert started == [("train", 2), ("long and light", 0.5), ("heavy", 2)]

    def test_cpu_actors_see_no_gpu_and_start_with_the_environment(self, address, monkeypatch):
        monkeypatch.setenv("RAY_ADDRESS", address)
        names = ("CUDA_VISIBLE_DEVICES", "MALLOC_ARENA_MAX", "OMP_NUM_THREADS")
        with toy_pool(gpus_per_worker=0, expected_jobs=1, environment={"MALLOC_ARENA_MAX": "1"}) as pool:
            events = run(pool, job("a", lambda link: [os.environ[name] for name in names]))
        assert events[0] == Started("a", "head") and events[-1].result == ["", "1", "4"]

    def test_more_gpus_than_any_node_has_are_refused(self, address):
        with pytest.raises(ClusterError, match=r"needs 4 GPUs, but .* has 2 GPUs .* Lower gpus_per_worker"):
            toy_pool(address=address, gpus_per_worker=4).__enter__()

    def test_a_wrong_token_is_named(self, address, monkeypatch):
        monkeypatch.setenv("RAY_AUTH_TOKEN", "of yesterday's cluster")
        with pytest.raises(ClusterError, match="RAY_AUTH_TOKEN"):
            toy_pool(address=address).__enter__()

    @pytest.mark.slow
    def test_idle_actors_are_released(self, address, tmp_path, monkeypatch):
        monkeypatch.setattr("cluster.on_ray.pool.IDLE_SECONDS", 0.5)

        def short(link):
            meet(tmp_path, "short", 2)
            (tmp_path / "pid").write_text(str(os.getpid()))

        def long(link):
            meet(tmp_path, "long", 2)
            wait_until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
            wait_until(lambda: not psutil.pid_exists(int((tmp_path / "pid").read_text())))

        with toy_pool(address=address, attempts=1) as pool:
            assert len(results(run(pool, job("short", short), job("long", long)))) == 2

    @pytest.mark.slow
    def test_it_says_when_others_hold_the_gpus_and_uses_the_callers_own_ray(self, address, monkeypatch):
        import ray

        monkeypatch.setattr("cluster.on_ray.pool.NOTICE_SECONDS", 0.5)
        with toy_pool(address=address) as other:
            neighbour = ray.remote(num_gpus=2)(type("Neighbour", (), {"up": lambda self: None})).remote()
            ray.get(neighbour.up.remote())
            with toy_pool() as pool:
                pool.submit(job("a", lambda link: 1))
                events = pool.events()
                assert "busy with other work" in next(events).text
                ray.kill(neighbour)
                assert results(list(events)) == {"a": 1}
            assert ray.is_initialized() and run(other) == []


def test_a_job_moves_on_when_its_node_is_lost_and_waits_for_a_new_one(cluster):
    def work(link):
        link.send("checkpoint")
        with link.patient():
            time.sleep(600)

    events = []
    first = cluster.add_node("first")
    with toy_pool(address=cluster.address, attempts=1) as pool:
        pool.share("weights", bytes(1 << 20))
        pool.submit(Job("a", lambda: (lambda link: len(link.fetch("weights"))) if events else work))
        for event in pool.events():
            events.append(event)
            if isinstance(event, Message):
                [actor] = first.actors()
                first.kill()
                assert gone(actor)
            elif isinstance(event, Notice) and "are gone" in event.text:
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
            if isinstance(event, Notice) and "on stale has version 0.9" in event.text:
                (tmp_path / "refused").touch()
    assert {event.node for event in only(Started, events)} == {"fresh"} and len(results(events)) == 3


@pytest.mark.slow
def test_a_node_where_the_worker_cannot_be_built_is_refused_with_the_cause(cluster):
    cluster.add_node("bare", environment={"TOY_BROKEN": "1"})
    with toy_pool(address=cluster.address) as pool, pytest.raises(ClusterError, match=r"on bare: .* 'wheels'"):
        run(pool, job("a", None))


@pytest.mark.parametrize("address", ["head", "http://127.0.0.1:8265", "ray://head:10001", "head:99999"])
def test_an_address_of_the_wrong_form_is_refused(address):
    with pytest.raises(ClusterError, match="HOST:PORT"):
        toy_pool(address=address).__enter__()


def test_an_address_where_nothing_answers_is_refused():
    with pytest.raises(ClusterError, match="No Ray cluster answers"):
        toy_pool(address=f"127.0.0.1:{free_port()}").__enter__()
