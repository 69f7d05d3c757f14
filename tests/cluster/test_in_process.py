import math
import os
import subprocess
import sys
import threading
import time
import warnings
import weakref

import pytest

from cluster import (
    ClusterError,
    Failed,
    Finished,
    Job,
    Message,
    NeedsWholeGpu,
    Options,
    Remark,
    Retrying,
    Spoiled,
    Started,
    open_pool,
)
from cluster.machine import usable_cores
from tests.cluster.toys import assert_each_warning_is_told_once, job, only, run, toy_pool
from tests.shared import ROOT
from tests.waiting import wait_until


def python(code, **settings):
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_it_works_without_ray_and_says_when_ray_is_needed():
    output = python("""
import sys
sys.modules["ray"] = None
from cluster import ClusterError
from tests.cluster.toys import *
with toy_pool(in_process=True) as pool:
    print(run(pool, job("a", lambda link: 42))[-1])
try:
    toy_pool().__enter__()
except ClusterError as error:
    print(error)
""")
    assert "result=42" in output and "Ray is not installed" in output


@pytest.mark.parametrize(("keys", "end"), [("c", "result=21"), ("q", "quit from the debugger")])
def test_a_breakpoint_works(keys, end):
    code = """
from tests.cluster.toys import *
def work(link):
    half = 21
    breakpoint()
    return half
with toy_pool(in_process=True) as pool:
    print(run(pool, job("a", work))[1])
"""
    output = python(code, input=f"p half * 2\n{keys}\n", env={**os.environ, "PYTHONBREAKPOINT": ""})
    assert "(Pdb) 42" in output and end in output


@pytest.mark.parametrize(
    ("options", "grant"),
    [({}, (usable_cores(), 1, False)), ({"gpus_per_worker": 0, "threads_per_worker": 7}, (7, 0, False))],
)
def test_what_the_job_may_use(options, grant):
    with toy_pool(in_process=True, **options) as pool:
        events = run(pool, job("a", lambda link: (link.threads, link.gpus, link.shared_device), light=True))
    assert events[-1].result == grant


def test_stop_lets_the_running_job_save_and_starts_no_other():
    def work(link):
        link.send("running")
        wait_until(lambda: link.stopping)
        link.send("saved")

    events = []
    with toy_pool(in_process=True) as pool:
        pool.submit(job("a", work))
        pool.submit(job("b", work))
        for event in pool.events():
            events.append(event)
            if isinstance(event, Message):
                pool.stop()
    assert events[1:] == [Message("a", "running"), Message("a", "saved"), Finished("a", None)]


def test_a_job_that_ignores_stop_is_left_and_then_unwound(monkeypatch):
    monkeypatch.setattr("cluster.pool.GRACE_SECONDS", 0.1)
    unwound = threading.Event()

    def stubborn(link):
        try:
            link.send("running")
            while True:
                time.sleep(0.01)
        finally:
            unwound.set()

    with toy_pool(in_process=True) as pool:
        pool.submit(job("a", stubborn))
        for event in pool.events():
            if isinstance(event, Message):
                pool.stop()
        assert not unwound.is_set()
    assert unwound.is_set()


def test_an_error_during_the_stop_is_not_held_against_the_job():
    def work(link):
        wait_until(lambda: link.stopping)
        raise OSError("the loader was interrupted too")

    events = []
    with toy_pool(in_process=True, attempts=1) as pool:
        pool.submit(job("a", work))
        for event in pool.events():
            events.append(event)
            pool.stop()
    assert only(Started, events) and not only(Failed | Retrying, events)


def test_the_drivers_own_error_in_a_payload_reaches_the_driver():
    with toy_pool(in_process=True) as pool, pytest.raises(ZeroDivisionError):
        run(pool, Job("a", lambda: 1 / 0))


def test_a_worker_that_cannot_be_imported_is_named():
    with open_pool("nowhere:Worker", Options(in_process=True)) as pool, pytest.raises(ClusterError, match="nowhere"):
        run(pool, job("a", None))


@pytest.mark.parametrize(
    "options",
    [
        {"workers": 0},
        {"threads_per_worker": -1},
        {"attempts": 0},
        {"hang_seconds": math.nan},
        *({"gpus_per_worker": gpus} for gpus in (-1, 1.5, 1e-6, math.nan, math.inf)),
        {"address": "auto", "in_process": True},
    ],
    ids=str,
)
def test_a_bad_request_is_refused_by_name(options):
    with pytest.raises(ClusterError, match=next(iter(options))):
        Options(**options)


def test_a_shared_value_is_not_kept_in_memory():
    with toy_pool(in_process=True) as pool:
        pool.share("weights", lambda: {"large"})
        assert run(pool, job("a", lambda link: weakref.ref(link.fetch("weights"))() is None))[-1].result


def test_a_spoiled_process_fails_its_job_and_starts_no_other():
    def spoil(link):
        link.send("saved")
        raise Spoiled("illegal access")

    with toy_pool(in_process=True) as pool:
        events = run(pool, job("a", spoil), job("b", lambda link: 1))
    assert [type(event) for event in events] == [Started, Message, Failed, Remark]
    assert events[2].error == "illegal access" and "in spoil" in events[2].traceback
    assert "the run stops here" in events[3].text


def test_a_job_that_lacks_memory_on_a_whole_gpu_too_uses_up_its_attempts():
    def greedy(link):
        raise NeedsWholeGpu("no room")

    with toy_pool(in_process=True, attempts=2) as pool:
        events = run(pool, job("a", greedy))
    assert len(only(Started, events)) == 3 and only(Failed, events)[0].error == "no room"


def test_the_drivers_own_warnings_are_left_alone():
    with pytest.warns(UserWarning) as shown:
        with toy_pool(in_process=True) as pool:
            run(pool, job("a", lambda link: 1))
            warnings.warn("meanwhile", stacklevel=1)
        after = threading.Thread(target=warnings.warn, args=["afterwards"])
        after.start()
        after.join()
    assert [str(warning.message) for warning in shown] == ["meanwhile", "afterwards"]


def test_each_warning_reaches_the_driver_once():
    with toy_pool(in_process=True) as pool:
        assert_each_warning_is_told_once(pool)
