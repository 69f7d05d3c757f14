"""Built-in methods that take their longest path, even on random weights, which are never confident."""

from typing import Any

from torch import nn

import deyo
from deyo.catalogue import BUILT_IN
from deyo.settings import setting_names

THRESHOLDS = {
    "entropy_threshold": 1.0,
    "plpd_threshold": -1.0,
    "similarity_threshold": 1.0,
    "confidence_threshold": 1.0,
    "source_entropy": 1.0,
    "reuse_below": 0.0,
}


class Unsuited(Exception):
    """The method refuses this kind of network."""


def eager(name: str, network: nn.Module, batch_size: int, **settings: Any) -> deyo.Method:
    kind = BUILT_IN[name]
    thresholds = {key: value for key, value in THRESHOLDS.items() if key in setting_names(kind)}
    try:
        return kind(network, batch_size=batch_size, **thresholds | settings)
    except ValueError as error:
        raise Unsuited(str(error)) from error


def images_a_step(name: str, method: deyo.Method) -> int:
    """As in a run, a method that adapts to each image alone takes one image a step."""
    return 1 if method.learning and not BUILT_IN[name].uses_order else method.batch_size
