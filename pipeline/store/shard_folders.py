"""The places in which a run keeps its work: its folder, and any shard-0, shard-1 and so on inside it.

Each home has one driver at a time, so that the tasks of an array need no locks. They all read every home.
"""

import re
import time
from pathlib import Path

from pipeline.store import upgrade

PLAN = "plan.json"
_SHARD = re.compile(r"shard-[0-9]+")


def shards_in(path: Path) -> list[Path]:
    found = sorted(shard for shard in path.glob("shard-*") if _SHARD.fullmatch(shard.name) and shard.is_dir())
    return [home for shard in found for home in (shard, *shards_in(shard))]  # A shard may have been submitted.


def whole_of(path: Path) -> Path:
    """The folder of the whole run that this home belongs to."""
    return path.parent if _SHARD.fullmatch(path.name) else path


def homes_of(path: Path) -> list[Path]:
    """This home first, and then the others of its run."""
    whole = whole_of(path)
    return list(dict.fromkeys([path, whole, *shards_in(whole)]))


def last_planned(path: Path) -> Path | None:
    """Of a folder and its shards, the one that was given a grid last. That grid is the folder's."""
    plans = [plan for home in (path, *shards_in(path)) if (plan := home / PLAN).is_file()]
    # `submit` gives the folder and its shards the same time. Then the folder's own plan counts.
    ranks = {plan: (_planned(plan, plan.parent == path), plan.parent == path, plan.stat().st_mtime) for plan in plans}
    return max(plans, key=ranks.__getitem__).parent if plans else None


def latest_time(path: Path) -> float:
    """When that was."""
    return _planned(home / PLAN, own=False) if (home := last_planned(path)) else 0


def now_after(*earlier: float) -> float:
    """The time, but later than all of these. The homes are written by hosts whose clocks may differ."""
    return max(time.time(), max(earlier, default=0) + 0.001)


def _planned(plan: Path, own: bool) -> float:
    with plan.open("rb") as file:  # The time stands at the start, since an array has many plans of megabytes each.
        found = re.search(rb'"planned": ([0-9.]+)', file.read(64))
    return (found and float(found[1])) or (upgrade.planned(plan.parent) if own else 0)
