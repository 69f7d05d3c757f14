"""A running cluster that declares two GPUs."""

import os
import pkgutil

import psutil
import pytest

from cluster import ClusterError, Finished, Job, NeedsWholeGpu, Retrying, Started
from cluster.on_ray.internals import EMBEDDED_DRIVER
from tests.cluster.local_cluster import LocalCluster
from tests.cluster.toys import devices, job, meet, only, results, run, toy_pool
from tests.waiting import wait_until


@pytest.fixture(scope="module")
def address():
    with LocalCluster(cpus=4, gpus=2) as cluster, cluster.joined():
        yield cluster.address


def test_each_actor_gets_its_own(address, tmp_path):
    with toy_pool(address=address) as pool:
        found = results(run(pool, *devices(tmp_path, "ab")))
    assert sorted(found.values()) == [("0", 1, False), ("1", 1, False)]


def test_light_jobs_share_one_while_a_heavy_job_does_not(address, tmp_path):
    with toy_pool(address=address) as pool:
        found = results(run(pool, *devices(tmp_path, ["heavy", "light 1", "light 2"])))
    assert found["heavy"][1:] == (1, False)
    assert found["light 1"] == found["light 2"] == ({"0": "1", "1": "0"}[found["heavy"][0]], 0.5, True)


@pytest.mark.slow
def test_halves(address, tmp_path):
    with toy_pool(address=address, gpus_per_worker=0.5) as pool:
        found = results(run(pool, *devices(tmp_path, "abcd")))
    assert sorted(found.values()) == [("0", 0.5, True)] * 2 + [("1", 0.5, True)] * 2


@pytest.mark.slow
def test_a_gpu_passes_between_heavy_and_light_jobs_by_cost(address):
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


def test_cpu_actors_see_no_gpu_and_start_with_the_environment(address, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", address)
    names = ("CUDA_VISIBLE_DEVICES", "MALLOC_ARENA_MAX", "OMP_NUM_THREADS")
    with toy_pool(gpus_per_worker=0, expected_jobs=1, environment={"MALLOC_ARENA_MAX": "1"}) as pool:
        events = run(pool, job("a", lambda link: [os.environ[name] for name in names]))
    assert events[0] == Started("a", "head") and events[-1].result == ["", "1", "4"]


def test_more_gpus_than_any_node_has_are_refused(address):
    with pytest.raises(ClusterError, match=r"needs 4 GPUs, but .* has 2 GPUs .* Lower gpus_per_worker"):
        toy_pool(address=address, gpus_per_worker=4).__enter__()


def test_a_wrong_token_is_named(address, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "of yesterday's cluster")
    with pytest.raises(ClusterError, match="RAY_AUTH_TOKEN"):
        toy_pool(address=address).__enter__()


@pytest.mark.slow
def test_idle_actors_are_released(address, tmp_path, monkeypatch):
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
def test_it_says_when_others_hold_the_gpus_and_uses_the_callers_own_ray(address, monkeypatch):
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


def test_joining_replaces_nothing_in_ray_and_keeps_its_messages_out_of_the_results(address, capsys):
    before = [pkgutil.resolve_name(target) for target in EMBEDDED_DRIVER]
    with toy_pool(address=address, attempts=1) as pool:
        assert [pkgutil.resolve_name(target) for target in EMBEDDED_DRIVER] == before
        starts = iter([lambda link: os._exit(1), lambda link: 1])
        assert results(run(pool, Job("a", lambda: next(starts)))) == {"a": 1}
        printed = []
        wait_until(lambda: printed.append(capsys.readouterr()) or any("died" in out + err for out, err in printed))
    assert not any(out for out, _ in printed)


@pytest.mark.parametrize("share", [None, pytest.param(0.5, marks=pytest.mark.slow)])
def test_a_job_that_lacks_memory_on_a_share_gets_a_whole_gpu_and_uses_no_attempt(address, share):
    def greedy(link):
        if link.shared_device:
            raise NeedsWholeGpu("no room")
        return link.gpus

    with toy_pool(address=address, gpus_per_worker=share, attempts=1) as pool:
        options = {"light": not share}
        events = run(pool, job("greedy", greedy, **options), job("modest", lambda link: link.gpus, **options))
    assert results(events) == {"greedy": 1, "modest": 0.5}
    assert "now gets a whole one. no room" in only(Retrying, events)[0].reason
