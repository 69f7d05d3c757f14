"""What a grid may say."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from pipeline.data.preprocessing import RESIZES
from pipeline.errors import InputError, unknown
from pipeline.grid.sweeps import ENTRY_AXES, labelled_entries
from pipeline.plan.chosen_by import Choice
from pipeline.plan.outliers import Outliers
from pipeline.plan.scenarios import SCENARIOS, Mild, Scenario
from pipeline.plan.strict import Strict

Count = Annotated[int, Field(gt=0)]
Positive = Annotated[float, Field(gt=0)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Side = Annotated[int, Field(gt=0, le=4096)]
Text = Annotated[str, Field(min_length=1, max_length=1000)]

TEMPLATE_SETS = ("simple", "openai")


class Entry(Strict):
    name: Text
    label: Text


def _scenario(entry: dict[str, Any]) -> Scenario:
    if (name := entry["name"].lower()) not in SCENARIOS:
        raise ValueError(unknown("scenario", entry["name"], SCENARIOS))
    given = {key: value for key, value in entry.items() if value is not None}
    for key in given.keys() - SCENARIOS[name].model_fields.keys():
        if takers := [f"`{other}`" for other, kind in SCENARIOS.items() if key in kind.model_fields]:
            raise ValueError(f"only {' or '.join(takers)} takes `{key}`.")
        if key in Outliers.model_fields:
            raise ValueError(f"`{key}` belongs under `outliers`, as in `outliers: {{{key}: {given[key]}}}`.")
        raise ValueError(unknown("key", key, SCENARIOS[name].model_fields))
    if "backward_cost" in given and "stream_speed" not in entry:
        raise ValueError("`backward_cost` counts only under a time limit. Add `stream_speed: 1`, or drop it.")
    return SCENARIOS[name].model_validate(given | {"name": name}, strict=True)


ScenarioEntry = Annotated[Scenario, BeforeValidator(_scenario)]


class TrainEntry(Strict):
    epochs: Count
    lr: Positive = 1e-3
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    weight_decay: Annotated[float, Field(ge=0)] = 1e-4
    batch_size: Annotated[int, Field(ge=2)] = 64
    seed: Seed = 0
    pretrained: bool = True
    augment: bool = False


def _height_and_width(size: Any) -> Any:
    if isinstance(size, list) and len(size) != 2:
        raise ValueError(f"should be a square's side, or [height, width], but is {size}.")
    return size if isinstance(size, list) else [size, size]


def _templates(given: Any) -> Any:
    """A set's name, or a list of texts. One text stands for a list of it."""
    if isinstance(given, str) and given.lower() in TEMPLATE_SETS:
        return given.lower()
    texts = given if isinstance(given, list) else [given]
    if not texts or not all(isinstance(text, str) and "{}" in text for text in texts):
        raise ValueError(
            "should be `simple`, `openai`, or a list of quoted texts with {} for the class's name, as in "
            f'["a photo of a {{}}."], but is {given!r}.'
        )
    return tuple(texts)


def _class_names(given: Any) -> Any:
    if isinstance(given, list) and all(type(name) in (str, int) for name in given):
        return [str(name) for name in given]
    if not (isinstance(given, str) and given):
        raise ValueError("should be a file, or a list of names in the labels' order. Put names such as true in quotes.")
    return given


class ModelEntry(Entry):
    library: Text | None = None
    weights: Text | None = None
    kwargs: dict[str, Any] = {}
    checkpoint: Text | None = None
    checkpoint_key: str | None = None
    train: TrainEntry | None = None
    templates: Annotated[str | tuple[str, ...], BeforeValidator(_templates)] | None = None
    input_size: Annotated[list[Side], BeforeValidator(_height_and_width)] | None = None
    resize: Literal["crop", "squash", "pad"] | None = None
    crop_pct: Annotated[float, Field(ge=0.1, le=1)] | None = None
    interpolation: Literal["nearest", "bilinear", "bicubic"] | None = None
    mean: Annotated[list[float], Field(min_length=3, max_length=3)] | None = None
    std: Annotated[list[Positive], Field(min_length=3, max_length=3)] | None = None

    @model_validator(mode="after")
    def refuse_byte_scale(self) -> Self:
        if max(self.mean or [0]) > 1 or max(self.std or [0]) >= 10:
            scaled = (f"{key}: {[round(v / 255, 6) for v in getattr(self, key) or ()]}" for key in ("mean", "std"))
            raise ValueError(
                "`mean` and `std` are for pixels from 0 to 1, and these seem to be for 0 to 255. Divided by 255, they "
                f"are {{{', '.join(scaled)}}}."
            )
        return self

    @property
    def preprocessing(self) -> dict[str, Any]:
        """What the entry says of it, as fields of `Preprocessing`."""
        given = self.model_dump(include={"input_size", "crop_pct", "interpolation", "mean", "std"}, exclude_none=True)
        return given | ({"resize": RESIZES[self.resize]} if self.resize else {})


class MethodEntry(Entry):
    model_config = ConfigDict(extra="allow")
    only: dict[str, Any] = {}
    chosen_by: Choice | None = None

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class Grid(Strict):
    name: Annotated[str, Field(min_length=1, max_length=200)]
    dataset: Text
    clean_dataset: Text | None = None
    probe_dataset: Text | None = None
    probe_samples: Count | None = None
    class_names: Annotated[str | list[str], BeforeValidator(_class_names)] | None = None
    corruptions: Annotated[list[str], Field(min_length=1)] = ["all"]
    severities: Annotated[list[Annotated[int, Field(ge=1, le=5)]], Field(min_length=1)] = [5]
    scenarios: Annotated[list[ScenarioEntry], Field(min_length=1)] = [Mild(label="mild")]
    seeds: Annotated[list[Seed], Field(min_length=1)] = [2023, 2024, 2025]
    models: Annotated[list[ModelEntry], Field(min_length=1)]
    methods: Annotated[list[MethodEntry], Field(min_length=1)]
    subset: Count | Text | None = None
    limit: Count | None = None
    precision: Literal["float32", "tf32", "bf16"] = "float32"
    compile: bool = False
    save_logits: bool = False
    save_weights: bool = False
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 60
    hang_seconds: Positive = 600
    gpus_per_worker: Annotated[float, Field(ge=0, le=1)] | None = None
    threads_per_worker: Count | None = None

    @classmethod
    def checked(cls, data: Mapping[str, Any]) -> Self:
        data = {key: value for key, value in data.items() if value is not None or key not in cls.model_fields}
        for key in data.keys() & Scenario.model_fields.keys() - Entry.model_fields.keys():
            raise InputError(f"`{key}` is a scenario's setting. Write `scenarios: [{{name: mild, {key}: ...}}]`.")
        data |= {axis: labelled_entries(axis, data[axis]) for axis in ENTRY_AXES if axis in data}
        for entry in (entry for axis in ENTRY_AXES for entry in data.get(axis, ())):
            entry.pop("latex_label", None)  # The plan keeps it apart from the streams.
        if "corruptions" in data:  # A domain may be called 2019.
            data["corruptions"] = [str(name) for name in data["corruptions"]]
        if isinstance(data.get("name"), int):
            data["name"] = str(data["name"])
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise InputError(_explain(error.errors()[0], data)) from None

    def relocate(self, change: Callable[[str], str]) -> None:
        """Replace the location of each dataset that it names."""
        for key in ("dataset", "clean_dataset", "probe_dataset"):
            if location := getattr(self, key):
                setattr(self, key, change(location))
        for position, scenario in enumerate(self.scenarios):
            if outliers := scenario.outliers:
                moved = outliers.model_copy(update={"dataset": change(outliers.dataset)})
                self.scenarios[position] = scenario.model_copy(update={"outliers": moved})


def _explain(error: Mapping[str, Any], data: Mapping[str, Any]) -> str:
    steps = [step for step in error["loc"] if "constrained" not in str(step)]
    if len(steps) > 1 and steps[0] in ENTRY_AXES:
        entry = data[steps[0]][steps[1]]
        steps[1] = entry.get("label", steps[1])
    key = ".".join(map(str, steps))
    if error["type"] == "value_error":
        return f"{key}: {error['ctx']['error']}".removeprefix(": ")
    if error["type"] == "missing":
        if steps[-2:] == ["outliers", "dataset"]:
            flag = f"--set scenarios.{entry['name']}.outliers.dataset=DIR"
            return f"{key}: missing. Name the packed shards there or with {flag}."
        return f"{key}: missing." + (" Name the packed shards there or with --dataset." if key == "dataset" else "")
    cause = error["msg"].replace("Input should", "should").replace("a valid ", "a ").replace("a integer", "an integer")
    if error["type"] == "model_type":
        cause = "should be a mapping"
    return f"{key}: {cause[0].lower()}{cause[1:]}, but is {error['input']!r}."
