"""What the driver asks of a worker. Imports no torch, so that the driver need not either."""

from dataclasses import dataclass
from typing import Self

from pipeline.plan.plan import Data, Execution, Plan
from pipeline.plan.stream import Model, Stream
from pipeline.store.checkpoints import Checkpoint


@dataclass(frozen=True)
class StreamTask:
    """The worker sends `Checkpoint`s, and returns a last one unless it was stopped."""

    stream: Stream
    data: Data
    clean_data: Data | None
    execution: Execution
    weights_digest: str  # Also the name under which the weights are shared.
    checkpoint: Checkpoint | None
    probe_data: Data | None = None
    outlier_data: Data | None = None

    @classmethod
    def of(
        cls, stream: Stream, plan: Plan, execution: Execution, weights_digest: str, checkpoint: Checkpoint | None = None
    ) -> Self:
        others = plan.probe_data, plan.outliers_of(stream)
        return cls(stream, plan.data, plan.clean_data, execution, weights_digest, checkpoint, *others)


@dataclass(frozen=True)
class TrainingTask:
    """The worker sends `Epoch`s, and returns the trained weights unless it was stopped."""

    model: Model
    data: Data
    state: bytes  # The starting weights, or the last epoch's state.


@dataclass(frozen=True)
class Epoch:
    number: int
    loss: float
    accuracy: float
    state: bytes
