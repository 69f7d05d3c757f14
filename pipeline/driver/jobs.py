"""The kinds of job that a worker runs: what each is sent, and what the driver does with its answers."""

import functools
import math
from abc import ABC, abstractmethod
from typing import Any

import cluster
from pipeline.driver.ledger import Ledger
from pipeline.errors import InputError
from pipeline.messages import log, say
from pipeline.plan.stream import Model, Stream
from pipeline.store.checkpoints import Checkpoint
from pipeline.store.outcomes import Failure
from pipeline.store.results import Extras
from pipeline.worker.tasks import Epoch, StreamTask, TrainingTask


class Job(ABC):
    name: str
    title: str
    images: int
    cost: float
    priority: float
    light = False  # It leaves most of a GPU idle.
    saves_on_stop = True

    def __init__(self, ledger: Ledger, model: Model) -> None:
        self.ledger, self.folder, self.plan, self.model = ledger, ledger.folder, ledger.plan, model
        self.weights = self.folder.weights(model)
        self.followers: list[Job] = []  # They start when this job has finished, and fail if it fails.

    @abstractmethod
    def task(self, pool: cluster.Pool) -> Any:
        """What a worker needs to start the job, or to go on with it."""

    @abstractmethod
    def save(self, message: Any) -> None:
        """Store the progress that the worker has sent."""

    @abstractmethod
    def finish(self, outcome: Any) -> None: ...

    @abstractmethod
    def fail(self, error: str, traceback: str) -> None: ...

    def _share(self, pool: cluster.Pool, files: list[str]) -> None:
        for name in files:
            pool.share(name, functools.partial(self.folder.file, name))


class StreamJob(Job):
    def __init__(self, ledger: Ledger, stream: Stream) -> None:
        super().__init__(ledger, stream.model)
        self.stream, self.checkpoints = stream, ledger.checkpoints(stream)
        self.name, self.title, self.images = stream.id, stream.title, stream.samples
        self.cost = self.priority = stream.cost
        self.light = stream.rows == 1

    def task(self, pool: cluster.Pool) -> StreamTask:
        plan, digest = self.plan, self.weights.digest
        self._share(pool, self.stream.inputs)
        pool.share(digest, self.weights.load)
        last = self._last_checkpoint()
        extras = self.ledger.extras(self.stream).together_with(Extras(save_logits=bool(last and last.has_logits)))
        execution = plan.execution.model_copy(update=extras._asdict())
        return StreamTask.of(self.stream, plan, execution, digest, last)

    def save(self, message: Checkpoint) -> None:
        self.checkpoints.save(message)

    def finish(self, outcome: Checkpoint) -> None:
        self.ledger.finish(self.stream, self.checkpoints.completed_by(outcome), outcome)

    def fail(self, error: str, traceback: str) -> None:
        self.ledger.fail(self.stream, error, traceback)

    def _last_checkpoint(self) -> Checkpoint | None:
        if not (found := self.ledger.furthest_checkpoint(self.stream, say)):
            return None
        checkpoints, last = found
        if checkpoints.directory != self.checkpoints.directory:
            self.checkpoints.copy_from(checkpoints)
        log(f"{self.title} continues at image {last.position:,}")
        return last


class SharedJob(StreamJob):
    """One pass over a part's images, in which several streams then look their predictions up."""

    def finish(self, outcome: Checkpoint) -> None:
        super().finish(outcome)
        self.ledger.derive_ready(self.ledger.readers[self.name])

    def fail(self, error: str, traceback: str) -> None:
        for stream in self.ledger.readers[self.name]:
            self.ledger.fail(stream, error, traceback)


class TrainingJob(Job):
    priority = math.inf  # Streams wait for it.
    saves_on_stop = False  # It saves only at the end of an epoch.

    def __init__(self, ledger: Ledger, model: Model) -> None:
        super().__init__(ledger, model)
        assert model.recipe
        self.name, self.title = model.weights, f"training {model.label}"
        self.images = model.recipe.epochs * model.recipe.part.size
        self.cost = 3.0 * self.images * model.activations

    def task(self, pool: cluster.Pool) -> TrainingTask:
        self._share(pool, self.model.inputs)
        state = self.weights.load_training()
        assert state, "the starting weights are stored before launch"
        return TrainingTask(self.model, self.plan.data, state)

    def save(self, message: Epoch) -> None:
        self.weights.save_training(message.state)
        log(f"{self.title}: epoch {message.number}, loss {message.loss:.3f}, accuracy {message.accuracy:.1f}")

    def finish(self, outcome: bytes) -> None:
        self.weights.save(outcome)

    def fail(self, error: str, traceback: str) -> None:
        if not self.followers:
            raise InputError(f"{self.title} failed: {error}\n{traceback}")
        for job in self.followers:
            job.fail(f"its model could not be trained: {error}", traceback)


def first_jobs(ledger: Ledger, go_last: dict[str, Failure]) -> list[Job]:
    """The jobs that can start now. Those whose model is not trained yet follow its training.

    The jobs for the streams in `go_last` run after all others, the oldest failure first.
    """
    first: dict[str, Job] = {}
    for stream in ledger.work():
        job: Job = (SharedJob if stream.id in ledger.computations else StreamJob)(ledger, stream)
        if job.weights.exists():
            leader = first[job.name] = job
        else:
            leader = first.setdefault(stream.model.weights, TrainingJob(ledger, stream.model))
            leader.followers.append(job)
        for served in ledger.readers.get(stream.id, [stream]):
            if served.id in go_last:
                job.priority = leader.priority = -go_last[served.id].finished
    return list(first.values())


def trainings_alone(jobs: list[Job]) -> list[Job]:
    return [TrainingJob(job.ledger, job.model) for job in jobs if isinstance(job, TrainingJob)]
