"""What a run folder holds of the files that its grid names. A later grid takes these where it lacks them."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Self, TypeVar

from pipeline.errors import InputError, several
from pipeline.grid.sweeps import labelled_entries
from pipeline.plan.plan import Plan
from pipeline.plan.stream import Blueprint, Configured, Fetch, Plugin
from pipeline.plugins.reference import is_plugin, without_folder

T = TypeVar("T")


@dataclass
class Held:
    """Each mapping is by the path that the folder's own grid has."""

    fetch: Fetch = field(default_factory=lambda: dict[str, bytes]().__getitem__)
    files: dict[str, str] = field(default_factory=dict)  # The names of the copies.
    plugins: dict[str, Plugin] = field(default_factory=dict)
    checkpoints: dict[str, str] = field(default_factory=dict)  # Their digests. The folder has the weights.
    models: dict[str, Blueprint] = field(default_factory=dict)  # Those whose configuration the folder has.
    variants: dict[tuple[str, str | None], str | None] = field(default_factory=dict)  # By checkpoint digest and key.
    base: Path = Path()  # The folder of the grid that is being planned.
    notify: Callable[[str], None] = lambda _: None
    _told: set[str] = field(default_factory=set)

    @classmethod
    def by(cls, plan: Plan, fetch: Fetch) -> Self:
        held = cls(fetch)
        entries = {
            (axis, entry["label"], without_folder(entry["name"]) if is_plugin(entry["name"]) else None): entry
            for axis in ("models", "methods", "scenarios")
            for entry in labelled_entries(axis, plan.grid.get(axis) or [])
        }
        for stream in plan.listed:
            named: dict[str, Configured] = {"models": stream.model, "methods": stream.method}
            for axis, own in named.items():
                held.files |= own.files
                if own.plugin and (entry := entries.get((axis, own.label, own.name))):
                    held.plugins[entry["name"]] = own.plugin
            if (model := stream.model).checkpoint and model.checkpoint_digest:
                held.checkpoints[model.checkpoint] = model.checkpoint_digest
                held.variants[model.checkpoint_digest, model.checkpoint_key] = model.checkpoint_variant
            if model.configuration:
                held.models[model.name] = model
            if model.class_names and isinstance(path := plan.grid.get("class_names"), str):
                held.files[path] = model.class_names
            if isinstance(stream.subset, str):
                held.files[plan.grid["subset"]] = stream.subset
            for key, copy in zip(stream.scenario.file_settings, stream.scenario.files, strict=True):
                held.files[entries["scenarios", stream.scenario.label, None][key]] = copy
        return held

    def instead_of(self, missing: str, known: Mapping[str, T]) -> T | None:
        """What is known under this path, or under one that ends as the grid writes it.

        The file's name alone would not do: a mistyped b/net.pt must not stand for a/net.pt.
        """
        tail = _parts(os.path.relpath(missing, self.base) if PurePath(missing).is_absolute() else missing)
        fitting = [missing] if missing in known else [path for path in known if _parts(path)[-len(tail) :] == tail]
        if len(fitting) > 1 and any(known[path] != known[fitting[0]] for path in fitting):
            raise InputError(f"{missing} is not there, and the run folder holds several like it: {several(fitting)}.")
        if fitting and missing not in self._told:
            self._told.add(missing)
            self.notify(f"{PurePath(*tail)} is not there, so the one that the run folder knows is used.")
        return known[fitting[0]] if fitting else None


def _parts(path: str) -> tuple[str, ...]:
    """A plug-in's "folder::module:Name" counts as a file in that folder."""
    return tuple(part for part in PurePath(path.replace("::", "/")).parts if part not in ("/", ".."))


def short_names(paths: list[str]) -> dict[str, str]:
    """For each path, its shortest ending that no other has."""
    parts = {path: _parts(path) for path in paths}

    def shortest(own: tuple[str, ...]) -> tuple[str, ...]:
        others = set(parts.values()) - {own}
        endings = (own[-size:] for size in range(1, len(own)))
        return next((end for end in endings if all(other[-len(end) :] != end for other in others)), own)

    return {path: "/".join(shortest(own)) for path, own in parts.items() if own}
