"""`deyo submit`: store the plan and the weights on the login node, and queue jobs that resume them.

The jobs read no grid file and download nothing. So they need no network, and a later edit cannot reach some of them.
"""

import os
import re
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cluster.slurm import queue
from pipeline.driver import launch
from pipeline.driver.jobs import TrainingJob, first_jobs
from pipeline.driver.ledger import Ledger
from pipeline.driver.mirroring import VARIABLE, artifacts_of, open_mirror
from pipeline.driver.planning import Request, checked_plan, placed_in
from pipeline.errors import InputError, command
from pipeline.messages import counted, say
from pipeline.plan.selection import dealt, groups_of
from pipeline.store import submissions
from pipeline.store.folder import RunFolder
from pipeline.store.lease import Lease, Taken

DEFAULT_JOBS = 8
GATHER_SECONDS = 600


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


def submit(request: Request, where: launch.Where, order: Order) -> None:
    if request.rerun and order.only_print:
        raise InputError("--rerun erases results when the jobs are submitted, so it cannot go with --print.")
    planned = checked_plan(request)
    folder = planned.folder
    active = [state for state in submissions.states(folder) if state.active]
    whole = next((state for state in active if state.task is None), None)
    if request.rerun or (order.nodes and not whole):
        submissions.check_idle(folder)
    if whole:
        say(f"Job {whole.job} is {whole.state.lower()} for {folder.path}, so nothing is submitted.")
        return
    if any(not (shard / "weights").is_symlink() for shard in folder.shards) and not order.nodes:
        raise InputError(
            f"{folder.path} holds shards that `deyo submit` did not make. Go on as before, or choose another --out."
        )

    with Lease(folder.path, say):
        open_mirror(folder, planned.plan, where.tracking_uri, where.experiment, resuming=False)
        if where.tracking_uri:  # The jobs inherit it. In a script, its password would be kept and shown.
            os.environ[VARIABLE] = where.tracking_uri
        ledger = Ledger(folder, planned.selected, request.rerun)
        sender = _Sender(folder, order)
        if not order.only_print:  # A refusal must come before any result is erased.
            queue.check(sender.script([], on_ray=bool(order.nodes)))
        launch.store_inputs(planned, ledger)
        queued = {state.job for state in active}
        submissions.record(folder, [job for job in submissions.recorded(folder) if job.partition(";")[0] in queued])
        for stream in ledger.redone:
            folder.clear(stream)
        ledger.write_frame()  # It may hold erased results or an earlier grid's, and a job may not end for days.
        (folder.path / "logs").mkdir(exist_ok=True)
        only = [f"--only={condition}" for condition in request.only]
        if order.nodes and ledger.pending:
            workers = [f"--workers={where.pool.workers}"] if where.pool.workers else []
            sender.send(counted(ledger.total, "stream"), only + workers, on_ray=True)
        elif shares := _share_out(ledger, order.jobs or DEFAULT_JOBS, busy={state.task for state in active}):
            for number, ids in shares.items():
                _make_shard(folder, number, ids)
            if any(isinstance(job, TrainingJob) for job in first_jobs(ledger, {})):
                sender.after = sender.send("training", ["--train", *only])
            array = f"{','.join(map(str, sorted(shares)))}%{order.jobs or DEFAULT_JOBS}"
            streams = counted(sum(map(len, shares.values())), "stream")
            sender.send(f"{streams} in {counted(len(shares), 'task')}", ["--shard"], array=array)
        else:
            say("Nothing to submit: every stream is finished" + (" or has a job in the queue." if active else "."))
    say(f"`{command('status', folder.path)}` shows how far the run is. The jobs write to {folder.path / 'logs'}.")


class _Sender:
    def __init__(self, folder: RunFolder, order: Order) -> None:
        self.folder, self.order = folder, order
        self.after: str | None = None  # The job that must succeed first.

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
        job = queue.submit(text)
        submissions.record(self.folder, [*submissions.recorded(self.folder), job])
        say(f"Submitted job {job}: {what}.")
        return job.partition(";")[0]


def _share_out(ledger: Ledger, jobs: int, busy: set[int | None]) -> dict[int, list[str]]:
    """The pending streams of each shard. Work stays in the shard that has begun it, and queued shards are let be."""
    folder = ledger.folder
    queued = {name for number in busy for name in RunFolder(folder.shard(number or 0)).plan.shard or ()}
    numbers = {shard: int(shard.name.removeprefix("shard-")) for shard in folder.shards}
    streams = {stream.id: stream for stream in folder.plan.streams + folder.plan.computations}
    shares: dict[int, list[str]] = {}
    fresh = []
    for group in groups_of(folder.plan):
        if ids := sorted(group.ids & ledger.pending - queued):
            homes = {numbers.get(folder.directory(streams[name]).parents[1]) for name in group.ids} - busy
            if begun := [number for number in homes if number is not None]:
                shares.setdefault(min(begun), []).extend(ids)
            else:
                fresh.append(group._replace(ids=set(ids)))
    free = [number for number in range(jobs + len(busy)) if number not in busy]
    for number, share in zip(free, dealt(fresh, jobs), strict=False):
        shares.setdefault(number, []).extend(sorted(share))
    return shares


def _make_shard(folder: RunFolder, number: int, ids: list[str]) -> None:
    """A run folder of its own, so that each has one writer. It reads the weights and the files of the whole run."""
    shard = RunFolder(folder.shard(number))
    with Lease(shard.path, say):
        for name in ("weights", "files"):
            (folder.path / name).mkdir(exist_ok=True)
            if not (shard.path / name).is_symlink():
                (shard.path / name).symlink_to(f"../{name}")
        shard.save_plan(placed_in(folder.plan, shard, shard=ids, run_id="", tracking_uri="none"))


def gather(path: Path) -> None:
    """Bring the whole run's results.parquet and its mirror up to date. Each task does so as it ends, one at a time."""
    deadline = time.monotonic() + GATHER_SECONDS
    while time.monotonic() < deadline:
        try:
            with Lease(path, say):
                folder = RunFolder(path)
                mirror = open_mirror(folder, folder.plan, None, None, resuming=True)
                Ledger(folder, [], rerun=False).write_frame()
                mirror.start()
                mirror.close(partial(artifacts_of, folder), wait=True)
                return
        except Taken:
            time.sleep(2)
    say(f"Another process has held {path} for too long. `{command('sync', path)}` completes its mirror.")
