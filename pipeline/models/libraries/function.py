"""A user's own function that returns a network, named as in "net.py:build"."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torchvision
from torch import nn

from pipeline.data.preprocessing import Preprocessing
from pipeline.errors import InputError
from pipeline.models.libraries import torchvision as of_torchvision
from pipeline.models.libraries.timm import configured_preprocessing
from pipeline.models.library import Library, Pinned
from pipeline.plugins.loading import loaded, with_local_files
from pipeline.plugins.reference import is_plugin


class Function(Library):
    @classmethod
    def pin(cls, name: str, weights: str | None, has_checkpoint: bool) -> Pinned:
        if not is_plugin(name):
            raise InputError(f'{name!r} names no function. Write it as "file.py:function".')
        if weights:
            raise InputError("`weights` is not for your own function. Use `checkpoint`, or pass it in `kwargs`.")
        return Pinned(None)

    @contextmanager
    def imported(self) -> Iterator[None]:
        assert self.model.plugin
        with loaded(self.model.plugin, self.fetch) as self.function:
            yield

    def build(self, pretrained: bool) -> nn.Module:
        network = self.function(**with_local_files(self.model, self.model.kwargs, self.fetch))
        if not isinstance(network, nn.Module):
            raise InputError(f"{self.model.name} returned {type(network).__name__}, not a torch.nn.Module.")
        return network

    def preprocessing(self, network: nn.Module) -> Preprocessing | None:
        if self.describes_weights:
            return of_torchvision.preprocessing_of(self._torchvision_weights())
        return configured_preprocessing(network, self.model.kwargs)

    @property
    def describes_weights(self) -> bool:
        return not self.model.recipe and self._torchvision_weights() is not None

    def _torchvision_weights(self) -> Any:
        """The function may be one of torchvision's own, with `weights` among its arguments."""
        assert self.model.plugin
        package, name = self.model.plugin.module.partition(".")[0], self.model.plugin.attribute
        weights = self.model.kwargs.get("weights")
        if package == "torchvision" and weights and name in torchvision.models.list_models(torchvision.models):
            return of_torchvision.weights_of(name, weights)
        return None
