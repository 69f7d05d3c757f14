"""A resolved grid: all its streams, and how they are run. Stored as plan.json."""

from collections.abc import Callable
from typing import Any, Self

from pipeline.notices import Notice
from pipeline.plan.stream import Frozen, Stream


class Data(Frozen):
    """A packed dataset, as the plan remembers it."""

    location: str
    beside_run: str | None = None  # Its path from the run folder. It is used if both have moved together.
    name: str
    kind: str
    classes: int
    groups: tuple[str, ...] = ()
    corrupted_with: dict[str, str | int] = {}  # As in the manifest.


class Execution(Frozen):
    """How streams are run. None of it changes a result beyond rounding."""

    checkpoint_seconds: float = 60
    hang_seconds: float = 600
    gpus_per_worker: float | None = None
    threads_per_worker: int | None = None
    compile: bool = False
    save_logits: bool = False
    save_weights: bool = False


class Label(Frozen):
    """What tables call an entry of the grid: a name, and the settings that tell it from others of that name."""

    name: str
    settings: dict[str, str] = {}
    latex: str | None = None  # The entry's `latex_label`. It stands for the whole label, unless that has swept values.
    swept: bool = False

    def __str__(self) -> str:
        details = ", ".join(f"{key}={value}" for key, value in self.settings.items())
        return f"{self.name} ({details})" if details else self.name


class Plan(Frozen):
    name: str
    planned: float = 0.0  # Unix time. Of a folder and its shards, the latest plan counts.
    run_id: str = ""  # Keeps the MLflow runs of two folders apart. A copy of the folder gets a new one.
    grid: dict[str, Any]  # The grid as it was run, with `--set` applied and absolute paths.
    data: Data
    clean_data: Data | None = None
    probe_data: Data | None = None
    outlier_data: dict[str, Data] = {}  # By the name that the scenarios' `outliers.dataset` holds.
    execution: Execution = Execution()
    streams: list[Stream]  # The whole grid, in table order, each id once.
    aliases: list[Stream] = []  # Streams that the grid lists again under another label. Tables show these too.
    computations: list[Stream] = []  # Passes that several streams share. See shared_work.py.
    labels: dict[str, dict[str, Label]] = {}  # By axis, such as "method", and then by their text.
    briefing: tuple[str, ...] = ()  # The lines that a run opens with: what each model is fed, and what learns.
    notices: tuple[Notice, ...] = ()
    shard: list[str] | None = None  # With `--shard`, the ids that this folder is to compute.
    tracking_uri: str | None = None  # As last given, without any password.
    experiment: str | None = None
    environment: dict[str, str] = {}  # The driver's versions and hardware.

    def label(self, axis: str, text: str) -> Label:
        return self.labels.get(axis, {}).get(text) or Label(name=text)

    @property
    def datasets(self) -> dict[str, Data]:
        outliers = {f"outlier_data.{name}": data for name, data in self.outlier_data.items()}
        return {key: value for key, value in self if isinstance(value, Data)} | outliers

    def with_data(self, change: Callable[[Data], dict[str, Any]], **fields: Any) -> Self:
        """A copy with these fields, in which each dataset has the fields that `change` gives for it."""

        def changed(data: Data) -> Data:
            return data.model_copy(update=change(data))

        datasets: dict[str, Any] = {key: changed(value) for key, value in self if isinstance(value, Data)}
        datasets["outlier_data"] = {name: changed(data) for name, data in self.outlier_data.items()}
        return self.model_copy(update=fields | datasets)

    def outliers_of(self, stream: Stream) -> Data | None:
        return self.outlier_data[outliers.dataset] if (outliers := stream.scenario.outliers) else None

    @property
    def listed(self) -> list[Stream]:
        """Every stream under each of its labels, which is what the rows of a table are made of."""
        return self.streams + self.aliases

    @property
    def own_streams(self) -> list[Stream]:
        """Those that this folder is to compute."""
        share = None if self.shard is None else set(self.shard)
        return [stream for stream in self.streams if share is None or stream.id in share]
