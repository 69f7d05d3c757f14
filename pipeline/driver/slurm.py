"""`deyo submit`: store the plan and the weights on the login node, and queue jobs that resume them.

The jobs read no grid file and download nothing. So they need no network, and a later edit cannot reach some of them.
"""

import itertools
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from cluster.slurm import queue
from pipeline.driver.folder_setup import store_inputs, store_plan
from pipeline.driver.jobs import TrainingJob, first_jobs
from pipeline.driver.launch import Where
from pipeline.driver.ledger import Ledger
from pipeline.driver.planning import Request, checked_plan, placed_in
from pipeline.errors import InputError, command
from pipeline.messages import counted, say
from pipeline.plan.selection import dealt, groups_of
from pipeline.store import submissions
from pipeline.store.folder import RunFolder
from pipeline.store.lease import Lease, held
from pipeline.tracking.choice import target_of_run
from pipeline.tracking.target import VARIABLE

DEFAULT_JOBS = 8


@dataclass(frozen=True)
class Order:
    """What to ask Slurm for: an array of `jobs` tasks, or Ray over `nodes` nodes."""

    jobs: int | None = None
    nodes: int | None = None
    options: Sequence[str] = ()
    only_print: bool = False

    def __post_init__(self) -> None:
        if self.jobs and self.nodes:
            raise InputError("--jobs submits an array, and --nodes one allocation. Give one of the two.")
        for key in set(map(queue.key_of, self.options)) & {"array", "nodes", "wrap"}:
            raise InputError(f"--slurm {key} is for deyo to set. Give --jobs N or --nodes N.")


def submit_run(request: Request, where: Where, order: Order) -> None:
    planned = checked_plan(request)
    folder = planned.folder
    active = [state for state in submissions.states(folder) if state.active]
    whole = next((state for state in active if state.task is None), None)
    if request.rerun or (order.nodes and not whole):
        submissions.check_idle(folder)
    if whole:
        say(f"Job {whole.job} is {whole.state.lower()} for {folder.path}, so nothing is submitted.")
        return
    busy = {folder.shard(state.task or 0) for state in active} | held(folder.shards).keys()

    with _Sender(folder, order) as sender, Lease(folder.path, say):
        target_of_run(folder, planned.plan, where.tracking_uri, where.experiment, resuming=False)
        if where.tracking_uri:  # The jobs inherit it. In a script, its password would be kept and shown.
            os.environ[VARIABLE] = where.tracking_uri
        ledger = Ledger(folder, planned.selected, request.rerun)
        store_inputs(planned, ledger)
        (folder.path / "logs").mkdir(exist_ok=True)
        only, shares = [f"--only={condition}" for condition in request.only], {}
        if order.nodes and ledger.pending:
            workers = [f"--workers={where.pool.workers}"] if where.pool.workers else []
            sender.send(counted(ledger.total, "stream"), only + workers, on_ray=True)
        elif shares := _share_out(ledger, order.jobs or DEFAULT_JOBS, busy):
            if any(isinstance(job, TrainingJob) for job in first_jobs(ledger, {})):
                sender.after = sender.send("training", ["--train", *only])
            array = f"{','.join(map(str, sorted(shares)))}%{order.jobs or DEFAULT_JOBS}"
            streams = counted(sum(map(len, shares.values())), "stream")
            sender.send(f"{streams} in {counted(len(shares), 'task')}", ["--shard"], array=array)
        else:
            say("Nothing to submit: every stream is finished" + (" or has a job in the queue." if busy else "."))

        # Slurm has the jobs, and holds them back. Had it refused one, the folder would still show what it did.
        queued = {state.job for state in active}
        kept = [job for job in submissions.recorded(folder) if job.partition(";")[0] in queued]
        submissions.record(folder, [*kept, *sender.jobs])
        store_plan(folder)
        if ledger.rerun:
            folder.save_rerun(ledger.rerun)
        for number, ids in shares.items():
            with Lease((shard := RunFolder(folder.shard(number))).path, say):
                shard.save_plan(placed_in(folder.plan, shard, shard=ids, run_id="", tracking_uri="none"))
        ledger.write_frame()  # It may hold an earlier grid's results, and a job may not end for days.
    say(f"`{command('status', folder.path)}` shows how far the run is. The jobs write to {folder.path / 'logs'}.")


class _Sender:
    """Its jobs may start when the `with` block ends. After an error, they are taken back."""

    def __init__(self, folder: RunFolder, order: Order) -> None:
        self.folder, self.order = folder, order
        self.after: str | None = None  # The job that must succeed first.
        self.jobs: dict[str, str] = {}  # What each is for, by its id.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        for job, what in self.jobs.items():
            if error:
                queue.cancel(job)
                continue
            if "hold" not in map(queue.key_of, self.order.options):
                queue.release(job)
            say(f"Submitted job {job}: {what}.")

    def script(self, flags: list[str], on_ray: bool = False, array: str | None = None) -> str:
        plan = self.folder.plan
        defaults = {
            "job-name": "deyo-" + re.sub(r"[^\w-]+", "-", plan.name),
            **({"nodes": str(self.order.nodes), **queue.WHOLE_NODES} if on_ray else queue.ONE_GPU),
            **({"gres": ""} if plan.execution.gpus_per_worker == 0 else {}),
            **queue.ENDURING,
            "chdir": str(self.folder.path),  # Then a % in its name is not taken for a pattern of `output`.
            "output": "logs/%A_%a.log" if array else "logs/%j.log",
            "array": array or "",
        }
        directives = dict(queue.overridden(defaults, self.order.options))
        if not self.order.only_print:
            directives["hold"] = None
        if self.after:  # The training has waited for any dependency of the user's.
            directives["dependency"] = f"afterok:{self.after}"
            directives["kill-on-invalid-dep"] = "yes"
        words = [sys.executable, "-P", "-m", "deyo_command", "job", str(self.folder.path), *flags]
        return queue.script(directives, words, on_ray=on_ray, array=bool(array))

    def send(self, what: str, flags: list[str], on_ray: bool = False, array: str | None = None) -> str:
        text = self.script(flags, on_ray, array)
        if self.order.only_print:
            say(f"The script for {what}:")
            print(text, flush=True)
            return "THE_TRAINING_JOB"
        self.jobs[job := queue.submit(text)] = what
        return job.partition(";")[0]


def _share_out(ledger: Ledger, jobs: int, busy: set[Path]) -> dict[int, list[str]]:
    """The pending streams of each task. The `busy` shards keep theirs."""
    folder, left = ledger.folder, set(ledger.pending)
    for shard in map(RunFolder, busy):
        if shard.plan_file.exists():
            left -= {stream.id for stream in shard.plan.own_streams}
    groups = [group._replace(ids=ids) for group in groups_of(folder.plan) if (ids := group.ids & left)]
    free = (number for number in itertools.count() if folder.shard(number) not in busy)
    return {number: sorted(share) for share, number in zip(dealt(groups, jobs), free, strict=False)}
