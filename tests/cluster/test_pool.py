"""What a driver can count on, on Ray and in process alike."""

import os
import sys
import time
from pathlib import Path

import pytest

from cluster import Failed, Finished, Job, Message, Permanent, Progress, Retrying, Started
from tests.cluster.toys import job, only, run, toy_pool
from tests.waiting import wait_until


@pytest.fixture(scope="module", params=["in process", "ray"])
def pool(request):
    address = None if request.param == "in process" else "local"
    with toy_pool(in_process=not address, address=address, workers=1, attempts=2, version="1") as pool:
        yield pool


def test_costliest_start_first_and_equals_in_order(pool):
    costs = {"a": 1, "b": 5, "c": 1, "d": 3}
    events = run(pool, *(job(name, lambda link: None, cost=cost) for name, cost in costs.items()))
    assert [event.job_id for event in only(Started, events)] == ["b", "d", "a", "c"]


def test_the_worker_is_kept_through_many_jobs(pool):
    events = run(pool, *(job(str(number), lambda link: link.jobs) for number in range(300)))
    counts = [event.result for event in only(Finished, events)]
    assert counts == list(range(counts[0], counts[0] + 300))


def test_messages_are_copies_and_come_in_order_before_the_result(pool):
    def count(link):
        state = []
        for number in range(20):
            state.append(number)
            link.send(state)
        link.send(None)
        return "done"

    events = run(pool, job("count", count))
    assert events[1:] == [
        *(Message("count", list(range(size))) for size in range(1, 21)),
        Message("count", None),
        Finished("count", "done"),
    ]


def test_send_waits_only_for_the_previous_message(pool, tmp_path):
    def send_two(link):
        for name in ("first", "second"):
            link.send(name)
            (tmp_path / name).touch()

    pool.submit(job("two", send_two))
    for event in pool.events():
        if event == Message("two", "first"):
            wait_until((tmp_path / "first").exists)
            time.sleep(0.7)
            assert not (tmp_path / "second").exists()
    assert (tmp_path / "second").exists()


def test_only_the_newest_progress_arrives_while_the_job_runs(pool, tmp_path):
    def steps(link):
        for step in range(100_000):
            link.progress(step)
        wait_until((tmp_path / "seen").exists)

    pool.submit(job("steps", steps))
    values = []
    for event in pool.events():
        if isinstance(event, Progress):
            values.append(event.value)
            if event.value == 99_999:
                (tmp_path / "seen").touch()
    assert values == sorted(set(values)) and values[-1] == 99_999 and len(values) < 1000


def test_jobs_and_shared_values_can_be_added_on_the_way(pool):
    def payload():
        pool.share("weights", lambda: b"w" * 1_000_000)
        pool.share("weights", lambda: b"other")
        return lambda link: len(link.fetch("weights"))

    pool.submit(job("train", lambda link: None))
    results = {}
    for event in pool.events():
        if isinstance(event, Finished):
            results[event.job_id] = event.result
            if event.job_id == "train":
                pool.submit(Job("test", payload))
    assert results == {"train": None, "test": 1_000_000}


def test_a_retry_gets_the_newest_checkpoint_and_a_new_worker(pool):
    saved = []

    def payload():
        checkpoint = list(saved)

        def work(link):
            if not checkpoint:
                link.send(os.getpid())
                raise MemoryError
            return checkpoint[0] != os.getpid(), link.jobs

        return work

    pool.submit(Job("flaky", payload))
    events = []
    for event in pool.events():
        events.append(event)
        if isinstance(event, Message):
            saved.append(event.value)
    assert only(Retrying, events) == [Retrying("flaky", "MemoryError")]
    on_ray = saved[0] != os.getpid()
    assert events[-1] == Finished("flaky", (on_ray, 1))


def test_an_error_fails_after_its_attempts_while_the_rest_go_on(pool):
    def broken_plugin(link):
        raise ValueError("bad shape")

    events = run(pool, job("bad", broken_plugin), job("good", lambda link: 1))
    assert [event.job_id for event in only(Started, events)] == ["bad", "bad", "good"]
    [failed] = only(Failed, events)
    assert failed.error == "ValueError: bad shape" and "in broken_plugin" in failed.traceback
    assert only(Finished, events) == [Finished("good", 1)]


def test_permanent_fails_at_once_with_its_cause(pool):
    def refuse(link=None):
        try:
            Path("/no/such/shard").read_bytes()
        except OSError as error:
            raise Permanent("A shard is missing.") from error

    events = run(pool, job("in the job", refuse), Job("in the payload", refuse))
    assert not only(Retrying, events)
    assert [(event.error, "/no/such/shard" in event.traceback) for event in only(Failed, events)] == [
        ("A shard is missing.", True)
    ] * 2


@pytest.mark.parametrize(
    ("function", "words"), [(lambda link: sys.exit(3), "SystemExit: 3"), (lambda link: link.send(lambda: 0), "pickle")]
)
def test_an_exit_or_a_message_that_cannot_travel_is_the_jobs_error(pool, function, words):
    [failed] = only(Failed, run(pool, job("odd", function)))
    assert words in failed.error


def test_a_job_cannot_be_queued_twice(pool):
    pool.submit(job("once", lambda link: 1))
    with pytest.raises(ValueError, match="already queued"):
        pool.submit(job("once", lambda link: 2))
    assert only(Finished, run(pool)) == [Finished("once", 1)]
