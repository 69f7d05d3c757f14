"""Handing jobs to a pool, and passing on what comes back."""

import functools
import traceback
from typing import Any

import cluster
from pipeline.driver.jobs import Job
from pipeline.files import Damaged
from pipeline.messages import Display, say
from pipeline.store.lease import Lease


class Schedule:
    def __init__(self, first: list[Job], lease: Lease) -> None:
        self.first, self.lease = first, lease
        self.jobs = {job.name: job for leader in first for job in (leader, *leader.followers)}
        self.display = Display({name: job.cost for name, job in self.jobs.items()})
        self.unsaved: set[str] = set()  # Jobs that have gone on since their last checkpoint.

    def run(self, pool: cluster.Pool) -> None:
        self.pool = pool
        self._submit(*self.first)
        with self.display.bars:
            for event in pool.events():
                if isinstance(event, cluster.Remark):
                    say(event.text)
                else:
                    self._handle(event, self.jobs[event.job_id])

    def _submit(self, *jobs: Job) -> None:
        for job in jobs:
            self.pool.submit(cluster.Job(job.name, functools.partial(job.task, self.pool), job.priority, job.light))

    def _handle(self, event: cluster.Event, job: Job) -> None:
        if isinstance(event, cluster.Retrying | cluster.Finished | cluster.Failed):  # The job has left its worker.
            self.lease.check()
            self.lease.running.pop(job.name, None)
            self.display.paused(job.name)
        match event:
            case cluster.Started():
                self.lease.running[job.name] = 0
                self.unsaved.add(job.name)
                self.display.started(job.name, job.title, job.images)
            case cluster.Progress(_, position):
                self.lease.running[job.name] = position
                self.display.advanced(job.name, position)
            case cluster.Message(_, message):
                self.lease.check()
                job.save(message)
            case cluster.Retrying(_, reason):
                say(f"{job.title} starts again from its last checkpoint: {reason}")
            case cluster.Finished(_, None):  # It was asked to stop.
                if job.saves_on_stop:
                    self.unsaved.remove(job.name)
            case cluster.Finished(_, outcome):
                self._finish(job, outcome)
            case cluster.Failed(_, error, trace):
                self._fail(job, error, trace)

    def _finish(self, job: Job, outcome: Any) -> None:
        try:
            job.finish(outcome)
        except Damaged:
            self._submit(job)  # Its next start names the damage, and begins afresh.
        except OSError:
            raise  # A full disk would fail every job.
        except Exception as error:  # What one method records must not end the other streams.
            self._fail(job, f"its result cannot be stored. {type(error).__name__}: {error}", traceback.format_exc())
        else:
            self._ended(job)
            self._submit(*job.followers)

    def _fail(self, job: Job, error: str, trace: str) -> None:
        self._ended(job, *job.followers)
        job.fail(error, trace)

    def _ended(self, *jobs: Job) -> None:
        for job in jobs:
            self.unsaved.discard(job.name)
            self.display.ended(job.name)
