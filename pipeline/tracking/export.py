"""Writing what MLflow lacks of a run folder. An export can be cut short anywhere, and repeated at any time."""

import logging
import os
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from pipeline.errors import command
from pipeline.messages import say
from pipeline.store.folder import RunFolder
from pipeline.store.outcomes import Result
from pipeline.tables.blocks import grouped
from pipeline.tables.table import render_table
from pipeline.tracking.database import OWN
from pipeline.tracking.experiments import STREAMS, SUMMARY
from pipeline.tracking.folder_id import present_id
from pipeline.tracking.records import keyed_runs, stream_record, summary_records, tables_record
from pipeline.tracking.target import DEFAULTS, OFFLINE, Target, TrackingError

if TYPE_CHECKING:
    from pipeline.tracking.client import Experiment

TABLES = {"table.txt": "text", "table.md": "markdown", "table.tex": "latex", "table.csv": "csv"}


class Export:
    """Use it inside `quiet_mlflow`. After a `TrackingError`, the next call asks the store afresh what it holds."""

    def __init__(
        self,
        folder: RunFolder,
        target: Target,
        tell: Callable[[str], None] = say,
        on_progress: Callable[[], None] = lambda: None,
    ) -> None:
        self.folder, self.target, self._tell, self._on_progress = folder, target, tell, on_progress
        self._runs = keyed_runs(folder.plan)
        self._keys = grouped(self._runs, lambda key: self._runs[key].id)
        self._lock = FileLock(folder.path / ".mlflow.lock", timeout=2, fallback_to_soft=False)
        self._experiment: Experiment | None = None
        self._faults = 0  # In a row.
        self._results: dict[str, Result] = {}
        self._written: set[str] = set()

    @property
    def is_down(self) -> bool:
        return self._faults > 1  # One alone may be a dropped connection.

    def streams(self, only: str | None = None) -> None:
        """Write the runs of every stream, or of the one with this id."""
        with self._connected() as experiment:
            self._write_streams(experiment, only)

    def everything(self) -> int:
        """The streams, their means and the tables. Returns how many streams' runs this export has changed."""
        while True:
            try:
                with self._connected() as experiment:
                    self._write_streams(experiment)
                    self._write_summary(experiment)
                    self._supersede_shards(experiment)
                self._disconnect()
                return len(self._written)
            except TrackingError:
                if self.is_down:
                    raise

    @contextmanager
    def _connected(self) -> Iterator["Experiment"]:
        try:
            self._experiment = self._experiment or self._connect()
            yield self._experiment
            self._faults = 0
        except BaseException as error:
            self._disconnect()
            if not isinstance(error, Exception):
                raise
            self._faults += 1
            raise TrackingError(_cause(error, self.target)) from None

    def _connect(self) -> "Experiment":
        from pipeline.tracking.client import Experiment, connect

        with suppress(OSError):  # The folder may be read-only, or its file system without locks.
            try:
                self._lock.acquire()  # Two exports of one folder would each create the runs that both found missing.
            except Timeout:
                raise TrackingError("another process is mirroring this folder") from None
        target = self.target
        own = target.database is not None and target.database.resolve() == (self.folder.path / OWN).resolve()
        return Experiment(connect(target, own, self._tell), target, STREAMS, self.folder.plan.run_id or "-")

    def _disconnect(self) -> None:
        self._experiment = None
        self._lock.release()

    def _write_streams(self, experiment: "Experiment", only: str | None = None) -> None:
        for stream_id in self._keys if only is None else self._keys.keys() & {only}:
            self._write_stream(experiment, stream_id)
            self._on_progress()
        if only is None:
            self._written.update(filter(experiment.supersede, experiment.runs.keys() - self._runs.keys()))

    def _write_stream(self, experiment: "Experiment", stream_id: str) -> None:
        """A run for each of the stream's labels."""
        stream = self._runs[stream_id]
        self._results.pop(stream_id, None)
        if result := self.folder.result(stream):
            self._results[stream_id] = result
        outcome = result or self.folder.failure(stream)
        to_rerun = stream_id in self.folder.outdated
        for key in self._keys[stream_id]:
            if outcome:
                changed = experiment.write(stream_record(self._runs[key], outcome, key, to_rerun))
            else:  # The stream has yet to run. An earlier failure stays until the next attempt has ended.
                changed = experiment.supersede(key, keep_failed=True)
            if changed:
                self._written.add(key)

    def _write_summary(self, streams: "Experiment") -> None:
        """Into an experiment of its own, so that a search of the main one finds only streams."""
        from pipeline.tracking.client import Experiment

        files = {name: render_table([self.folder], format).encode() for name, format in TABLES.items()}
        if (report := self.folder.path / "report.html").exists():
            files[report.name] = report.read_bytes()
        tables = tables_record(files, time.time())
        records = [*summary_records(self.folder.plan.listed, self._results, self.folder.outdated), tables]
        summary = Experiment(streams.client, self.target, SUMMARY, streams.run_id)
        summary.delete_all_but({record.key: record.version for record in records})
        for record in records:
            summary.write(record)
            self._on_progress()
        summary.upload(tables.key, files)

    def _supersede_shards(self, streams: "Experiment") -> None:
        """A shard that was run by hand may have mirrored its share here. The folder's runs now stand for those."""
        from pipeline.tracking.client import Experiment

        for shard_id in set(filter(None, map(present_id, self.folder.shards))) - {streams.run_id}:
            theirs = Experiment(streams.client, self.target, STREAMS, shard_id)
            for key in theirs.runs:
                theirs.supersede(key)
            if theirs.runs:
                Experiment(streams.client, self.target, SUMMARY, shard_id).delete_all_but({})
            self._on_progress()


def sync(folder: RunFolder, target: Target) -> int:
    """One whole export in this process. Returns how many streams' runs it changed."""
    with quiet_mlflow():
        try:
            return Export(folder, target).everything()
        except TrackingError as error:
            raise TrackingError(
                f"MLflow at {target} cannot be written to ({error}). Try again later, or give another --tracking-uri."
            ) from None


def fallen_behind(folder: RunFolder, target: Target, cause: object) -> str:
    """What to say when an export fails and the command goes on."""
    return (
        f"MLflow at {target} cannot be written to ({cause}). The run is not affected, and "
        f"`{command('sync', folder.path)}` completes the mirror later."
    )


@contextmanager
def quiet_mlflow() -> Iterator[None]:
    """Import and use MLflow in this block. It reads its settings when imported, and its log may quote a password."""
    os.environ.update(DEFAULTS | dict(os.environ) | OFFLINE)
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _cause(error: BaseException, target: Target) -> str:
    """Prefer the innermost network error. The libraries wrap it in a paragraph."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(error, TrackingError):
        error = cause if isinstance(cause, OSError) else error
        cause = cause.__cause__ or cause.__context__
    if getattr(error, "error_code", None) == "PERMISSION_DENIED":
        return (
            f"this account may not change the experiment {target.experiment!r}. If it is another user's, "
            "give --experiment a name of your own, or ask its owner for the MANAGE permission"
        )
    text = " ".join(target.redact(str(error)).split()) or type(error).__name__
    return text if len(text) < 400 else f"{text[:400]}..."
