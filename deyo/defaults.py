"""The papers' settings, where they depend on the model, the batch size, the scenario or the dataset.

A method names a rule as a setting's default, as in `lr: float = deyo.defaults.learning_rate`.
"""

import re
from collections.abc import Mapping
from typing import Any

from deyo.settings import Situation, rule

__all__ = [
    "FINE_GRAINED",
    "IMAGENET_VARIANTS",
    "Situation",
    "by_dataset",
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
IMAGENET_VARIANTS = ("imagenet-a", "imagenet-v2", "imagenet-r", "imagenet-sketch")
FINE_GRAINED = ("aircraft", "caltech101", "cars", "dtd", "eurosat", "flowers", "food101", "pets", "sun397", "ucf101")
_OTHER_NAMES = {
    **dict.fromkeys(["fgvcaircraft", "fgvcaircraft2013b"], "aircraft"),
    **dict.fromkeys(["flower102", "flowers102", "oxfordflowers", "oxfordflowers102"], "flowers"),
    **dict.fromkeys(["oxfordpets", "oxfordiiitpet"], "pets"),
    "stanfordcars": "cars",
}


def by_dataset(usual: object, published: Mapping[str, object]) -> Any:
    """A default that is `usual`, except on the datasets of these names. Case and punctuation do not count."""
    values = {_plain(name): value for name, value in published.items()}
    return rule(lambda at: values.get(_plain(at.dataset_name), usual))


def _plain(name: str) -> str:
    letters = re.sub(r"[\W_]", "", name.lower())
    return _OTHER_NAMES.get(letters, letters)


@rule
def learning_rate(at: Situation) -> float:
    lr = 1e-3 * at.batch_size / 64 if at.transformer and not at.clip else 2.5e-4 * min(at.batch_size / 32, 1)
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
