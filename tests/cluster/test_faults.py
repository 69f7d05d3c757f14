"""Real actors that die, freeze and hang."""

import os
import signal
import threading
import time

import psutil
import pytest

from cluster import Failed, Finished, Job, Message, Remark, Retrying, Spoiled, Started
from tests.cluster.toys import assert_each_warning_is_told_once, gone, job, only, run, toy_pool
from tests.waiting import wait_until

HANG_SECONDS = 2


@pytest.fixture(scope="module")
def pool():
    with toy_pool(address="local", workers=1, attempts=1, hang_seconds=HANG_SECONDS) as pool:
        yield pool


def die(link):
    os.kill(os.getpid(), signal.SIGKILL)


def freeze(link):
    os.kill(os.getpid(), signal.SIGSTOP)


def deadlock(link):
    threading.Event().wait()


def sleep_for_ever(link):
    while True:
        time.sleep(0.1)


def freeze_in_a_download(link):
    with link.patient():
        freeze(link)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (die, "died"),
        (freeze, "no answer"),
        (deadlock, "silent and idle"),
        pytest.param(sleep_for_ever, "silent and idle", marks=pytest.mark.slow),
        pytest.param(freeze_in_a_download, "no answer", marks=pytest.mark.slow),
    ],
)
def test_a_lost_actor_is_replaced_and_uses_no_attempt(pool, tmp_path, fault, words):
    saved = []

    def first_run(link):
        link.send(os.getpid())
        wait_until((tmp_path / "saved").exists)
        fault(link)

    pool.submit(Job("a", lambda: (lambda link: "resumed") if saved else first_run))
    events = []
    for event in pool.events():
        events.append(event)
        if isinstance(event, Message):
            saved.append(psutil.Process(event.value))
            (tmp_path / "saved").touch()
    assert [type(event) for event in events] == [Started, Message, Retrying, Started, Finished]
    assert words in events[2].reason and events[-1].result == "resumed"
    wait_until(lambda: gone(saved[0]))


def test_a_job_that_always_kills_its_actor_fails(pool, capfd):
    events = run(pool, job("killer", die), job("other", lambda link: 1))
    [failed] = only(Failed, events)
    assert failed.job_id == "killer" and "lost its worker 2 times" in failed.error
    assert only(Finished, events) == [Finished("other", 1)]
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
def test_a_job_that_always_hangs_fails_and_shows_where(pool):
    [failed] = only(Failed, run(pool, job("stuck", deadlock)))
    assert "hung" in failed.error and "in deadlock" in failed.traceback


def test_a_job_that_gets_on_outlives_many_deaths(pool):
    def work(link):
        link.send(os.getpid())
        with link.patient():
            time.sleep(600)

    deaths = 0
    pool.submit(Job("unlucky", lambda: work if deaths < 3 else lambda link: "done"))
    for event in pool.events():
        if isinstance(event, Message):
            os.kill(event.value, signal.SIGKILL)
            deaths += 1
    assert event == Finished("unlucky", "done")


@pytest.mark.slow
def test_a_slow_step_a_download_and_a_slow_driver_are_no_hang(pool):
    long = HANG_SECONDS + 1.5

    def work(link):
        end = time.monotonic() + long
        while time.monotonic() < end:
            sum(range(1000))
        with link.patient():
            time.sleep(long)
        link.send("slow to write")
        link.send("waits meanwhile")

    pool.submit(job("slow", work))
    kinds = []
    for event in pool.events():
        kinds.append(type(event))
        if event == Message("slow", "slow to write"):
            time.sleep(long)
    assert kinds == [Started, Message, Message, Finished]


def test_an_actor_given_up_for_dead_is_heard_no_more(pool, tmp_path):
    def zombie(link):
        (tmp_path / "pid").write_text(str(os.getpid()))
        freeze(link)
        link.send("from the grave")

    starts = iter([zombie, lambda link: link.send("alive")])
    pool.submit(Job("a", lambda: next(starts)))
    messages = []
    for event in pool.events():
        if isinstance(event, Retrying):
            os.kill(int((tmp_path / "pid").read_text()), signal.SIGCONT)
        elif isinstance(event, Message):
            messages.append(event.value)
    assert messages == ["alive"]


def test_an_actor_that_dies_while_idle_is_replaced(pool):
    actor = psutil.Process(run(pool, job("a", lambda link: os.getpid()))[-1].result)
    actor.kill()
    wait_until(lambda: gone(actor))
    assert run(pool, job("b", lambda link: 2))[-1] == Finished("b", 2)


def test_what_a_job_prints_reaches_the_driver(pool):
    assert only(Remark, run(pool, job("a", lambda link: print("loss", 0.5)))) == [Remark("loss 0.5")]


def test_progress_that_cannot_travel_is_the_jobs_error(pool):
    [failed] = only(Failed, run(pool, job("a", lambda link: link.progress(threading.Lock()))))
    assert "lock" in failed.error


def test_a_spoiled_actor_is_replaced_and_the_rest_go_on(pool):
    def spoil(link):
        raise Spoiled(str(os.getpid()))

    events = run(pool, job("a", spoil), job("b", lambda link: os.getpid()))
    assert only(Finished, events)[0].result != int(only(Failed, events)[0].error)


def test_each_warning_reaches_the_driver_once(pool):
    assert_each_warning_is_told_once(pool)
