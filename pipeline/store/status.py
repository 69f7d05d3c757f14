"""Where a run stands, read from its folder alone."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pipeline.messages import counted
from pipeline.plan.resolved import Plan
from pipeline.store import submissions
from pipeline.store.folder import RunFolder
from pipeline.store.lease import running_streams

STATES = ("done", "failed", "running", "pending")


def status(folder: RunFolder) -> dict[str, Any]:
    """The count of each of `STATES`, and the streams that deserve a look."""
    plan, homes = folder.plan, [folder.path, *folder.shards]
    with ThreadPoolExecutor(len(homes)) as threads:  # A driver on another host takes a heartbeat to show itself.
        running = {name: position for each in threads.map(running_streams, homes) for name, position in each.items()}
    own = {stream.id for stream in plan.own_streams}
    sizes = {stream.id: stream.samples for stream in plan.streams + plan.computations}
    counts = dict.fromkeys(STATES, 0)
    details: dict[str, list[dict[str, Any]]] = {"failures": [], "in_progress": [], "flagged": []}
    for stream in plan.streams:
        named = {"stream_id": stream.id, "stream": stream.title}
        if result := folder.result(stream, metrics=()):
            counts["done"] += 1
            if result.flag:
                details["flagged"].append({**named, "flag": result.flag})
        elif active := next((name for name in (stream.id, *stream.computations) if name in running), None):
            counts["running"] += 1
            details["in_progress"].append({**named, "position": running[active], "samples": sizes[active]})
        elif failure := folder.failure(stream):
            counts["failed"] += 1
            details["failures"].append({**named, "error": failure.error, "traceback": failure.traceback})
        elif stream.id in own:
            counts["pending"] += 1
    outside = len({path.parent.name for home in homes for path in home.glob("streams/*/result.json")} - sizes.keys())
    details["training"] = _trainings(plan, running)
    details["jobs"] = submissions.described(folder)
    return {"name": plan.name, **counts, "outside_grid": outside, **details}


def _trainings(plan: Plan, running: dict[str, int]) -> list[dict[str, Any]]:
    """The models that are being trained. Their streams count as pending meanwhile."""
    return [
        {
            "model": model.label,
            "position": running[name],
            "samples": recipe.epochs * recipe.part.size,
            "epoch": min(running[name] // recipe.part.size + 1, recipe.epochs),
            "epochs": recipe.epochs,
        }
        for name, model in {stream.model.weights: stream.model for stream in plan.streams}.items()
        if name in running and (recipe := model.recipe)
    ]


def describe(found: dict[str, Any]) -> str:
    lines = [f"{found['name']}: " + ", ".join(f"{found[state]} {state}" for state in STATES)]
    if found["outside_grid"]:
        lines += [
            f"Tables leave out {counted(found['outside_grid'], 'finished stream')} of earlier grids in this folder."
        ]
    for job in found["jobs"]:
        name = job["job"] if job["task"] is None else f"{job['job']}_{job['task']}"
        lines.append(f"job      {name}: {job['state'].lower()} ({job['reason']})".removesuffix(" (None)"))
    for item in found["training"]:
        percent = 100 * item["position"] // item["samples"]
        lines.append(f"training {item['model']}: epoch {item['epoch']} of {item['epochs']}, {percent}% done")
    lines += [
        f"running  {item['stream']}: {item['position']:,} of {item['samples']:,}" for item in found["in_progress"]
    ]
    lines += [f"flagged  {item['stream']}: {item['flag']}" for item in found["flagged"]]
    lines += [f"failed   {item['stream']} ({item['stream_id']}): {item['error']}" for item in found["failures"]]
    # One fault tends to fail many streams, so each error's traceback is shown once.
    lines += [f"\n{text}" for text in {item["error"]: item["traceback"] for item in found["failures"]}.values() if text]
    return "\n".join(lines)
