"""A grid as text again."""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from pipeline.grid.kept_files import Held, short_names
from pipeline.plan.plan import Plan
from pipeline.plan.stream import Fetch
from pipeline.plan.strings import renamed


def as_yaml(grid: dict[str, Any]) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.ignore_aliases = lambda _: True
    yaml.width = 110
    yaml.dump(grid, text)
    return text.getvalue()


def grid_to_grow(plan: Plan, fetch: Fetch) -> str:
    """A run's grid. It names the files that the folder holds without their author's folders, so the copies are used."""
    held = Held.by(plan, fetch)
    folders = [name for name in held.models if Path(name).is_absolute()]
    names = short_names([*held.files, *held.plugins, *held.checkpoints, *folders])
    return as_yaml(renamed(plan.grid, names | {folder: f"./{names[folder]}" for folder in folders}))
