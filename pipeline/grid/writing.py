"""A grid as text again."""

import io
from typing import Any

from ruamel.yaml import YAML


def as_yaml(grid: dict[str, Any]) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.ignore_aliases = lambda _: True
    yaml.width = 110
    yaml.dump(grid, text)
    return text.getvalue()
