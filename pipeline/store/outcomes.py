"""How a stream ended: result.json or failure.json."""

from pipeline.notices import Notice
from pipeline.plan.stream import Frozen
from pipeline.scoring.scores import Scores

PASSES = ("forward_images", "backward_images", "forward_texts", "backward_texts")


class Usage(Frozen):
    """What it took to compute some predictions."""

    seconds: float = 0.0  # In the stream loop.
    forward_images: int = 0
    backward_images: int = 0
    forward_texts: int = 0  # Through CLIP's text tower.
    backward_texts: int = 0
    weights_moved: bool = False  # A method may learn without a backward pass through the model.
    peak_memory_mb: float = 0.0
    shared_device: bool = False  # Other streams used the same GPU, so `seconds` is inflated.
    threads: int
    weights_digest: str
    environment: dict[str, str]  # The worker's versions and hardware.

    @property
    def went_backward(self) -> bool:
        return bool(self.backward_images or self.backward_texts)

    def uncounted(self) -> "Usage":
        """Without the time and the passes, for work that another stream accounts for."""
        return self.model_copy(update={"seconds": 0.0, **dict.fromkeys(PASSES, 0)})

    def __add__(self, later: "Usage") -> "Usage":
        """Both pieces of work together. Where they ran on different machines, it names them all."""
        return Usage(
            seconds=self.seconds + later.seconds,
            forward_images=self.forward_images + later.forward_images,
            backward_images=self.backward_images + later.backward_images,
            forward_texts=self.forward_texts + later.forward_texts,
            backward_texts=self.backward_texts + later.backward_texts,
            weights_moved=self.weights_moved or later.weights_moved,
            peak_memory_mb=max(self.peak_memory_mb, later.peak_memory_mb),
            shared_device=self.shared_device or later.shared_device,
            threads=later.threads,
            weights_digest=later.weights_digest,
            environment={
                key: " | ".join(dict.fromkeys(f"{self.environment.get(key, value)} | {value}".split(" | ")))
                for key, value in later.environment.items()
            },
        )


class Result(Frozen):
    stream_id: str
    samples: int
    scores: Scores
    usage: Usage  # Time and passes are zero for a derived stream, so that sums count them once.
    derived: bool = False  # Its predictions come from a shared pass, whose time another stream counts.
    accounts_for: tuple[str, ...] = ()  # The computations whose time and passes are in `usage`.
    seconds_per_image: float  # These three are the method's cost, for derived streams too.
    passes_per_image: float
    text_passes_per_image: float | None = None  # None for a model without a text tower.
    has_logits: bool = False
    finished: float  # Unix time. It also tells a result from its rerun.
    predictions_bytes: int
    predictions_digest: str
    adapted_digest: str | None = None

    def uncounted(self) -> "Result":
        """For a stream's further labels, so that sums count its time and passes once."""
        return self.model_copy(update={"usage": self.usage.uncounted(), "derived": True})

    @property
    def selected_percent(self) -> float | None:
        return None if self.scores.selected is None else 100 * self.scores.selected / self.samples

    @property
    def never_selected(self) -> bool:
        return self.scores.selected == 0 and not (self.usage.weights_moved and self.usage.went_backward)

    @property
    def flag(self) -> Notice | None:
        """Why this result deserves a look."""
        if self.scores.collapsed:
            return Notice("collapsed", "stream", "collapsed")
        return Notice("never_selected", "stream", "never selected a sample") if self.never_selected else None


class Failure(Frozen):
    stream_id: str
    error: str
    traceback: str = ""
    finished: float
