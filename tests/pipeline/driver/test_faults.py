"""Faults in mid-stream, on real Ray processes. The predictions must equal an undisturbed run's, bit for bit."""

import errno
import os
import signal

import psutil
import pytest

import pipeline
from pipeline import files
from tests.cluster.local_cluster import LocalCluster
from tests.pipeline.driver.watching import FAULTY, Watched
from tests.pipeline.lab import deyo, predictions
from tests.shared import ROOT
from tests.waiting import wait_until


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
def test_a_cotta_stream_whose_actor_is_killed_continues_from_its_checkpoint(lab):
    watched = Watched(lab, {"name": f"{FAULTY}:CoTTA", "views": 2, "confidence_threshold": 1.0}, limit=80)
    driver = watched.start("--workers", 1)
    saved = watched.wait_for_checkpoint(driver)
    os.kill(watched.steps()[-1].pid, signal.SIGKILL)
    watched.hurry()
    watched.assert_undisturbed(driver)
    first, second = watched.starts()
    assert first == 0 < saved <= second
    assert lab.results().forward_images.item() == pipeline.load_results(lab.path / "quiet").forward_images.item()


@pytest.mark.slow
def test_a_hang_is_killed_but_a_slow_step_is_not(lab):
    watched = Watched(lab, hang_seconds=3, limit=80)
    watched.order("think", 2)
    driver = watched.start("--workers", 1)
    saved = watched.wait_for_checkpoint(driver, beyond=4)
    watched.order("hang", 70)
    watched.hurry()
    watched.assert_undisturbed(driver)
    assert driver.log().count("hung") == 1
    first, second = watched.starts()
    assert first == 0 < saved <= second


@pytest.mark.slow
def test_an_error_is_tried_three_times_then_stored_while_the_rest_go_on(lab):
    watched = Watched(lab, seeds=[1, 2], limit=20)
    watched.order("out of memory", 16, always=True)
    watched.order("out of memory", 16, seed=2)
    driver = watched.start("--workers", 2)
    assert driver.wait() == 1, driver.log()
    assert [step.position for step in watched.steps(1)].count(16) == 3
    assert lab.counts() == {"done": 1, "failed": 1}
    (failure,) = lab.status()["failures"]
    assert "OutOfMemoryError" in failure["error"]
    assert 'faulty.py", line' in failure["traceback"]

    (watched.control / "1-16.always").unlink()
    saved = watched.saved()
    watched.assert_undisturbed(lab.start("resume", lab.out, "--in-process", cwd=ROOT))
    assert watched.starts()[-1] == saved > 0


@pytest.mark.slow
def test_the_driver_survives_ctrl_c_sigterm_and_kill_9(lab):
    watched = Watched(lab, checkpoint_seconds=600)
    for number in (signal.SIGINT, signal.SIGTERM):
        seen = len(watched.steps())
        driver = watched.start("--workers", 1)
        wait_until(lambda seen=seen: len(watched.steps()) > seen + 2 and lab.counts() == {"running": 1})
        second = deyo("resume", lab.out)
        assert (second.code, "another driver" in second.err) == (2, True)
        processes = psutil.Process(driver.pid).children(recursive=True)
        os.killpg(driver.pid, number)
        assert driver.wait() == 130, driver.log()
        assert "Traceback" not in driver.log()
        assert watched.saved() == watched.steps()[-1].position + 2
        assert lab.counts() == {"pending": 1}
        wait_until(lambda processes=processes: all(map(is_gone, processes)))
    positions = [step.position for step in watched.steps()]
    assert positions == list(range(0, 2 * len(positions), 2))

    watched.changes["checkpoint_seconds"] = 0
    stopped_at, driver = watched.saved(), watched.start("--workers", 1)
    watched.wait_for_checkpoint(driver, beyond=stopped_at)
    processes = psutil.Process(driver.pid).children(recursive=True)
    driver.kill()
    driver.wait()
    assert lab.counts() == {"pending": 1}
    wait_until(lambda: all(map(is_gone, processes)))

    saved = watched.saved()
    watched.hurry()
    watched.changes["threads_per_worker"] = 2  # The stream keeps the one thread that it began with.
    watched.assert_undisturbed(watched.start("--in-process"))
    assert watched.starts()[-1] == saved
    assert lab.results().threads.item() == 1


@pytest.mark.slow
def test_a_stream_outlives_two_of_three_nodes(lab):
    watched = Watched(lab)
    with LocalCluster() as cluster:
        nodes = [cluster.add_node(name) for name in ("a", "b", "c")]
        driver, saves = watched.start("--address", cluster.address, environment=cluster.environment), [0]
        for _ in range(2):
            wait_until(lambda: len(watched.starts()) == len(saves))
            saves.append(watched.wait_for_checkpoint(driver, beyond=watched.starts()[-1]))
            pid = watched.steps()[-1].pid
            (node,) = [node for node in nodes if pid in [actor.pid for actor in node.actors()]]
            node.kill()
            nodes.remove(node)
        watched.hurry()
        watched.assert_undisturbed(driver)
    assert all(start >= saved for start, saved in zip(watched.starts(), saves, strict=True))


@pytest.mark.parametrize("on_ray", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_full_disk_leaves_a_folder_that_resumes(lab, monkeypatch, on_ray):
    watched, fsync = Watched(lab), os.fsync

    def fsync_until_full(descriptor):
        if watched.saved():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    with monkeypatch.context() as full:
        full.setattr(files.os, "fsync", fsync_until_full)
        ended = deyo("run", lab.grid(**watched.changes), "--out", lab.out, *["--in-process"] * (not on_ray))
    assert ended.code == 1
    assert "No space left on device" in ended.err
    assert "deyo resume" in ended.err
    assert not list(lab.out.rglob("*.partial"))
    saved = watched.saved()
    watched.hurry()
    assert f"continues at image {saved}" in deyo("resume", lab.out, "--in-process").err
    assert predictions(lab.out) == watched.undisturbed


@pytest.mark.parametrize("name", ["state", "000000000.predictions"])
def test_a_damaged_checkpoint_is_named_and_its_stream_redone(lab, name):
    watched = Watched(lab, limit=8)
    watched.order("out of memory", 6, always=True)
    lab.run(code=1, **watched.changes)
    (path,) = lab.out.glob(f"streams/*/checkpoint/{name}")
    path.write_bytes(path.read_bytes()[:-1])
    (watched.control / "1-6.always").unlink()
    assert f"{path} is damaged" in deyo("resume", lab.out, "--in-process").err
    assert predictions(lab.out) == watched.undisturbed
