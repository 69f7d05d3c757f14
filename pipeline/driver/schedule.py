"""Handing streams and trainings to a pool, and storing what comes back."""

import functools
from collections import defaultdict
from dataclasses import replace
from typing import Any

import cluster
from pipeline.driver.ledger import Results
from pipeline.errors import InputError
from pipeline.messages import Display, say
from pipeline.plan.stream import Model, Stream
from pipeline.store.checkpoints import Checkpoint, Checkpoints
from pipeline.store.files import Damaged
from pipeline.store.lease import Lease
from pipeline.store.outcomes import Result
from pipeline.store.weights import StoredWeights
from pipeline.worker.tasks import Epoch, StreamTask, TrainingTask


class Schedule:
    """A stream waits for its model's training, and a derived stream for its computations."""

    def __init__(self, results: Results, lease: Lease, streams: list[Stream]) -> None:
        self.results, self.lease, self.folder, self.plan = results, lease, results.folder, results.plan
        self.pending = {stream.id: stream for stream in streams if not results.is_done(stream)}
        self.total, self.failed = len(self.pending), 0
        self.jobs = {job.id: job for job in results.work_for(streams)}
        models = {job.model.weights: job.model for job in self.jobs.values()}
        self.trainings = {name: model for name, model in models.items() if not self._weights(model).exists()}
        self.dependants = defaultdict(list)
        for stream in self.pending.values():
            for name in stream.computations:
                self.dependants[name].append(stream)
        costs = {name: 3.0 * _training_images(model) * model.activations for name, model in self.trainings.items()}
        self.display = Display(costs | {name: job.cost for name, job in self.jobs.items()})

    def derive_ready(self, streams: list[Stream]) -> None:
        for stream in streams:
            sources = [self.results.computations[name] for name in stream.computations]
            if stream.id in self.pending and sources and all(map(self.results.is_done, sources)):
                try:
                    self._finished(stream, self.results.derive(stream))
                except InputError as error:
                    self._fail(stream, str(error), "")

    def run(self, pool: cluster.Pool) -> None:
        self.pool = pool
        for name, model in self.trainings.items():
            # Trainings go first, since streams wait for them.
            pool.submit(cluster.Job(name, functools.partial(self._training_task, model), cost=float("inf")))
        for job in self.jobs.values():
            if job.model.weights not in self.trainings:
                self._submit(job)
        with self.display:
            for event in pool.events():
                self._handle(event)

    def _handle(self, event: cluster.Event) -> None:
        match event:
            case cluster.Notice(text):
                say(text)
            case cluster.Started(name):
                self.lease.running[name] = 0
                size = self.jobs[name].samples if name in self.jobs else _training_images(self.trainings[name])
                self.display.started(name, self._title(name), size)
            case cluster.Progress(name, position):
                self.lease.running[name] = position
                self.display.advanced(name, position)
            case cluster.Message(name, message):
                self.lease.check()
                self._save(name, message)
            case cluster.Retrying(name, reason):
                self._leave(name)
                say(f"{self._title(name)} starts again from its last checkpoint: {reason}")
            case cluster.Finished(name, outcome):
                self._leave(name)
                if outcome is not None:
                    self._complete(name, outcome)
            case cluster.Failed(name, error, traceback):
                self._leave(name)
                self._give_up(name, error, traceback)

    def _leave(self, name: str) -> None:
        self.lease.check()
        self.lease.running.pop(name, None)
        self.display.paused(name)

    def _save(self, name: str, message: Checkpoint | Epoch) -> None:
        if isinstance(message, Checkpoint):
            self._checkpoints(self.jobs[name]).save(message)
            return
        self._weights(self.trainings[name]).save_training(message.state)
        scores = f"loss {message.loss:.3f}, accuracy {message.accuracy:.1f}"
        self.display.log(f"{self._title(name)}: epoch {message.number}, {scores}")

    def _complete(self, name: str, outcome: Any) -> None:
        if name in self.trainings:
            self._weights(self.trainings[name]).save(outcome)
            self.display.ended(name)
            for job in self._jobs_of(name):
                self._submit(job)
            return
        job = self.jobs[name]
        try:
            predictions = self._checkpoints(job).completed_by(outcome)
        except Damaged:
            self._submit(job)  # Its next start names the damage, and begins afresh.
            return
        result = self.results.finish(job, predictions, outcome.usage)
        self.display.ended(name)
        if name in self.pending:
            self._finished(job, result)
        self.derive_ready(self.dependants[name])

    def _give_up(self, name: str, error: str, traceback: str) -> None:
        self.display.ended(name)
        if name in self.trainings:
            for job in self._jobs_of(name):
                self._give_up(job.id, f"its model could not be trained: {error}", traceback)
            return
        for stream in (self.jobs[name], *self.dependants[name]):
            if stream.id in self.pending:
                self._fail(stream, error, traceback)

    def _finished(self, stream: Stream, result: Result) -> None:
        del self.pending[stream.id]
        flag = (
            ", collapsed" if result.scores.collapsed else ", never selected a sample" if result.never_selected else ""
        )
        done = self.total - len(self.pending)
        self.display.log(
            f"[{done}/{self.total}] {stream.title}: accuracy {result.scores.metrics['accuracy']:.2f}{flag}"
        )

    def _fail(self, stream: Stream, error: str, traceback: str) -> None:
        del self.pending[stream.id]
        self.failed += 1
        self.results.fail(stream, error, traceback)
        say(f"{stream.title} failed: {error}")

    def _submit(self, job: Stream) -> None:
        light = job.rows == 1
        self.pool.submit(cluster.Job(job.id, functools.partial(self._stream_task, job), job.cost, light))

    def _stream_task(self, job: Stream) -> StreamTask:
        plan, weights = self.plan, self._weights(job.model)
        self._share_files(job.model, job)
        self.pool.share(digest := weights.digest, weights.load)
        return StreamTask(job, plan.data, plan.clean_data, plan.execution, digest, self._last_checkpoint(job, digest))

    def _last_checkpoint(self, job: Stream, weights_digest: str) -> Checkpoint | None:
        checkpoints = self._checkpoints(job)
        try:
            if (last := checkpoints.load()) is None:
                return None
            if (last.usage.weights_digest, last.has_logits) == (weights_digest, self.plan.execution.save_logits):
                self.display.log(f"{job.title} continues at image {last.position:,}")
                return replace(last, predictions=None)
            say(f"{job.title} starts from the beginning: its weights or `save_logits` changed since its checkpoint.")
        except Damaged as damage:
            say(f"{damage}, so {job.title} starts from the beginning.")
        checkpoints.clear()
        return None

    def _training_task(self, model: Model) -> TrainingTask:
        self._share_files(model)
        state = self._weights(model).load_training()
        assert state, "the starting weights are stored before launch"
        return TrainingTask(model, self.plan.data, state)

    def _share_files(self, model: Model, job: Stream | None = None) -> None:
        entries = [model, job.method] if job else [model]
        names = [*job.scenario.files, job.subset] if job else []
        names += [entry.plugin.bundle for entry in entries if entry.plugin]
        names += [name for entry in entries for name in entry.files.values()]
        for name in names:
            if isinstance(name, str):
                self.pool.share(name, functools.partial(self.folder.file, name))

    def _jobs_of(self, weights: str) -> list[Stream]:
        return [job for job in self.jobs.values() if job.model.weights == weights]

    def _title(self, name: str) -> str:
        return self.jobs[name].title if name in self.jobs else f"training {self.trainings[name].label}"

    def _weights(self, model: Model) -> StoredWeights:
        return StoredWeights(self.folder.path, model)

    def _checkpoints(self, job: Stream) -> Checkpoints:
        return Checkpoints(self.folder.directory(job))


def _training_images(model: Model) -> int:
    assert model.recipe
    return model.recipe.epochs * model.recipe.part.size
