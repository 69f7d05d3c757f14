"""A worker without torch. Its payload is a function, which it calls with the link."""

import os
import warnings
from pathlib import Path

import psutil

from cluster import Failed, Finished, Job, Options, Remark, open_pool
from tests.waiting import wait_until

WORKER = "tests.cluster.toys:Toy"


class Toy:
    def __init__(self):
        self.version = os.environ.get("TOY_VERSION", "1")
        self.jobs = 0
        match os.environ.get("TOY_BROKEN"):
            case "import":
                raise ImportError("No module named 'wheels'")
            case "crash":
                os._exit(1)

    def run(self, function, link):
        self.jobs += 1
        link.jobs = self.jobs
        return function(link)


def toy_pool(**options):
    return open_pool(WORKER, Options(**options))


def job(name, function, **settings):
    return Job(name, lambda: function, **settings)


def run(pool, *jobs):
    for each in jobs:
        pool.submit(each)
    return list(pool.events())


def only(kind, events):
    return [event for event in events if isinstance(event, kind)]


def meet(folder, name, count):
    """Returns only when `count` jobs run side by side."""
    Path(folder, name).touch()
    wait_until(lambda: len(list(Path(folder).iterdir())) >= count)


def gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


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


def assert_each_warning_is_told_once(pool):
    """Two jobs give one warning, from different lines and on different workers."""

    def warn_and_fail(link):
        warnings.warn_explicit("not repeatable", UserWarning, "/somewhere/kernels.py", 1)
        raise ValueError

    def warn_again(link):
        warnings.warn_explicit("not repeatable", UserWarning, "/somewhere/kernels.py", 2)
        warnings.warn_explicit("overflow", RuntimeWarning, "/somewhere/loss.py", 7)

    events = run(pool, job("a", warn_and_fail), job("b", warn_again))
    assert [event.text for event in only(Remark, events)] == [
        "kernels.py:1: UserWarning: not repeatable",
        "loss.py:7: RuntimeWarning: overflow",
    ]
