"""A method's settings: how it declares them, which ones it shares with other methods, and how they get their values."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, TypeVar, cast, dataclass_transform

import torch
from torch import nn

from deyo.architectures import is_transformer
from deyo.layers import top_of
from deyo.validation import Count, Fraction, NonNegative, checked, hints, nearest
from deyo.zero_shot import ZeroShot

_Class = TypeVar("_Class", bound=type)
_Filled = TypeVar("_Filled", bound="Settings")

# A grid's entry and a method's constructor have their own use for these. One more would break users' methods.
RESERVED = frozenset(
    {"name", "label", "only", "sweep", "code", "revision", "model", "seed", "batch_size", "mean", "std"}
)

_READS: ContextVar[set[str] | None] = ContextVar("reads", default=None)


@contextlib.contextmanager
def noting_reads() -> Iterator[set[str]]:
    """The names of the settings that are read meanwhile. What is made from one would not follow a later change."""
    token = _READS.set(read := set[str]())
    try:
        yield read
    finally:
        _READS.reset(token)


def note_read(name: str) -> None:
    if not torch.compiler.is_compiling() and (read := _READS.get()) is not None:
        read.add(name)


@dataclass_transform(kw_only_default=True)
@dataclasses.dataclass(kw_only=True)
class Settings:
    """A method's settings. Every subclass is a read-only dataclass, and each of its fields is a key in a grid."""

    def __init_subclass__(cls) -> None:
        annotations = dict(cls.__annotations__)
        inherited = {field.name for field in dataclasses.fields(cls)}
        for name, value in vars(cls).items():
            if name.startswith("_") or name in annotations or hasattr(value, "__get__"):
                continue
            # A dataclass would ignore `lr = 0.1` in silence, for want of a type.
            if name not in inherited:
                raise TypeError(f"The setting {name} in {cls.__qualname__} needs a type, as in `{name}: float = 0.5`.")
            annotations[name] = next(hints(base)[name] for base in cls.__mro__[1:] if name in hints(base))
        if clashes := sorted(RESERVED & annotations.keys()):
            raise TypeError(
                f"{cls.__qualname__} cannot have a setting called {clashes[0]}, because grids, results or the "
                "constructor use that word themselves. Rename it."
            )
        cls.__annotations__ = annotations
        dataclasses.dataclass(kw_only=True)(cls)

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self):
            raise AttributeError(f"Settings are read-only. Pass {name} to the method's constructor.")
        super().__setattr__(name, value)

    if not TYPE_CHECKING:  # A type checker would take every misspelt setting for valid.

        def __getattribute__(self, name):
            note_read(name)
            return super().__getattribute__(name)


@dataclasses.dataclass(frozen=True)
class Situation:
    """What a rule may depend on. `settings` holds the plain settings, and those of the rules declared earlier."""

    transformer: bool = False
    batch_size: int = 64
    scenario: str = ""
    dataset: str = ""
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    clip: bool = False
    dataset_name: str = ""  # `dataset` is only its kind.


@dataclasses.dataclass(frozen=True)
class _Rule:
    decide: Callable[[Situation], object]


def rule(decide: Callable[[Situation], object]) -> Any:
    """Turn a function of the situation into a default for a setting."""
    return _Rule(decide)


class Shared(Settings):
    """What every gradient method has without declaring it. The library acts on these, and on no field of a method."""

    optimizer: Literal["sgd", "adam", "adamw"] = "sgd"
    momentum: Fraction = 0.9  # Adam's first beta.
    # PyTorch's default. With no decay, AdamW would be Adam.
    weight_decay: NonNegative = rule(lambda at: 0.01 if at.settings["optimizer"] == "adamw" else 0.0)
    steps: Count = 1
    episodic: bool = False

    def __post_init__(self) -> None:
        if self.momentum == 1:
            raise ValueError("momentum must be below 1.")


SHARED = tuple(field.name for field in dataclasses.fields(Shared))
OF_THE_OPTIMIZER = ("optimizer", "momentum", "weight_decay")


def shared_settings(*, refuse: Mapping[str, str] | None = None, **defaults: Any) -> Callable[[_Class], _Class]:
    """Decorate a method's class to change the defaults of the shared settings, or to `refuse` some, with the reason."""
    for name in [*defaults, *(refuse or {})]:
        if name not in SHARED:
            raise TypeError(f"The shared settings are {', '.join(SHARED)}, and not {name!r}.{nearest(name, SHARED)}")
    defaults = {name: checked(Shared, name, value) for name, value in defaults.items()}

    def declare(cls: _Class) -> _Class:
        for table, entries in (("_deyo_defaults", defaults), ("_deyo_refused", refuse or {})):
            setattr(cls, table, {**getattr(cls, table, {}), **entries})
        return cls

    return declare


_SettingsClass = type[Settings]


class HasSettings(Protocol):
    """What the settings need to know of `deyo.Method`, which builds on them."""

    uses_order: ClassVar[bool]

    @property
    def Settings(self) -> _SettingsClass: ...  # To a type checker, a nested class is read-only.


class Schema:
    """All the settings that a method takes: the fields of its `Settings`, and the shared ones that apply to it.

    A field with a shared setting's name is the method's own. So a plug-in's `momentum` may mean anything.
    """

    def __init__(self, cls: type[HasSettings], *, own_optimizer: bool = False) -> None:
        """Only a built method shows whether it has an `own_optimizer`, which the shared settings do not reach."""
        self.cls = cls
        self.declared = cast(_SettingsClass, cls.Settings)
        self.fields = [field.name for field in dataclasses.fields(self.declared)]
        self.refused = self._refusals(own_optimizer)  # For each shared setting that would do nothing, the reason.
        claimed = [name for name in SHARED if name in self.fields or hasattr(self.declared, name)]
        self.taken_over = [name for name in claimed if name not in self.refused]  # A user may mistake these.
        if "optimizer" in claimed:
            reason = "it has its own setting `optimizer`, so only its own code decides on the optimizer"
            self.refused = dict.fromkeys(OF_THE_OPTIMIZER, reason) | self.refused
        self.shared = [name for name in SHARED if name not in claimed and name not in self.refused]
        self.names = self.fields + self.shared

    def _refusals(self, own_optimizer: bool) -> dict[str, str]:
        overrides_optimizer = sum("make_optimizer" in vars(base) for base in self.cls.__mro__) > 1
        if "lr" not in self.fields and not overrides_optimizer:
            return dict.fromkeys(SHARED, "it takes no gradient step")
        reasons: dict[str, str] = {}
        if own_optimizer:
            reason = "it makes its own optimizer, without super().make_optimizer() or deyo.optimizer_for()"
            reasons |= dict.fromkeys(OF_THE_OPTIMIZER, reason)
        if not self.cls.uses_order:
            reasons |= dict.fromkeys(["steps", "episodic"], "it carries nothing from one step to the next")
        return reasons | getattr(self.cls, "_deyo_refused", {})

    def check_names(self, given: Mapping[str, Any]) -> None:
        for name in given:
            if name not in self.names:
                known = f"Its settings are {', '.join(self.names)}." if self.names else "It has no settings."
                why = f": {self.refused[name]}." if name in self.refused else f".{nearest(name, self.names)}"
                raise ValueError(f"{self.cls.__name__} has no setting {name!r}{why} {known}")

    def resolve(
        self,
        model: nn.Module,
        given: Mapping[str, Any],
        batch_size: int,
        scenario: str = "",
        dataset: str = "",
        dataset_name: str = "",
    ) -> Settings:
        """The method's `Settings`, with the shared ones as further attributes."""
        self.check_names(given)
        if self.layers_fall_back(model, given):
            given = {**given, "layers": "all"}
        clip = any(isinstance(part, ZeroShot) for part in model.modules())
        situation = Situation(is_transformer(model), batch_size, scenario, dataset, {}, clip, dataset_name)
        settings = self._fill(self.declared, given, situation)
        shared = self.shared_values(given)
        for name in self.shared:
            if name in vars(settings):
                raise ValueError(f"{self.cls.__name__} sets the shared setting `{name}`. Rename that attribute.")
            setattr(settings, name, getattr(shared, name))
        return settings

    def shared_values(self, given: Mapping[str, Any]) -> Shared:
        """What the library does for this method. A shared setting that the method lacks stays at its default."""
        chosen = {name: given[name] for name in self.shared if name in given}
        return self._fill(Shared, getattr(self.cls, "_deyo_defaults", {}) | chosen, Situation())

    def layers_fall_back(self, model: nn.Module, given: Mapping[str, Any]) -> str | None:
        """Where `layers` was left at a default that this model does not have, the words that say so."""
        if "layers" in given or getattr(self.declared, "layers", None) != "lower" or top_of(model):
            return None
        return f"`layers` is `all`, since the default, `lower`, is not defined for {type(model).__name__}"

    def _fill(self, declared: type[_Filled], given: Mapping[str, Any], situation: Situation) -> _Filled:
        values, rules = {}, {}
        for field in dataclasses.fields(declared):
            default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
            if (value := given.get(field.name, default)) is dataclasses.MISSING:
                raise ValueError(f"{self.cls.__name__} needs a value for {field.name}, which has no default.")
            if isinstance(value, _Rule):
                rules[field.name] = value
            else:
                values[field.name] = checked(declared, field.name, value)
        for name, default in rules.items():
            values[name] = checked(declared, name, default.decide(dataclasses.replace(situation, settings=values)))
        return declared(**values)


def setting_names(cls: type[HasSettings]) -> list[str]:
    return Schema(cls).names


def paper_settings(
    cls: type[HasSettings],
    model: nn.Module,
    given: Mapping[str, Any],
    *,
    batch_size: int,
    scenario: str,
    dataset: str,
    dataset_name: str = "",
) -> dict[str, Any]:
    """Return every setting of a method as JSON values: those given, checked, and the paper's for the rest.

    `dataset` is the dataset's kind, such as "imagenet-c" or "waterbirds". `dataset_name` tells datasets of one kind
    apart, such as "imagenet-a" and "dtd".
    """
    schema = Schema(cls)
    settings = schema.resolve(model, given, batch_size, scenario, dataset, dataset_name)
    return dict(json.loads(json.dumps({name: getattr(settings, name) for name in schema.names}, default=str)))
