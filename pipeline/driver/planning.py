"""Making a plan from the arguments of `deyo run`, and choosing the streams to compute."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pipeline.environment import environment, version
from pipeline.errors import InputError, expanded, is_there
from pipeline.grid.inputs import blaming
from pipeline.grid.kept_files import Held
from pipeline.grid.load import BUNDLED_DATA, read_grid
from pipeline.grid.schema import Grid
from pipeline.messages import say
from pipeline.plan.plan import Data, Plan
from pipeline.plan.selection import chosen, shard_of
from pipeline.plan.stream import Stream
from pipeline.plan.strings import renamed
from pipeline.plugins.reference import is_plugin
from pipeline.plugins.unnamed_files import refusing_unnamed_files
from pipeline.store.folder import RunFolder
from pipeline.store.shard_folders import latest_time, now_after


@dataclass(frozen=True)
class Request:
    grid: str | Path
    out: str | Path | None = None
    dataset: str | Path | None = None
    settings: Sequence[str] = ()
    only: Sequence[str] = ()
    shard: str | None = None
    rerun: bool = False


@dataclass(frozen=True)
class Planned:
    folder: RunFolder
    plan: Plan
    files: dict[str, bytes]
    selected: list[Stream]
    home: Path | None = None  # The grid file's folder.


def make_plan(request: Request, scratch: Path | None = None) -> Planned:
    """With `scratch`, bundled data is packed there and not into the run folder."""
    with blaming(str(request.grid)):
        written = read_grid(request.grid, request.settings, None if request.dataset is None else str(request.dataset))
        grid = Grid.checked(written)
        folder = RunFolder(request.out or Path("runs", re.sub(r"[^\w-]+", "-", grid.name)))
        _check_out(folder)
        _pack_bundled_data(grid, folder.path, scratch)
        held, written = _take_over(folder, grid, written, home := expanded(request.grid).resolve().parent)

        from pipeline.grid.planner import Planner  # It imports torch, which a malformed grid need not wait for.

        with _watching_plugins(any(is_plugin(entry.name) for entry in (*grid.models, *grid.methods)), lambda: plan):
            planner = Planner(grid, say, held)
            plan = planner.plan(written)
    shard = shard_of(plan, request.shard) if request.shard else None
    planned = now_after(latest_time(folder.whole.path))
    plan = placed_in(plan, folder, planned=planned, shard=shard, environment=environment())
    return Planned(folder, plan, planner.inputs, chosen(plan, request.only), home)


def checked_plan(request: Request) -> Planned:
    """Plan the run, open it with what each model is fed, and try its methods."""
    planned = make_plan(request)
    say("\n".join(planned.plan.briefing))
    try_out(planned, request)
    return planned


def _take_over(folder: RunFolder, grid: Grid, written: dict[str, Any], home: Path) -> tuple[Held, dict[str, Any]]:
    """What the folder's earlier plan can give this grid, and the grid with those of its datasets that are not there."""
    if not (stored := next(_stored_runs(folder), None)):
        return Held(), written
    earlier = stored.plan
    held = replace(Held.by(earlier, folder.file), base=home, notify=say)
    now = relocated(earlier, stored).datasets
    datasets = {old.location: now[key].location for key, old in earlier.datasets.items()}
    datasets = {old: new for old, new in datasets.items() if is_there(new)}
    found: dict[str, str] = {}

    def at_hand(path: str) -> str:
        if "://" not in path and not is_there(path) and (known := held.instead_of(path, datasets)):
            found[path] = known
        return found.get(path, path)

    grid.relocate(at_hand)
    return held, renamed(written, found)


def _stored_runs(folder: RunFolder) -> Iterator[RunFolder]:
    """The folder as it is stored, and the run that it is a shard of, unless they are new or their plans are damaged."""
    for path in dict.fromkeys([folder.path, folder.whole.path]):
        with suppress(InputError):
            if (stored := RunFolder(path)).plan:
                yield stored


def try_out(planned: Planned, request: Request) -> None:
    """Give a trial step to each method that has work left. It forks, so call it before taking the folder's lease."""
    from pipeline.driver.preflight import try_methods

    (folder := RunFolder(planned.folder.path)).adopt(planned.plan)
    left = [stream for stream in planned.selected if request.rerun or _is_untried(stream, folder)]
    plugins = any(stream.model.plugin or stream.method.plugin for stream in left)
    with blaming(str(request.grid)), _watching_plugins(plugins, lambda: planned.plan):
        try_methods(left, planned.plan.data, planned.files.__getitem__)


def _is_untried(stream: Stream, folder: RunFolder) -> bool:
    """A plug-in's result may come from a version that checked less, and so missed a file that has changed since."""
    if (stream.model.plugin or stream.method.plugin) and (result := folder.result(stream, metrics=())):
        return result.usage.environment.get("deyo") != version()
    return not folder.has_result(stream)


def _watching_plugins(any_plugins: bool, plan: Callable[[], Plan]) -> AbstractContextManager[None]:
    return refusing_unnamed_files(lambda: plan().listed) if any_plugins else nullcontext()


def placed_in(plan: Plan, folder: RunFolder, **fields: Any) -> Plan:
    """The plan with these fields, and with each dataset's place noted relative to the folder."""
    return plan.with_data(lambda data: _anchored(data, folder), **fields)


def relocated(plan: Plan, folder: RunFolder) -> Plan:
    """The plan with each dataset where it lies now, if it has moved along with the run folder."""

    def moved(data: Data) -> dict[str, Any]:
        if data.beside_run and not is_there(data.location) and is_there(now := folder.path / data.beside_run):
            return {"location": str(now.resolve())}
        return {}

    return plan.with_data(moved)


def _check_out(folder: RunFolder) -> None:
    folder.check_format()
    if folder.path.exists() and not folder.path.is_dir():
        raise InputError(f"--out {folder.path} is a file. It should be a folder.")
    if "runtime_resources" in folder.path.parts:
        raise InputError(
            f"{folder.path} lies in Ray's temporary copy of the job's working directory, and would be deleted with it. "
            "Give --out as an absolute path."
        )


def _anchored(data: Data, folder: RunFolder) -> dict[str, Any]:
    remote = "://" in data.location
    return {} if remote else {"beside_run": os.path.relpath(Path(data.location).resolve(), folder.path.resolve())}


def _pack_bundled_data(grid: Grid, home: Path, scratch: Path | None) -> None:
    probed = BUNDLED_DATA.get(grid.probe_dataset or "")
    grid.relocate(lambda path: _packed(kind, home / kind, scratch) if (kind := BUNDLED_DATA.get(path)) else path)
    if probed and not Path(str(grid.probe_dataset), "clean").exists():  # The folder's copy may lack this part.
        grid.probe_dataset = _packed(probed, home / f"probe-{probed}", scratch)


def _packed(kind: str, home: Path, scratch: Path | None) -> str:
    from pipeline.packing.kinds import pack

    if home.exists():
        return str(home)
    if scratch:
        return _packed(kind, scratch / home.name, None)
    home.parent.mkdir(parents=True, exist_ok=True)
    # Another driver may be starting here too. So pack elsewhere, and move the data in when it is complete.
    with tempfile.TemporaryDirectory(dir=home.parent, prefix=".") as packing:
        packed = pack(kind, [], Path(packing, kind)).location
        if not home.exists():
            shutil.move(packed, home)
    return str(home)
