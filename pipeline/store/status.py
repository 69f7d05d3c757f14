"""Where a run stands, read from its folder alone."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pipeline.errors import command
from pipeline.messages import counted
from pipeline.notices import Notice
from pipeline.plan.plan import Plan
from pipeline.store import submissions
from pipeline.store.folder import RunFolder
from pipeline.store.lease import held

STATES = ("done", "failed", "running", "pending")


def status(folder: RunFolder) -> dict[str, Any]:
    """The count of each of `STATES`, and the streams that deserve a look. A rerun stays done until it fails."""
    plan, homes = folder.plan, [folder.path, *folder.shards]
    running = {name: done for holder in held(homes).values() for name, done in holder.get("running", {}).items()}
    own = {stream.id for stream in plan.own_streams}
    sizes = {stream.id: stream.samples for stream in plan.streams + plan.computations}
    counts = dict.fromkeys(STATES, 0)
    details: dict[str, list[dict[str, Any]]] = {"failures": [], "in_progress": [], "flagged": []}
    for stream in plan.streams:
        named = {"stream_id": stream.id, "stream": stream.title}
        result, failed = folder.result(stream, metrics=()), False
        if result and result.flag:
            details["flagged"].append({**named, "flag": result.flag.text})
        if active := next((name for name in (stream.id, *stream.computations) if name in running), None):
            if not result or active == stream.id or stream.id in folder.outdated:
                details["in_progress"].append({**named, "position": running[active], "samples": sizes[active]})
        elif (failure := folder.failure(stream)) and not (result and result.finished > failure.finished):
            failed = True
            details["failures"].append({**named, "error": failure.error, "traceback": failure.traceback})
        if result or active or failed or stream.id in own:
            counts["failed" if failed else "done" if result else "running" if active else "pending"] += 1
    outside = len({path.parent.name for home in homes for path in home.glob("streams/*/result.json")} - sizes.keys())
    details["training"] = _trainings(plan, running)
    details["jobs"] = submissions.described(folder)
    return {"name": plan.name, **counts, "to_rerun": len(folder.outdated), "outside_grid": outside, **details}


def reading_notices(folder: RunFolder) -> Iterator[Notice]:
    """What to tell whoever has read the folder's results: which were damaged, and which a rerun is to replace."""
    resume = command("resume", folder.path)
    for damage in folder.damage:
        yield replace(damage, text=f"{damage}, so that stream is left out. `{resume}` computes it again.")
    if folder.outdated:
        text = (
            f"--rerun has yet to replace the earlier results of {counted(len(folder.outdated), 'stream')}, which are "
            f"shown meanwhile. If nothing is running or queued, `{resume}` finishes it."
        )
        yield Notice("unfinished_rerun", "run", text)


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
