"""`--estimate`: the time, memory and disk that a run still needs. It writes no run folder and downloads no weights."""

import functools
import math
import tempfile
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
from rich.filesize import decimal

from cluster import Unfit
from cluster.link import Link, Mailbox
from cluster.sizing import Shape, own_shape
from pipeline.digests import fingerprint
from pipeline.driver.disk_estimate import FRAME, FRAME_ROW, Footprint, footprint, mirror_bytes
from pipeline.driver.launch import Where
from pipeline.driver.ledger import Ledger
from pipeline.driver.planning import Planned, Request, make_plan, try_out
from pipeline.driver.stand_ins import with_stand_ins
from pipeline.errors import InputError
from pipeline.grid.inputs import blaming
from pipeline.messages import counted, say
from pipeline.models.network import built, is_cached, starting_weights
from pipeline.models.state_dicts import to_bytes
from pipeline.plan.scenarios import Scenario
from pipeline.plan.stream import Model, Stream
from pipeline.tracking.database import OWN
from pipeline.tracking.target import Target
from pipeline.worker.actor import Worker
from pipeline.worker.device import device_for, device_name
from pipeline.worker.gpu import require_gpu
from pipeline.worker.rehearsal import Pace, time_stream, time_training
from pipeline.worker.tasks import StreamTask, TrainingTask


@dataclass
class Row:
    """A method's streams on all models, or one model's training."""

    streams: int = 0
    seconds: float = 0.0
    unfiltered_seconds: float = 0.0  # If its filter keeps every image.
    peak_memory_mb: float = 0.0
    guessed: bool = False  # Its filter could not be timed, so both times are the unfiltered one.

    def add(self, seconds: float, unfiltered: float) -> None:
        self.seconds += seconds
        self.unfiltered_seconds += unfiltered


@dataclass
class Estimate:
    heading: str
    device: str = ""
    rows: dict[str, Row] = field(default_factory=dict)
    longest: tuple[float, str] = (0.0, "")
    disk: Counter[str] = field(default_factory=Counter)  # Bytes, by what they hold.
    checkpoint_bytes: int = 0  # The largest.

    def __str__(self) -> str:
        if not self.rows:
            return self.heading
        rows = self.rows.values()
        total = Row(
            sum(row.streams for row in rows),
            sum(row.seconds for row in rows),
            sum(row.unfiltered_seconds for row in rows),
            max(row.peak_memory_mb for row in rows),
        )
        cells = [("Method", "Streams", "Device-hours", "Unfiltered", "Peak memory")]
        for label, row in [*self.rows.items(), ("Total", total)]:
            name = f"{label} *" if row.guessed else label
            hours = _hours(row.seconds), _hours(row.unfiltered_seconds)
            cells.append((name, f"{row.streams:,}", *hours, _size(row.peak_memory_mb * 2**20)))
        width = max(len(label) for label, *_ in cells)
        shares = ", ".join(f"{what} {_size(size)}" for what, size in self.disk.most_common() if size)
        lines = [
            f"{self.heading}, timed on {self.device}",
            "",
            *(label.ljust(width) + "".join(text.rjust(14) for text in rest) for label, *rest in cells),
            "",
            f"Time: {_duration(total.seconds)} for one worker",
            f"Longest stream: {_duration(self.longest[0])} ({self.longest[1]})",
            f"Peak memory: {_size(total.peak_memory_mb * 2**20)} for a worker",
            f"Disk: {_size(self.disk.total())} more in the run folder ({shares})",
            f"Checkpoints: up to {_size(self.checkpoint_bytes)} more for each running stream",
            "",
            "Unfiltered is the time if each method's filter keeps every image.",
        ]
        if any(row.guessed for row in rows):
            lines.append("* Timed without the real images or weights, so its filter is taken to keep every image.")
        return "\n".join(lines)


def estimate_run(request: Request, where: Where) -> Estimate:
    if where.pool.address:
        raise InputError("--estimate times this machine, so it cannot go with --address. Run it on one of the nodes.")
    with tempfile.TemporaryDirectory() as scratch:
        given = with_stand_ins(request, Path(scratch))
        planned = make_plan(given, Path(scratch))
        say("\n".join(planned.plan.briefing))
        try_out(planned, request)
        planned.folder.adopt(planned.plan)
        estimator = _Estimator(planned, Ledger(planned.folder, planned.selected, request.rerun), given is request)
        if estimator.pending:
            estimator.add_work()
            estimator.add_results(Target.of(planned.folder, where.tracking_uri, where.experiment))
            bundled = Path(scratch).glob("*/*/*") if given is request else ()  # Stand-ins go into no run folder.
            estimator.found.disk["data"] = sum(path.stat().st_size for path in bundled)
        return estimator.found


class _Estimator:
    def __init__(self, planned: Planned, ledger: Ledger, real_images: bool) -> None:
        self.planned, self.plan, self.ledger, self.real_images = planned, planned.plan, ledger, real_images
        self.pending = [stream for stream in planned.selected if stream.id in ledger.pending]
        self.found = Estimate(
            f"{self.plan.name}: {ledger.total:,} of {counted(len(planned.selected), 'stream')} to run"
        )
        self.files = dict(planned.files)  # And the weights of the model that is being timed.
        self.fetch, self.worker = self.files.__getitem__, Worker()
        self.paces: dict[Hashable, Pace] = {}
        self.footprints: dict[Hashable, Footprint] = {}
        self.studied: set[Hashable] = set()

    @functools.cached_property
    def shape(self) -> Shape:
        """The threads and the share of a GPU that a worker would have here."""
        threads, gpus = self.plan.execution.threads_per_worker, self.plan.execution.gpus_per_worker
        try:
            shape = own_shape(threads, gpus)
            require_gpu(Link(Mailbox(), shape, self.fetch))
        except Unfit as error:
            raise InputError(str(error)) from None
        return shape

    def add_work(self) -> None:
        """Time each model's jobs, as the workers would get them: shared work once, and no finished stream."""
        device, work = device_for(self.shape.gpus > 0), self.ledger.work()
        if device.type == "cpu" and self.plan.execution.gpus_per_worker is None:
            say("This machine has no GPU. For a GPU's hours, give the same command on a node that has one.")
        cpu = f"the CPU with {counted(self.shape.threads, 'thread')}"
        self.found.device = cpu if device.type == "cpu" else device_name(device)
        for stream in self.pending:
            self.found.rows.setdefault(stream.method.label, Row()).streams += 1
        # Finished computations may be timed too. All that is left could be one image that carries a probe.
        longest = {_kind(job): job for job in sorted([*work, *self.plan.computations], key=lambda job: job.samples)}
        for name, model in {job.model.weights: job.model for job in work}.items():
            real = self._take_weights(model) and self.real_images
            for job in (job for job in work if job.model.weights == name):
                self._add_job(job, longest[_kind(job)], real)
            del self.files[name]
            self.worker.networks.clear()

    def add_results(self, mirror: Target | None) -> None:
        folder, disk, points = self.planned.folder, self.found.disk, 0
        for stream in self.pending:
            if stream.computations:  # The driver looks its predictions up.
                stored = self._footprint(stream, shared := self.ledger.computations[stream.computations[0]])
                if self.ledger.extras(stream).save_weights:  # It gets a copy of the computation's.
                    pace = self.paces.get(_kind(shared))
                    disk["adapted weights"] += pace.state_bytes if pace else folder.adapted_file(shared).stat().st_size
                self.found.rows[stream.method.label].add(stored.seconds, stored.seconds)
                disk["predictions"] += round(stored.bytes)
            else:
                stored = self._footprint(stream, stream)
            points += stored.points
        if mirror and mirror.database == folder.path / OWN:
            disk["MLflow"] = mirror_bytes(self.pending, points, is_new=not mirror.database.exists())
        disk["other"] = FRAME_ROW * len(self.pending)
        if not folder.plan_file.exists():
            disk["other"] += FRAME + len(self.plan.model_dump_json()) + sum(map(len, self.files.values()))

    def _take_weights(self, model: Model) -> bool:
        """Find weights to time the model with, and time its training. Returns whether they are the run's own."""
        if (stored := self.planned.folder.weights(model)).exists():
            self.files[model.weights] = stored.load()
            return True
        at_hand = not model.from_hub or (self.real_images and is_cached(model))
        with blaming(f"models.{model.label}", Exception):
            if at_hand:
                weights = starting_weights(model, self.fetch)
            else:
                with built(model, self.fetch) as network:
                    weights = to_bytes(network.state_dict())
            self.files[model.weights] = weights
            self.found.disk["weights"] += len(weights)
            if model.recipe:
                say(f"Timing the training of {model.label}")
                pace = time_training(TrainingTask(model, self.plan.data, weights), self.shape, self.fetch)
                seconds = pace.fixed + pace.per_image * model.recipe.epochs * model.recipe.part.size
                self.found.rows[f"training {model.label}"] = Row(0, seconds, seconds, pace.peak_memory_mb)
        return at_hand and not model.recipe

    def _add_job(self, job: Stream, timed: Stream, real: bool) -> None:
        if (kind := _kind(job)) not in self.paces:
            say(f"Timing {job.method.label} on {job.model.label} at batch size {job.scenario.batch_size}")
            plain = timed.scenario.model_copy(update={"outliers": None, "stream_speed": None})
            alone = timed.model_copy(update={"scenario": plain, "outlier_parts": (), "probe": None})
            task = StreamTask.of(alone, self.plan, self.plan.execution, job.model.weights)
            with blaming(f"methods.{job.method.label} on {job.model.label} could not be timed", Exception):
                self.paces[kind] = time_stream(task, self.worker, self.shape, self.fetch)
        pace, row = self.paces[kind], self.found.rows.setdefault(job.method.label, Row())
        assert pace.sample
        stored = self._footprint(job, job)
        fixed = pace.fixed + stored.seconds
        if job.method.clean and not (pace.shares_study and (kind, job.seed) in self.studied):
            self.studied.add((kind, job.seed))
            fixed += pace.per_clean_image * job.method.clean.samples
        usage, left = pace.sample.usage, self.ledger.images_left(job)
        forward, backward = (rows / pace.sample.position for rows in (usage.forward_images, usage.backward_images))

        def seconds_at(load: float) -> float:
            """If the steps make this many times the passes of the timed ones."""
            share = _share_of_time(job.scenario, load * forward, load * backward)
            return fixed + load * pace.per_image * (left * share + job.probed_images)

        unfiltered = seconds = seconds_at(1)
        # A filter that drops images saves passes. How many it drops depends on the weights and the images.
        if "selected" in self._sample(job).column_names:
            unfiltered = seconds_at(max(1.0, job.method.passes / max(1.0, forward + backward)))
            if not real:
                seconds, row.guessed = unfiltered, True
        row.add(seconds, unfiltered)
        row.peak_memory_mb = max(row.peak_memory_mb, pace.peak_memory_mb)
        self.found.longest = max(self.found.longest, (seconds, job.title))
        self.found.disk["predictions"] += round(stored.bytes)
        self.found.disk["adapted weights"] += pace.state_bytes if self.ledger.extras(job).save_weights else 0
        self.found.checkpoint_bytes = max(self.found.checkpoint_bytes, pace.state_bytes + round(stored.bytes))

    def _sample(self, job: Stream) -> pa.Table:
        """Some of the job's predictions: the timed ones, or those of a computation that is finished."""
        pace = self.paces.get(_kind(job))
        return pace.sample.predictions if pace and pace.sample else self.planned.folder.predictions(job)

    def _footprint(self, stream: Stream, job: Stream) -> Footprint:
        if (key := (_kind(job), stream.scenario.label, stream.samples)) not in self.footprints:
            self.footprints[key] = footprint(stream, self._sample(job), self.plan, self.fetch)
        return self.footprints[key]


def _kind(job: Stream) -> str:
    """Equal for jobs whose steps cost the same. Any setting may matter, except the learning rate."""
    setup = {key: value for key, value in job.setup.items() if key.startswith(("model.", "method."))}
    return fingerprint([setup | {"method.lr": None}, job.scenario.batch_size])


def _share_of_time(scenario: Scenario, forward: float, backward: float) -> float:
    """What a time limit leaves of a stream's time, if a step has these passes for each image. A missed one has one."""
    if not scenario.stream_speed:
        return 1.0
    cost = max(1.0, forward + scenario.backward_cost * backward)
    period = math.ceil(scenario.stream_speed * cost)
    return (cost + period - 1) / (period * cost)


def _hours(seconds: float) -> str:
    return f"{hours:,.1f}" if (hours := seconds / 3600) >= 1 else f"{hours:.4f}"


def _duration(seconds: float) -> str:
    if seconds < 300:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def _size(size: float) -> str:
    return decimal(round(size))
