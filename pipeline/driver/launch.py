"""The steps of a run: take the folder, store the plan, compute what is missing, and bring MLflow up to date."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace

import cluster
from pipeline.driver.folder_setup import store_inputs, store_plan
from pipeline.driver.jobs import first_jobs, trainings_alone
from pipeline.driver.ledger import Ledger
from pipeline.driver.planning import Planned, Request, checked_plan, relocated
from pipeline.driver.schedule import Schedule
from pipeline.driver.signals import Interruption
from pipeline.environment import current_version, version
from pipeline.errors import InputError, StreamsFailed, command
from pipeline.messages import counted, say
from pipeline.plan.plan import Execution
from pipeline.plan.selection import chosen
from pipeline.plan.stream import Stream
from pipeline.store import submissions
from pipeline.store.folder import RunFolder
from pipeline.store.lease import Lease, Taken
from pipeline.tracking.choice import target_of_run
from pipeline.tracking.mirror import Mirror, early_process
from pipeline.worker.allocator import heap_settings
from pipeline.worker.openmp import wait_policy

WORKER = "pipeline.worker.actor:Worker"
GATHER_SECONDS = 600


@dataclass(frozen=True)
class Where:
    """Where streams run, and where they are mirrored to."""

    pool: cluster.Options
    tracking_uri: str | None = None
    experiment: str | None = None
    train_only: bool = False  # The streams are left to other jobs.


@dataclass(frozen=True)
class Ending:
    folder: RunFolder
    failed: int
    ui_command: str | None

    def raise_if_failed(self) -> None:
        if self.failed:
            raise StreamsFailed(self.failed, self.folder.path)


def run(request: Request, where: Where) -> Ending:
    with Interruption() as interruption, early_process(where.tracking_uri) as process:
        planned = checked_plan(request)
        submissions.check_idle(planned.folder)
        with Lease(planned.folder.path, say) as lease:
            target = target_of_run(planned.folder, planned.plan, where.tracking_uri, where.experiment, resuming=False)
            mirror = Mirror(planned.folder, target, process)
            ending = _drive(planned, where, mirror, lease, interruption, request.rerun)
        _gather(planned.folder)
        return ending


def resume(folder: RunFolder, where: Where, only: Sequence[str] = ()) -> Ending:
    folder.check_exists()
    folder.check_format()
    with Interruption() as interruption, Lease(folder.path, say) as lease:
        plan = relocated(folder.plan, folder)
        say("\n".join(plan.briefing))
        mirror = Mirror(folder, target_of_run(folder, plan, where.tracking_uri, where.experiment, resuming=True))
        ending = _drive(Planned(folder, plan, {}, chosen(plan, only)), where, mirror, lease, interruption, rerun=False)
    _gather(folder)
    return ending


def _drive(
    planned: Planned, where: Where, mirror: Mirror, lease: Lease, interruption: Interruption, rerun: bool
) -> Ending:
    folder, streams = planned.folder, planned.selected
    folder.settle()
    ledger = Ledger(folder, streams, rerun)
    ledger.on_stored = mirror.update
    store_inputs(planned, ledger)
    store_plan(folder)
    work = ledger.work()
    options = _pool_options(where.pool, folder.plan.execution, work) if work else None
    with cluster.open_pool(WORKER, options) if options else nullcontext() as pool:
        if ledger.rerun:  # Only now, so that a refused address leaves nothing to be computed again.
            folder.save_rerun(ledger.rerun)
        # In process, a CUDA error ends the run. Streams that failed before go last, or one could block the rest.
        failed_before = {s.id: failure for s in streams if where.pool.in_process and (failure := folder.failure(s))}
        for stream in streams:
            folder.clear_failure(stream)
        jobs = first_jobs(ledger, failed_before)
        schedule = Schedule(trainings_alone(jobs) if where.train_only else jobs, lease)
        say(f"{folder.plan.name}: {ledger.total} of {len(streams)} streams to run, in {folder.path}")
        with _wrapping_up(ledger, schedule, mirror, lease):
            ledger.derive_ready(streams)
            if pool:
                interruption.stop = pool.stop
                schedule.run(pool)
            if interruption.happened:
                raise KeyboardInterrupt
            for stream in streams:
                if stream.id in ledger.pending and stream.id in failed_before:  # The run ended before its turn.
                    folder.save_failure(stream, failed_before[stream.id])
    interruption.stop = None
    if interruption.happened:
        mirror.stop()
    else:
        mirror.finish()
    return Ending(folder, ledger.failed, mirror.ui_command)


def _gather(shard: RunFolder) -> None:
    """As a shard ends, bring the whole run's results.parquet and its mirror up to date. Shards take turns at that."""
    if shard.whole.path == shard.path or not shard.whole.plan_file.exists():
        return
    deadline = time.monotonic() + GATHER_SECONDS
    while time.monotonic() < deadline:
        try:
            with Lease((folder := shard.whole).path, say):
                mirror = Mirror(folder, target_of_run(folder, folder.plan, None, None, resuming=True))
                folder.save_plan(folder.plan)
                Ledger(folder, [], rerun=False).write_frame()
                mirror.finish()
                return
        except Taken:
            time.sleep(2)
    say(f"Another process has held {folder.path} for too long. `{command('resume', folder.path)}` completes its files.")


@contextmanager
def _wrapping_up(ledger: Ledger, schedule: Schedule, mirror: Mirror, lease: Lease) -> Iterator[None]:
    """Start the mirror. However the work ends, bring results.parquet up to date and say what is saved."""
    try:
        ledger.write_frame()
        mirror.start()
        yield
        ledger.write_frame()
    except BaseException as error:
        mirror.stop()
        with suppress(OSError, InputError):
            lease.check()
            ledger.write_frame()
        saved = "The work so far is saved."
        if schedule.unsaved:
            running = counted(len(schedule.unsaved), "running job")
            saved = f"Finished streams are saved, but {running} lost the work since the last checkpoint."
        if isinstance(error, KeyboardInterrupt | OSError | cluster.ClusterError):
            say(f"Stopped. {saved} `{command('resume', ledger.folder.path)}` continues the run.")
        if isinstance(error, cluster.ClusterError) and version() != current_version():
            raise InputError(
                "deyo's own source files were edited during the run, so no new worker could join it."
            ) from None
        raise


def _pool_options(options: cluster.Options, execution: Execution, work: list[Stream]) -> cluster.Options:
    return replace(
        options,
        gpus_per_worker=execution.gpus_per_worker,
        threads_per_worker=execution.threads_per_worker,
        hang_seconds=execution.hang_seconds,
        memory_per_worker=max(map(_memory, work)),
        expected_jobs=len(work),
        version=version(),
        environment=heap_settings() | wait_policy(),
    )


def _memory(job: Stream) -> int:
    """Bytes, roughly: torch itself, and the activations that one step keeps."""
    return 2**30 + 4 * job.rows * job.model.activations
