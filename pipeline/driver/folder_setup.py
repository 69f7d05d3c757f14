"""Putting a plan and its inputs into the run folder, and telling the user what becomes of earlier results there."""

import json
from contextlib import suppress

from pipeline.data.dataset import Dataset
from pipeline.digests import fingerprint
from pipeline.driver.ledger import Ledger
from pipeline.driver.planning import Planned
from pipeline.driver.weights import provide_weights
from pipeline.environment import version
from pipeline.errors import InputError, command
from pipeline.files import write_atomically
from pipeline.messages import counted, say
from pipeline.store.folder import RunFolder
from pipeline.store.shard_folders import latest_time


def store_inputs(planned: Planned, ledger: Ledger) -> None:
    """Put the files and the weights that the plan needs into the folder."""
    folder = planned.folder
    if work := ledger.work():
        for data in folder.plan.datasets.values():
            Dataset.open(data.location)
    for name, content in planned.files.items():
        folder.save_file(name, content)
    _tell_of_kept_results(ledger)
    provide_weights(folder, (job.model for job in work), planned.home)


def store_plan(folder: RunFolder) -> None:
    if folder.plan.planned > latest_time(folder.whole.path):
        _keep_earlier_grid(folder)
    folder.save_plan(folder.plan)


def _tell_of_kept_results(ledger: Ledger) -> None:
    for damage in ledger.folder.damage:
        say(f"{damage}, so that stream no longer counts as done.")
    kept = [ledger.done[stream.id] for stream in ledger.chosen if stream.id not in ledger.pending]
    if older := sum(result.usage.environment.get("deyo") != version() for result in kept):
        say(f"Keeping {counted(older, 'result')} from another version of deyo. If you edited a method, use --rerun.")


def _keep_earlier_grid(folder: RunFolder) -> None:
    """If the new plan drops finished streams, say so, and keep the grid that lists them."""
    with suppress(InputError):  # There is no earlier plan, or a damaged one.
        earlier, staying = folder.whole, {stream.id for stream in folder.plan.streams}
        leaving = [stream for stream in earlier.plan.streams if stream.id not in staying]
        if not (finished := [stream for stream in leaving if earlier.result(stream, metrics=())]):
            return
        way_back = "list them in the grid again, with the code and the files that they had"
        if earlier.plan.grid != folder.plan.grid:
            path = folder.path / "earlier-grids" / f"{fingerprint(earlier.plan.grid)}.yaml"
            write_atomically(path, json.dumps(earlier.plan.grid, indent=2, ensure_ascii=False).encode())
            way_back += f", or run the earlier grid: {command('run', path, '--out', earlier.path)}"
        say(
            f"The grid no longer has {counted(len(finished), 'finished stream')} of this folder, such as "
            f"{finished[0].title}. Tables leave them out, and their files are kept.\nTo get them back, {way_back}"
        )
