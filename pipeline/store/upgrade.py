"""What run folders from earlier releases lack. It is filled in on reading, and nothing is written back."""

import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from pipeline.grid.sweeps import labels_of
from pipeline.notices import Notice
from pipeline.plan.plan import Data
from pipeline.plan.stream import Stream
from pipeline.scoring.scores import score
from pipeline.store.outcomes import Result

STORED = "stored"  # The code of a notice that was kept as text alone.
_UNCHECKED = (
    "Warning: an earlier release planned this run. It did not check the image size, the normalisation or the class "
    "order. To check them, run the grid again with this folder as --out, and --dry-run."
)


def plan(record: dict[str, Any]) -> dict[str, Any]:
    for stream in (*record["streams"], *record.get("aliases", ()), *record.get("computations", ())):
        stream["method"] = method(stream["method"])
        stream["model"].setdefault(
            "notices", [Notice(STORED, "model", text) for text in stream["model"].get("notes", ())]
        )
    notices = record["notices"] if "notices" in record else list(_notices(record))
    labels = record["labels"] if "labels" in record else labels_of(record["grid"])
    return record | {"briefing": record.get("briefing") or [_UNCHECKED], "notices": notices, "labels": labels}


def method(record: dict[str, Any]) -> dict[str, Any]:
    """What a method now declares is worked out from the settings of the built-in ones."""
    settings = {} if record.get("plugin") else record["settings"]
    return {"learns": "lr" in settings, "rows": 1 if record["uses_order"] else settings.get("views", 1)} | record


def _notices(record: dict[str, Any]) -> Iterator[Notice]:
    """The warnings of a plan that kept them only as lines of its briefing."""
    briefing = "\n".join(record.get("briefing", ()))
    labels = {stream["scenario"]["label"] for stream in (*record["streams"], *record.get("aliases", ()))}
    for text in re.findall(r"(?m)^warning: (in .*)", briefing):  # A scenario's has a capital.
        yield Notice(STORED, "dataset", text)
    for text in re.findall(r"(?m)^Warning: (in .*)", briefing):
        label = max((label for label in labels if text.startswith(f"in {label}, ")), key=len, default="")
        yield Notice(STORED, "scenario", text, label)
    for indented in re.findall(r"(?m)^Probe: .*((?:\n .*)+)", briefing):
        for text in re.findall(r"(?m)^ +(?:WARNING: |(?=.*ASSUMED))(.*)", indented):
            yield Notice(STORED, "probe", text)


def planned(folder: Path) -> float:
    """Ranks a folder's plan that has no time against those of its shards, which rank as 0.

    It counts if the folder itself was run or submitted. Otherwise it is a copy of a shard's that `deyo sync` left.
    """
    submitted = (folder / "slurm.json").exists() or any((s / "weights").is_symlink() for s in folder.glob("shard-*"))
    return 0 if submitted or (folder / "streams").exists() else -1


def checkpoint_header(header: dict[str, Any]) -> dict[str, Any]:
    return {"probes": [], "rerun": 0.0, "to_miss": 0} | header


def result(
    stored: Result, stream: Stream, data: Data, metrics: Collection[str], predictions: Callable[[], pa.Table]
) -> Result:
    """If the result was stored before one of `metrics` existed, that metric is computed from its predictions."""
    lacks_visits = stored.scores.visit_accuracy is None and stream.revisited
    if not stored.scores.lack_any(metrics) and not lacks_visits:
        return stored
    fresh = score(predictions(), data.classes, data.groups, scenario=stream.scenario)
    return stored.model_copy(update={"scores": stored.scores.completed_by(fresh)})
