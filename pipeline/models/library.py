"""What the pipeline asks of a model library. Each file in `libraries/` has one subclass, and is named as in grids."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from torch import nn

from pipeline.data.preprocessing import Preprocessing
from pipeline.models.state_dicts import State
from pipeline.plan.stream import Blueprint, Fetch


class Pinned(NamedTuple):
    """What a name stood for when the run was planned. All of it is in the streams' ids."""

    architecture: str | None
    revision: str | None = None
    configuration: Any = None  # JSON values that `build` needs. The run folder keeps them, for nodes with no network.


class Library(ABC):
    """One model of a library. Its `kwargs` may hold `num_classes`, which asks for a classifier of that size."""

    is_preset = False  # A preset is fed as in the paper that it comes from, which may depend on the dataset.
    is_zero_shot = False  # It has no classifier until it gets the model's `class_names` and `templates`.

    def __init__(self, model: Blueprint, fetch: Fetch) -> None:
        self.model, self.fetch = model, fetch

    @classmethod
    @abstractmethod
    def pin(cls, name: str, weights: str | None, has_checkpoint: bool) -> Pinned:
        """Resolve an entry's `name` and `weights`, or raise InputError. Download no weights."""

    @abstractmethod
    def build(self, pretrained: bool) -> nn.Module:
        """The network, with the named weights or with random ones. Both must have the same layers and arithmetic."""

    @abstractmethod
    def preprocessing(self, network: nn.Module) -> Preprocessing | None:
        """How the named weights are fed, or None if the library does not say."""

    @property
    def configuration(self) -> Any:
        assert self.model.configuration
        return json.loads(self.fetch(self.model.configuration))

    @property
    def describes_weights(self) -> bool:
        """Whether `preprocessing` holds for the weights that will run. If not, the entry has to state it."""
        return not self.model.checkpoint

    @property
    def way_out(self) -> str:
        """How to use the named weights where they cannot be downloaded. Completes "Download them, and ..."."""
        return "name the file as the model's `checkpoint`."

    def pretrained_classes(self, network: nn.Module) -> int | None:
        """How many classes the named weights have, if that is known. Raises InputError if there are no such weights."""
        return None

    def class_names(self, network: nn.Module) -> Sequence[str]:
        """The names of the logits, if the weights come with any."""
        return ()

    def converted(self, state: State, network: nn.Module) -> State:
        """A checkpoint that does not fit as it is, after the changes that the library's own loader would make."""
        return state

    def complete(self, network: nn.Module) -> None:  # noqa: B027
        """Compute what follows from the loaded weights. The driver does so once, and workers get it with them."""

    def is_cached(self) -> bool:
        """Whether the named weights are on this machine already."""
        return False

    @contextmanager
    def imported(self) -> Iterator[None]:
        """The network is built and used inside this block."""
        yield
