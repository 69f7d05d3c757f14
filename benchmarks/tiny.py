"""A grid of tiny real streams, for the benchmarks of the driver."""

import json
import sys
from pathlib import Path
from typing import Any

from tests.pipeline.data import builders
from tests.pipeline.lab import LEARNING, toy_model

DEYO = Path(sys.executable).with_name("deyo")


def tiny_grid(home: Path, per_class: int, **keys: Any) -> Path:
    builders.image_folder(home / "shards", domains=["day", "night"], per_class=per_class)
    grid = {"dataset": "shards", "models": [toy_model(home / "toy.safetensors")], "methods": [LEARNING]}
    (path := home / "grid.yaml").write_text(json.dumps(grid | {"threads_per_worker": 1} | keys))
    return path
