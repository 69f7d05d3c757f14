"""Random images and weights for `--dry-run` and `--estimate`, where a bundled grid has not been given its own."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from pipeline.driver.planning import Request
from pipeline.errors import InputError, expanded
from pipeline.grid.load import read_grid
from pipeline.messages import say

_IMAGENET_C = {"dataset": "imagenet-c", "clean_dataset": "imagenet-val"}
# The benchmarks that each bundled grid is to be given, by the keys that `--set` takes.
DATASETS = {
    **dict.fromkeys(("table1", "table5", "leaderboard", "continual", "gradual", "ptta", "recurring"), _IMAGENET_C),
    "time-limited": _IMAGENET_C,
    "open-set": _IMAGENET_C | {"scenarios.continual.outliers.dataset": "imagenet-o-c"},
    "ablations": {"dataset": "imagenet-c"},
    "clip-shifts": {"dataset": "imagenet-val"},
    "clip-corruptions": {"dataset": "imagenet-c"},
    "table2": {"dataset": "colored-mnist"},
    "table3": {"dataset": "waterbirds"},
    "cifar10c": {"dataset": "cifar10-c"},
    "cifar100c": {"dataset": "cifar100-c"},
}


def with_stand_ins(request: Request, scratch: Path) -> Request:
    """If the grid is bundled and was given no dataset, the request with stand-ins for the datasets that it lacks."""
    needed = DATASETS.get(str(request.grid))
    if not needed or expanded(request.grid).is_file() or request.dataset is not None:
        return request
    try:
        given = read_grid(request.grid, request.settings)
    except InputError:  # Planning reports it.
        return request
    if "dataset" in given:
        return request

    from pipeline.packing.stand_ins import write_stand_in

    lacking = {key: name for key, name in needed.items() if not _has(given, key)}
    for name in (names := dict.fromkeys(lacking.values())):
        write_stand_in(name, scratch / name)
    say(
        f"No --dataset is given, so random images stand in for {', '.join(names)}, in the real numbers and sizes. "
        "No stream counts as finished."
    )
    settings = [f"{key}={json.dumps(str(scratch / name), ensure_ascii=False)}" for key, name in lacking.items()]
    settings += _random_checkpoints(given.get("models") or [], scratch)
    return replace(request, settings=[*request.settings, *settings])


def _has(grid: dict[str, Any], key: str) -> bool:
    """Outliers are lacking only in a scenario that is still there, and still has `outliers`."""
    if not key.startswith("scenarios."):
        return key in grid
    named = (entry.get("outliers") for entry in grid.get("scenarios") or () if entry.get("name") == key.split(".")[1])
    return all(outliers.keys() & {"dataset", "sweep"} for outliers in named if isinstance(outliers, dict))


def _random_checkpoints(models: list[dict[str, Any]], scratch: Path) -> Iterator[str]:
    """A setting for each model whose weights only the user can supply, and has not."""
    from pipeline.models.cifar import CIFAR_NETWORKS
    from pipeline.models.state_dicts import to_bytes

    for position, entry in enumerate(models):
        if (name := str(entry.get("name"))) in CIFAR_NETWORKS and not entry.keys() & {"checkpoint", "kwargs", "train"}:
            say(f"No `checkpoint` is given, so random weights stand in for those of {name}.")
            (path := scratch / f"random-{name}.safetensors").write_bytes(to_bytes(CIFAR_NETWORKS[name]().state_dict()))
            yield f"models.{position}.checkpoint={json.dumps(str(path), ensure_ascii=False)}"
