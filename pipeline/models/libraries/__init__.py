"""One file for each value of a model's `library`."""

import importlib
import pkgutil

from pipeline.errors import InputError, unknown
from pipeline.models.library import Library
from pipeline.plan.stream import Blueprint, Fetch


def library_named(name: str) -> type[Library]:
    if name not in (names := [module.name for module in pkgutil.iter_modules(__path__)]):
        raise InputError(unknown("library", name, names))
    module = importlib.import_module(f"{__name__}.{name}")
    own = (kind for kind in vars(module).values() if isinstance(kind, type) and kind.__module__ == module.__name__)
    return next(kind for kind in own if issubclass(kind, Library))


def library_of(model: Blueprint, fetch: Fetch) -> Library:
    return library_named(model.library)(model, fetch)
