"""The DeYO paper's settings, where they depend on the model, the batch size, the scenario or the dataset.

A method names a rule as a setting's default, as in `lr: float = deyo.defaults.learning_rate`.
"""

import dataclasses
import json
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from torch import nn

from deyo import gradient_settings
from deyo.layers import top_of
from deyo.settings import MethodClass, Settings, checked, nearest

__all__ = [
    "Situation",
    "deyo_entropy_pivot",
    "deyo_entropy_threshold",
    "deyo_plpd_threshold",
    "learning_rate",
    "learning_rate_doubled_at_batch_1",
    "memo_learning_rate",
    "memo_optimizer",
    "rule",
    "sar_reset_below",
]

BIASED_DATASETS = ("waterbirds", "colored-mnist")


@dataclasses.dataclass(frozen=True)
class Situation:
    """What a rule may depend on. `settings` holds the plain settings, and those of the rules declared earlier."""

    transformer: bool
    batch_size: int
    scenario: str
    dataset: str
    settings: Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class _Rule:
    decide: Callable[[Situation], object]


def rule(decide: Callable[[Situation], object]) -> Any:
    """Turn a function of the situation into a default for a setting."""
    return _Rule(decide)


@rule
def learning_rate(at: Situation) -> float:
    lr = 1e-3 * at.batch_size / 64 if at.transformer else 2.5e-4 * min(at.batch_size / 32, 1)
    return lr * 5 if at.dataset in BIASED_DATASETS else lr


@rule
def learning_rate_doubled_at_batch_1(at: Situation) -> float:
    return float(learning_rate.decide(at)) * (2 if at.batch_size == 1 else 1)


@rule
def deyo_entropy_threshold(at: Situation) -> float:
    return 1.0 if at.dataset == "colored-mnist" else 0.5


@rule
def deyo_entropy_pivot(at: Situation) -> float:
    return 1.0 if at.dataset == "colored-mnist" else 0.4


@rule
def deyo_plpd_threshold(at: Situation) -> float:
    if at.dataset in BIASED_DATASETS:
        return 0.5
    return 0.3 if at.scenario == "mild" and at.batch_size > 1 else 0.2


@rule
def sar_reset_below(at: Situation) -> float:
    return 0.2 if at.settings["variant"] == "original" else 0.005


@rule
def memo_optimizer(at: Situation) -> str:
    return "adamw" if at.transformer else "sgd"


@rule
def memo_learning_rate(at: Situation) -> float:
    return 1e-5 if at.settings["optimizer"] in ("adam", "adamw") else 2.5e-4


def setting_names(cls: MethodClass) -> list[str]:
    return [*(field.name for field in dataclasses.fields(cls.Settings)), *gradient_settings.offered(cls)]


def layers_fall_back(cls: MethodClass, model: nn.Module, given: Mapping[str, Any]) -> str | None:
    """Where `layers` was left at a default that this model does not have, the words that say so."""
    if "layers" in given or getattr(cls.Settings, "layers", None) != "lower" or top_of(model):
        return None
    return f"`layers` is `all`, since the default, `lower`, is not defined for {type(model).__name__}"


def paper_settings(
    cls: MethodClass, model: nn.Module, given: Mapping[str, Any], *, batch_size: int, scenario: str, dataset: str
) -> dict[str, Any]:
    """Return every setting of a method as JSON values: those given, checked, and the paper's for the rest.

    `dataset` is the dataset's kind, such as "imagenet-c" or "waterbirds".
    """
    settings = resolve(cls, model, given, batch_size, scenario, dataset)
    return dict(json.loads(json.dumps({name: getattr(settings, name) for name in setting_names(cls)}, default=str)))


def resolve(
    cls: MethodClass,
    model: nn.Module,
    given: Mapping[str, Any],
    batch_size: int,
    scenario: str = "",
    dataset: str = "",
) -> Settings:
    """Like `paper_settings`, but return the method's own dataclass."""
    names = setting_names(cls)
    for name in given:
        if name not in names:
            known = f"Its settings are {', '.join(names)}." if names else "It has no settings."
            why = f": {reason}." if (reason := gradient_settings.refused(cls).get(name)) else f".{nearest(name, names)}"
            raise ValueError(f"{cls.__name__} has no setting {name!r}{why} {known}")
    if layers_fall_back(cls, model, given):
        given = {**given, "layers": "all"}
    values: dict[str, Any] = {}
    for field in dataclasses.fields(cls.Settings):
        default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        values[field.name] = given.get(field.name, default)
        if values[field.name] is dataclasses.MISSING:
            raise ValueError(f"{cls.__name__} needs a value for {field.name}, which has no default.")
    rules = {name: value for name, value in values.items() if isinstance(value, _Rule)}
    values = {name: checked(cls.Settings, name, value) for name, value in values.items() if name not in rules}
    for name, default in rules.items():
        situation = Situation(_is_transformer(model), batch_size, scenario, dataset, values)
        values[name] = checked(cls.Settings, name, default.decide(situation))
    settings: Settings = cls.Settings(**values)
    shared = gradient_settings.shared_values(cls, given)
    vars(settings).update({name: getattr(shared, name) for name in gradient_settings.offered(cls)})
    return settings


_TRANSFORMERS: weakref.WeakKeyDictionary[nn.Module, bool] = weakref.WeakKeyDictionary()


def _is_transformer(model: nn.Module) -> bool:
    """Attention, and more weights in linear layers than in convolutions: a ResNet with attention is still a ResNet."""
    if model not in _TRANSFORMERS:
        attends = any("Attention" in type(module).__name__ for module in model.modules())
        linear, convolution = (sum(p.numel() for p in model.parameters() if p.ndim == ndim) for ndim in (2, 4))
        _TRANSFORMERS[model] = attends and linear > convolution
    return _TRANSFORMERS[model]
