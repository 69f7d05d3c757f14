"""The Slurm jobs that were submitted for a run folder."""

from contextlib import suppress
from dataclasses import asdict
from typing import Any

from cluster import ClusterError
from cluster.slurm import queue
from pipeline.errors import InputError
from pipeline.files import Damaged, read_record, write_record
from pipeline.store.folder import RunFolder
from pipeline.store.lease import Taken, held

SUBMISSIONS = "slurm.json"


def recorded(folder: RunFolder) -> list[str]:
    path = folder.path / SUBMISSIONS
    try:
        return list(read_record(path)["jobs"]) if path.exists() else []
    except Damaged as damage:
        advice = "It holds only the ids of Slurm jobs. Delete it once squeue shows none of this run."
        raise InputError(f"{damage}. {advice}") from None


def record(folder: RunFolder, jobs: list[str]) -> None:
    write_record(folder.path / SUBMISSIONS, {"jobs": jobs})


def states(folder: RunFolder) -> list[queue.State]:
    """Those that Slurm still remembers. Raises `ClusterError` where it cannot be asked."""
    return [state for job in recorded(folder) for state in queue.states(job)]


def described(folder: RunFolder) -> list[dict[str, Any]]:
    """For `status`, which must also work on a machine that only sees the folder."""
    try:
        return [asdict(state) for state in states(folder)]
    except ClusterError as error:
        return [asdict(queue.State(job, None, "UNKNOWN", str(error))) for job in recorded(folder)]


def check_idle(folder: RunFolder) -> None:
    """Refuse a second driver beside queued jobs, or around running shards."""
    with suppress(ClusterError):  # Without Slurm at hand, only the leases can tell.
        runs = {run.path: run for run in (folder, folder.whole)}.values()
        if jobs := " ".join(dict.fromkeys(state.job for run in runs for state in states(run) if state.active)):
            raise InputError(f"Slurm still has jobs for {folder.path}. Wait for them, or end them: scancel {jobs}")
    for shard, holder in held(folder.shards).items():
        raise Taken(shard, holder)
