"""What earlier runs have left in a folder, and what the user should know of it."""

import ast
import functools
import json
import os
import re
import shlex
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from pipeline.digests import fingerprint
from pipeline.driver.ledger import Ledger
from pipeline.environment import version
from pipeline.errors import InputError, command
from pipeline.files import write_atomically
from pipeline.messages import counted, say
from pipeline.plan.stream import Stream
from pipeline.plugins.bundle import syntax_nodes
from pipeline.store.folder import RunFolder


def repeat_briefing(folder: RunFolder) -> None:
    """Say again what the run opened with. The first release checked none of that, so its plans lack these lines."""
    say(
        "\n".join(folder.plan.briefing)
        or "Warning: an earlier release planned this run. It did not check the image size, the normalisation or the "
        f"class order. To check them, run the grid again with --out {shlex.quote(str(folder.path))} --dry-run."
    )


def tell_of_kept_results(ledger: Ledger) -> None:
    for damage in ledger.folder.damage:
        say(f"{damage}, so that stream no longer counts as done.")
    kept = [ledger.done[stream.id] for stream in ledger.chosen if stream.id in ledger.done]
    if older := sum(result.usage.environment.get("deyo") != version() for result in kept):
        say(f"Keeping {counted(older, 'result')} from another version of deyo. If you edited a method, use --rerun.")
    doubts = dict.fromkeys(_doubt(ledger, stream) for stream in ledger.chosen if stream.id in ledger.done)
    for doubt in filter(None, doubts):
        say(f"Warning: {doubt}. Compute those streams again with --rerun.")


def _doubt(ledger: Ledger, stream: Stream) -> str | None:
    """Why a result may be wrong. Revision 1 of the stream loop did not run every plug-in as it was written."""
    usage, plugin = ledger.done[stream.id].usage, stream.method.plugin
    if usage.loop_revision > 1 or not plugin:
        return None
    earlier = f"the results of {stream.method.label} may be wrong. An earlier release"
    if "True" in usage.environment.get("compile", ""):
        return f"{earlier} ignored a plug-in's hooks under `compile`"
    bundle = ledger.folder.file(plugin.bundle)
    if (stream.kept_logits or stream.precision == "bf16") and b".forward_" in bundle:  # It is not compressed.
        return f"{earlier} left the class subset and the precision out of calls such as `forward_features`"
    if re.search(r"\.requires_grad(_\(| = )", _code_of_steps(bundle)):
        return f"{earlier} mishandled a step's change of `requires_grad` if the stream was resumed or reset"
    return None


@functools.lru_cache(maxsize=8)
def _code_of_steps(bundle: bytes) -> str:
    """The source of each `step` in a bundle, and of the bundle's functions that it may call."""
    functions: dict[str, str] = defaultdict(str)
    for node in syntax_nodes(bundle):
        if isinstance(node, ast.FunctionDef):
            functions[node.name] += ast.unparse(node)
    reached = ["step"]
    for name in reached:
        reached += set(re.findall(r"(\w+)\(", functions[name])).difference(reached)
    return "\n".join(functions[name] for name in reached)


def keep_earlier_grid(folder: RunFolder) -> None:
    """Call before a new plan is saved. If it drops finished streams, say so, and keep the grid that lists them."""
    with suppress(InputError):  # There is no earlier plan, or a damaged one.
        earlier, staying = RunFolder(folder.path), {stream.id for stream in folder.plan.streams}
        leaving = [stream for stream in earlier.plan.streams if stream.id not in staying]
        if not (finished := [stream for stream in leaving if earlier.result(stream, metrics=())]):
            return
        way_back = "list them in the grid again, with the code and the files that they had"
        if earlier.plan.grid != folder.plan.grid:
            path = folder.path / "earlier-grids" / f"{fingerprint(earlier.plan.grid)}.yaml"
            write_atomically(path, json.dumps(earlier.plan.grid, indent=2, ensure_ascii=False).encode())
            verb = "submit" if folder.shards else "run"
            way_back += f", or run the earlier grid: {command(verb, path, '--out', folder.path)}"
        say(
            f"The grid no longer has {counted(len(finished), 'finished stream')} of this folder, such as "
            f"{finished[0].title}. Tables leave them out, and their files are kept.\nTo get them back, {way_back}"
        )


def rerun_is_under_way(folder: RunFolder, streams: list[Stream]) -> bool:
    """Whether this is a requeued Slurm job that has already erased these streams. It must then keep its progress."""
    requeued = os.environ.get("SLURM_RESTART_COUNT", "0") != "0"
    if under_way := requeued and _rerun_mark(folder, streams).exists():
        say("This job was requeued, so --rerun erases nothing this time.")
    return under_way


def mark_rerun(folder: RunFolder, streams: list[Stream]) -> None:
    if "SLURM_JOB_ID" in os.environ:
        write_atomically(_rerun_mark(folder, streams))


def _rerun_mark(folder: RunFolder, streams: list[Stream]) -> Path:
    # One job may rerun several selections, one after another.
    return folder.path / "reruns" / fingerprint([os.environ.get("SLURM_JOB_ID"), [stream.id for stream in streams]])
