"""A stream with all its defaults filled in, and its id."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SerializeAsAny

from pipeline.data.dataset import Dataset
from pipeline.data.manifest import Part
from pipeline.data.preprocessing import Preprocessing
from pipeline.digests import fingerprint
from pipeline.notices import Notice
from pipeline.plan.chosen_by import Choice
from pipeline.plan.scenarios import SCENARIOS, Scenario
from pipeline.plan.strings import renamed

AXES = ("dataset", "model", "method", "scenario", "corruption", "severity", "seed")
TIMM, FUNCTION, OPEN_CLIP = "timm", "function", "open_clip"  # The libraries that a model's name implies.

Fetch = Callable[[str], bytes]  # From the name of one of the run folder's files to its content.


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Plugin(Frozen):
    """A user's class or function. Its sources are the run folder's file `bundle`."""

    module: str
    attribute: str
    bundle: str
    code: str  # A digest of the sources without their comments.


class Configured(Frozen):
    """What models and methods have in common."""

    label: str  # What tables show.
    name: str  # A preset, a timm name, a built-in method, or a plug-in as "ours.py:Ours".
    plugin: Plugin | None = None
    files: dict[str, str] = {}  # The run folder's copy of each file that a plug-in's settings name.

    @property
    def inputs(self) -> list[str]:
        """The run folder's files that a worker needs for it."""
        return [self.plugin.bundle, *self.files.values()] if self.plugin else []

    def with_files(self, value: Any, folder: str = "") -> Any:
        """Swap each path in `value` for its copy, whose name is a digest of its content."""
        return renamed(value, {path: folder + copy for path, copy in self.files.items()})


class Recipe(Frozen):
    """How a source model is trained on the dataset's training split."""

    epochs: int
    lr: float
    momentum: float
    weight_decay: float
    batch_size: int
    seed: int
    pretrained: bool  # Start from the hub's weights or the checkpoint, not from random ones.
    augment: bool = False
    part: Part

    @property
    def identifying(self) -> dict[str, Any]:
        return self.model_dump(exclude={"part"} if self.augment else {"part", "augment"})


class Blueprint(Configured):
    """What it takes to build a model's network and find its weights."""

    library: str = Field(default_factory=lambda model: FUNCTION if model.get("plugin") else TIMM)
    architecture: str | None  # The library's name for it, with the tag in timm's case. None for a plug-in.
    revision: str | None = None  # Which of that name's weights, where the name does not say.
    configuration: str | None = None  # The run folder's copy of what the library needs to build it offline.
    kwargs: dict[str, Any] = {}
    checkpoint: str | None = None  # Where the user's file lay.
    checkpoint_digest: str | None = None
    checkpoint_key: str | None = None
    checkpoint_variant: str | None = None  # The key, unless it chooses what the file is taken for without one.
    recipe: Recipe | None = None
    # Of a zero-shot model, which has a logit for each of the dataset's classes and no other.
    class_names: str | None = None  # The run folder's JSON list of them.
    templates: str | tuple[str, ...] | None = None  # The name of one of OpenCLIP's sets, or the texts.

    @property
    def inputs(self) -> list[str]:
        return [*super().inputs, *filter(None, [self.configuration, self.class_names])]

    def kept_logits(self, dataset: Dataset) -> list[int] | None:
        return None if self.class_names else dataset.kept_logits

    @property
    def from_hub(self) -> bool:
        """Whether the weights, or those that training starts from, are the ones that `architecture` names."""
        return not (self.plugin or self.checkpoint) and (self.recipe is None or self.recipe.pretrained)

    @property
    def pinned_name(self) -> str:
        return f"{self.architecture} ({self.revision})" if self.revision else str(self.architecture)

    @property
    def shown_architecture(self) -> str | None:
        """`architecture` for people to read. Its tag names the hub's weights, so a model with others has none."""
        untagged = self.library == TIMM and not self.from_hub
        return str(self.architecture).partition(".")[0] if untagged else self.architecture


class Model(Blueprint):
    preprocessing: Preprocessing
    weights: str  # Names the weights by their origin. They are stored as weights/<this>.safetensors.
    activations: int = 0  # Numbers computed for one image: a rough measure of time and memory, for scheduling alone.
    preset: str | None = None  # The paper's model that this one stands for, if any.
    departures: tuple[str, ...] = ()  # How it differs from that preset, in words.
    notices: tuple[Notice, ...] = ()  # Their texts are phrases for a table's heading.


def templates_in_words(templates: str | Sequence[str]) -> str:
    """A long list is named by its first text and a digest."""
    if isinstance(templates, str):
        return f"{templates} templates"
    quoted = [f'"{text}"' for text in templates]
    if len(quoted) > 3:
        return f"templates {quoted[0]} and {len(quoted) - 1} more (#{fingerprint(templates)[:8]})"
    return f"template{'s' * (len(quoted) > 1)} {' + '.join(quoted)}"


class Clean(Frozen):
    """Clean images: those that a method looks at before its stream, or those that probe what it has forgotten."""

    samples: int
    parts: tuple[Part, ...]
    preprocessing: Preprocessing
    # The run folder's file of the rows, where the seed's plain draw would hold a test image or one of the probe.
    # It varies with the seed and the parts, so it is in a stream's id but not in its setup.
    draw: str | None = None

    @property
    def digest(self) -> str:
        return fingerprint([self.samples, [part.digest for part in self.parts], self.preprocessing.identifying])


class Method(Configured):
    revision: int
    settings: dict[str, Any]
    departures: tuple[str, ...] = ()  # The settings that are not the paper's.
    calibrated: bool = True  # False where NLL and ECE mean little.
    clean: Clean | None = None
    uses_order: bool = True  # False where each image's result is independent of the rest of the stream.
    uses_seed: bool = True
    added: dict[str, Any] = {}  # The defaults of the settings that are in the id only when they differ.
    uncommon_norms: int = 0  # The layers that it adapts besides PyTorch's BatchNorm, GroupNorm and LayerNorm.
    own_batches: bool = False  # It would share a pass among streams, but the network's output depends on its batch.
    # The fields below are not in the id.
    learns: bool = False
    rows: int = 1
    passes: float = 3  # Forward and backward, for each image, roughly.
    trial: dict[str, Any] = {}  # Settings that make the trial step before launch cheap.
    chosen_by: Choice | None = None
    prompt: str | None = None  # The words that it puts before a class's name, in place of the model's templates.

    @property
    def identifying(self) -> dict[str, Any]:
        """The settings in the id. An added setting counts whenever it differs from its default, even if it is None."""
        kept = {key: value for key, value in self.settings.items() if (key, value) not in self.added.items()}
        return {key: "null" if value is None and key in self.added else value for key, value in kept.items()}


def _of_its_class(scenario: Any) -> Any:
    return SCENARIOS[scenario["name"]](**scenario) if isinstance(scenario, dict) else scenario


class Visit(NamedTuple):
    """A stream's `number`th pass over the parts of this name, from 1."""

    part: str
    number: int


class Stream(Frozen):
    """The unit of work: one online pass of one method over one ordered list of images."""

    id: str = ""
    dataset: str
    model: Model
    method: Method
    scenario: Annotated[SerializeAsAny[Scenario], BeforeValidator(_of_its_class)]
    corruption: str  # The part's name, or "all" for a stream over several parts.
    severity: int | None  # None also for a stream over several severities.
    seed: int
    parts: tuple[Part, ...]
    outlier_parts: tuple[Part, ...] = ()  # For each of `parts`, the part of the scenario's outliers that goes with it.
    outlier_preprocessing: Preprocessing | None = None  # Where the model's would not make them like the test images.
    kept_logits: str | None = None  # A digest of the classes that the logits are cut to.
    subset: int | str | None = None  # A count, or the run folder's copy of a list of keys.
    limit: int | None = None  # Set only if the grid's limit cuts this stream short.
    precision: Literal["float32", "tf32", "bf16"] = "float32"
    probe: Clean | None = None
    samples: int  # Outliers count.
    cost: float = 0.0  # A rough relative estimate, for scheduling alone.
    computations: tuple[str, ...] = ()  # The shared passes in which it looks its predictions up, if any.

    @property
    def axes(self) -> dict[str, Any]:
        """The stream's place in the grid, keyed by `AXES`."""
        labels = (self.model.label, self.method.label, self.scenario.label)
        return dict(zip(AXES, (self.dataset, *labels, self.corruption, self.severity, self.seed), strict=True))

    @property
    def row(self) -> tuple[Any, ...]:
        """Equal for the streams that a table's row averages."""
        return tuple(value for axis, value in self.axes.items() if axis not in ("corruption", "seed"))

    @property
    def cell_title(self) -> str:
        """What all its seeds have in common."""
        part = self.corruption if self.severity is None else f"{self.corruption}-{self.severity}"
        return f"{self.method.label} / {self.model.label} / {self.scenario.label} / {part}"

    @property
    def title(self) -> str:
        return f"{self.cell_title} / seed {self.seed}"

    @property
    def rows(self) -> int:
        """How many images one step trains on: the batch, or more where the method adds views or keeps a window."""
        return max(self.scenario.batch_size, self.method.rows)

    @property
    def can_share_work(self) -> bool:
        """Whether each image's result is the same in every stream that shows it. See shared_work.py."""
        method, scenario = self.method, self.scenario
        return not (method.uses_order or method.own_batches or scenario.outliers or scenario.stream_speed)

    @property
    def pools(self) -> list[Part]:
        """The parts of its outliers, each once."""
        return list(dict.fromkeys(self.outlier_parts))

    @property
    def inputs(self) -> list[str]:
        """The run folder's files that a worker needs for it."""
        keys = [self.subset] if isinstance(self.subset, str) else []
        return [*self.model.inputs, *self.method.inputs, *self.scenario.files, *keys, *self.clean_draws]

    @property
    def templates(self) -> str | tuple[str, ...] | None:
        """Those that its predictions start from. A method with a prompt of its own does not use the model's."""
        return self.model.templates if self.method.prompt is None else (f"{self.method.prompt} {{}}.",)

    @property
    def clean_draws(self) -> list[str]:
        return [self.method.clean.draw] if self.method.clean and self.method.clean.draw else []

    @property
    def visits(self) -> list[Visit]:
        """One for each of the scenario's stages."""
        visits, seen = [], Counter[str]()
        for stage in self.scenario.stages(len(self.parts)):
            seen[name := self.parts[stage.part].name] += 1
            visits.append(Visit(name, seen[name]))
        return visits

    @property
    def visit_count(self) -> int:
        """A visit is a pass over one part, or in `recurring` a round through all. A mix of parts is one visit."""
        return self.scenario.stages(len(self.parts))[-1].visit if self.scenario.parts_in_turn else 1

    @property
    def probed_images(self) -> int:
        """How many images the probes send through the method, at most."""
        probes = 1 + self.visit_count if self.method.uses_order else 1
        return probes * self.probe.samples if self.probe else 0

    @property
    def revisited(self) -> set[str]:
        """The names of the parts that it visits more than once."""
        return {visit.part for visit in self.visits if visit.number > 1}

    @property
    def partial_data(self) -> bool:
        """Whether a part has fewer images than the real benchmark's."""
        return any(part.is_partial for part in self.parts)

    @property
    def setup(self) -> dict[str, Any]:
        """All that decides the result apart from the seed and the test images, flat and free of labels and paths.

        Only streams with the same setup may be averaged. Unset values are left out, so that a setting which a later
        release adds does not change the ids of earlier streams.
        """
        model, method, scenario = self.model, self.method, self.scenario
        setup = {
            "model.library": None if model.library in (TIMM, FUNCTION) else model.library,
            "model.architecture": model.architecture,
            "model.revision": model.revision,
            "model.code": model.plugin and model.plugin.code,
            "model.weights": model.weights,
            "model.class_names": model.class_names,
            "model.templates": model.templates,
            **{f"model.kwargs.{key}": value for key, value in model.with_files(model.kwargs).items()},
            **{f"model.{key}": value for key, value in model.with_files(model.preprocessing.identifying).items()},
            "method.name": method.plugin.attribute if method.plugin else method.name,
            "method.code": method.plugin and method.plugin.code,
            "method.revision": method.revision,
            **{f"method.{key}": value for key, value in method.with_files(method.identifying).items()},
            "uncommon_norms": method.uncommon_norms or None,
            "own_batches": method.own_batches or None,
            "clean_data": method.clean and method.clean.digest,
            "probe_data": self.probe and self.probe.digest,
            "scenario.name": scenario.name,
            **{f"scenario.{key}": value for key, value in scenario.settings.items()},
            "kept_logits": self.kept_logits,
            "subset": self.subset,
            "limit": self.limit,
            "precision": self.precision,
        }
        return {key: value for key, value in setup.items() if value is not None}

    @property
    def shown_setup(self) -> dict[str, Any]:
        """`setup` for people to read."""
        architecture = self.model.shown_architecture
        return self.setup | ({"model.architecture": architecture} if architecture else {})

    def identified(self) -> "Stream":
        parts = [[part.name, part.severity, part.digest] for part in self.parts]
        decisive: list[Any] = [self.setup, self.seed, parts, *self.clean_draws]
        if self.outlier_parts:
            pools, fed = self.pools, self.outlier_preprocessing
            # Two parts with the same images are still two pools.
            decisive += [[[pools.index(part), part.digest] for part in self.outlier_parts], fed and fed.identifying]
        return self.model_copy(update={"id": fingerprint(decisive)})
