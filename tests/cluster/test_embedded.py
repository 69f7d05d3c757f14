"""The Ray that starts by itself keeps to itself."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from cluster import ClusterError, Finished
from cluster.machine import usable_cores
from tests.cluster.sockets import LOOPBACK, assert_only_loopback, traced
from tests.cluster.toys import gone, job, run, toy_pool
from tests.shared import ROOT
from tests.waiting import wait_until


@contextmanager
def waiting_driver():
    """A driver in the middle of a job, with Ray's processes and the folder that they write to."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        command = [sys.executable, "-m", "tests.cluster.toy_driver", "wait"]
        environment = {**os.environ, "RAY_TMPDIR": folder}
        with subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True, start_new_session=True
        ) as driver:
            try:
                assert any("running" in line for line in iter(driver.stdout.readline, ""))
                assert list(Path(folder).iterdir())
                yield driver, psutil.Process(driver.pid).children(recursive=True), Path(folder)
            finally:
                driver.kill()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.slow
def test_a_signal_to_the_whole_group_leaves_the_actors_time_to_save(number):
    with waiting_driver() as (driver, processes, folder):
        os.killpg(driver.pid, number)
        output = driver.stdout.read()
        assert driver.wait() == 130
        assert "value='saved'" in output and "second" not in output
        assert all(map(gone, processes)) and not list(folder.iterdir())


@pytest.mark.slow
def test_it_listens_on_loopback_and_kill_9_leaves_nothing_not_even_a_frozen_actor():
    with waiting_driver() as (driver, processes, folder):

        def sockets():
            found = []
            for process in [psutil.Process(driver.pid), *processes]:
                with suppress(psutil.NoSuchProcess):  # Ray starts some short-lived helpers.
                    found += process.net_connections("inet")
            return found

        wait_until(lambda: sum(each.status == "LISTEN" for each in sockets()) >= 4)
        assert {each.laddr.ip for each in sockets()} <= LOOPBACK
        processes = [process for process in processes if not gone(process)]
        [actor] = [process for process in processes if process.name().startswith("ray::Worker")]
        actor.suspend()
        driver.kill()
        wait_until(lambda: all(map(gone, processes)))
        assert not list(folder.iterdir())


def test_it_contacts_nobody_leaves_home_alone_and_is_not_misled_by_the_users_files(tmp_path):
    home, work, scripts, trace = (tmp_path / name for name in ("home", "work", "scripts", "trace"))
    for folder in (home, work, scripts):
        folder.mkdir()
    for folder in (work, scripts):
        for name in ("pipeline.py", "cluster.py"):
            (folder / name).write_text("raise SystemExit('the user\\'s own file was imported')")
    # Like a console script: its folder is on the driver's path, but behind the installed packages.
    (scripts / "main.py").write_text(
        "import runpy, sys\nsys.path.append(sys.path.pop(0))\n"
        "runpy.run_module('tests.cluster.toy_driver', run_name='__main__')"
    )
    done = subprocess.run(
        [*traced(trace), sys.executable, scripts / "main.py", "quick"],
        cwd=work,
        env={**os.environ, "HOME": str(home)},
        capture_output=True,
        text=True,
    )
    assert str(Finished("second", (str(home), str(ROOT / "pipeline")))) in done.stdout, done.stderr
    assert done.stderr == "" and not list(home.iterdir())
    assert_only_loopback(trace)


@pytest.mark.slow
def test_it_runs_twice_and_leaves_the_process_as_it_was(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path / ("too long for a socket" * 5)))
    Path(os.environ["RAY_TMPDIR"]).mkdir()
    signals = []
    previous = signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    children = set(psutil.Process().children())
    before = [os.environ.get(name) for name in ("RAY_AUTH_TOKEN", "PYTHONBREAKPOINT")]

    def look(link):
        at_start = psutil.Process(os.getppid()).environ()["MALLOC_ARENA_MAX"]
        return at_start, link.threads, link.gpus, os.environ["CUDA_VISIBLE_DEVICES"], Path.cwd()

    try:
        for arenas in ("1", "2"):
            with toy_pool(expected_jobs=1, gpus_per_worker=0, environment={"MALLOC_ARENA_MAX": arenas}) as pool:
                assert run(pool, job("look", look))[-1].result == (arenas, 1, 0, "", tmp_path)
            signal.raise_signal(signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert len(signals) == 2 and Path.cwd() == tmp_path
    assert [os.environ.get(name) for name in ("RAY_AUTH_TOKEN", "PYTHONBREAKPOINT")] == before
    assert set(psutil.Process().children()) <= children


@pytest.mark.slow
def test_more_than_the_machine_has_is_refused():
    with pytest.raises(ClusterError, match=r"this machine has .* Lower threads_per_worker"):
        toy_pool(gpus_per_worker=0, threads_per_worker=usable_cores() + 1).__enter__()


@pytest.mark.slow
def test_a_node_that_cannot_start_says_so():
    with pytest.raises(ClusterError, match="Ray did not start"):
        toy_pool(environment={"PYTHONHOME": "/nowhere"}).__enter__()
