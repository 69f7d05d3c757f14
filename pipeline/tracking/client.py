"""The one place that imports MLflow. Only the writer's process loads it, so its global settings reach nobody else."""

import getpass
import sqlite3
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from pipeline.digests import fingerprint
from pipeline.tracking import database
from pipeline.tracking.records import Record
from pipeline.tracking.target import Target, TrackingError
from pipeline.tracking.views import View

FOLDER, KEY, VERSION = database.OWNER, "deyo_key", "deyo_version"  # The tags by which a run is found again.
PASSING = ("superseded", "error", "traceback")  # Tags that must go when they no longer hold.
PARAMS_PER_CALL, POINTS_PER_CALL = 100, 900  # MLflow's limits.
RUNS_PER_PAGE = 500

_connections: list[sqlalchemy.pool.ConnectionPoolEntry] = []


def connect(target: Target, own: bool, tell: Callable[[str], None]) -> MlflowClient:
    """`own`: the store is the run folder's database, which holds nothing that cannot be rebuilt."""
    if not target.uri.startswith(("http:", "https:")):
        from mlflow.store.db import utils

        utils.MAX_RETRY_COUNT = 1  # A database server that is down would take 100 s to say so.
    if (path := target.database) is None:
        return MlflowClient(target.uri)

    if own and path.exists():
        from mlflow.store.db.utils import _get_latest_schema_revision

        if database.is_damaged(path):
            tell(f"{path} is damaged, so it is rebuilt. The old file is {database.set_aside(path, 'damaged')}.")
        elif database.schema(path) not in (None, _get_latest_schema_revision()):
            kept = database.set_aside(path, "old")
            tell(f"{path} was written by another version of MLflow, so it is rebuilt. The old file is {kept}.")
    if not path.exists():
        database.create(path, _migrate)
    if own:
        database.follow_move(path)
        while _connections:  # MLflow keeps them open, and they may lead to a file that has since been replaced.
            _connections.pop().invalidate()
        sqlalchemy.event.listen(sqlalchemy.Engine, "connect", _on_connect)
    return MlflowClient(sqlalchemy.URL.create("sqlite", database=str(path)).render_as_string())


def _migrate(connection: sqlite3.Connection) -> None:
    from mlflow.store.db.utils import _initialize_tables

    _initialize_tables(
        sqlalchemy.create_engine("sqlite://", creator=lambda: connection, poolclass=sqlalchemy.StaticPool)
    )


def _on_connect(connection: sqlite3.Connection, entry: sqlalchemy.pool.ConnectionPoolEntry) -> None:
    _connections.append(entry)
    # A run takes several commits. This is still safe against a kill, and what a power cut damages is rebuilt.
    connection.execute("PRAGMA synchronous = OFF")


@dataclass
class _Run:
    id: str
    name: str
    status: str  # Set last, so RUNNING means that the writing was cut short.
    tags: dict[str, str]
    params: dict[str, str]


class Experiment:
    """One run folder's runs in one experiment. Every change may be cut short at any point and made again."""

    def __init__(self, client: MlflowClient, target: Target, view: View, run_id: str) -> None:
        self.client, self.run_id = client, run_id
        self.id = self._open(target, view)
        self.runs: dict[str, list[_Run]] = defaultdict(list)
        for run in self._search():
            self.runs[run.tags.get(KEY, "")].append(run)

    def write(self, record: Record) -> bool:
        """Make `record` its key's current run and supersede any other. Returns whether that took a change."""
        runs = self.runs[record.key]
        same = [run for run in runs if run.tags.get(VERSION) == record.version]
        failed_before = [run for run in runs if record.version.startswith(f"{run.tags.get(VERSION)}-")]
        run = next(iter(same + failed_before), None)
        if result := record.version.partition("-")[2]:
            # The same result under its old label: parameters cannot be changed, and it must not count twice.
            self._delete([old for old in runs if old is not run and old.tags.get(VERSION, "").endswith(f"-{result}")])
        changed = self.supersede(record.key, but=run)

        tags = {FOLDER: self.run_id, KEY: record.key, VERSION: record.version, **record.tags}
        if run is None:
            with suppress(KeyError, OSError):  # In a container the user may have no name.
                tags["mlflow.user"] = getpass.getuser()
            created = self.client.create_run(self.id, int(record.started * 1000), tags, record.name)
            runs.append(run := _Run(created.info.run_id, record.name, "RUNNING", tags, {}))
        # Tags go first: once a run holds a result's numbers, it must bear that result's version.
        changed |= self._set(run, record.name, tags)
        for tag in PASSING:
            if tag in run.tags and tag not in tags:
                self.client.delete_tag(run.id, tag)
                del run.tags[tag]
                changed = True

        if run.status != (status := "FAILED" if record.failed else "FINISHED"):
            # The time comes from the result, so MLflow sees a point that is sent again as the same point.
            finished = int(record.finished * 1000)
            # MLflow refuses to change a parameter, and the first release wrote one of them differently.
            params = [Param(key, value) for key, value in record.params.items() if key not in run.params]
            points = [Metric(key, value, finished, step) for key, value, step in record.points]
            while params or points:
                self.client.log_batch(run.id, points[:POINTS_PER_CALL], params[:PARAMS_PER_CALL], synchronous=True)
                del points[:POINTS_PER_CALL], params[:PARAMS_PER_CALL]
            self.client.set_terminated(run.id, status, finished)
            run.status, changed = status, True
        return changed

    def supersede(self, key: str, but: _Run | None = None, keep_failed: bool = False) -> bool:
        changed = False
        for run in self.runs[key]:
            if run is not but and not (keep_failed and run.tags.get("state") == "failed"):
                name = f"{run.name.removesuffix(' (superseded)')} (superseded)"
                changed |= self._set(run, name, {"state": "superseded", "superseded": "true"})
                if run.status == "RUNNING":
                    self.client.set_terminated(run.id, "KILLED")
                    run.status = "KILLED"
        return changed

    def delete_all_but(self, versions: Mapping[str, str]) -> None:
        """Move to MLflow's bin every run that is not its key's given version."""
        for key, runs in self.runs.items():
            self._delete([run for run in runs if run.tags.get(VERSION) != versions.get(key)])

    def upload(self, key: str, files: Mapping[str, bytes]) -> None:
        with tempfile.TemporaryDirectory() as directory:
            for name, data in files.items():
                (path := Path(directory, name)).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
            run = self.client.get_run(self.runs[key][0].id).info
            try:
                self.client.log_artifacts(run.run_id, directory)
            except Exception as error:
                place = run.artifact_uri
                raise TrackingError(f"the runs are written, but the tables cannot go to {place}: {error}") from None

    def _delete(self, runs: list[_Run]) -> None:
        for run in runs:
            self.client.delete_run(run.id)
            self.runs[run.tags.get(KEY, "")].remove(run)

    def _set(self, run: _Run, name: str, tags: dict[str, str]) -> bool:
        new = {key: value for key, value in tags.items() if run.tags.get(key) != value}
        # A name that a user gave in the UI stays, until the run's state changes.
        if name != run.name and ("state" in new or run.name.endswith(" (superseded)")):
            self.client.update_run(run.id, name=name)
            run.name = name
        if new:
            self.client.log_batch(run.id, tags=[RunTag(key, value) for key, value in new.items()], synchronous=True)
            run.tags |= new
        return bool(new)

    def _open(self, target: Target, view: View) -> str:
        name = target.experiment + view.suffix
        if (found := self.client.get_experiment_by_name(name)) is None:
            location = f"{database.artifact_root(target.database)}/{fingerprint(name)}" if target.database else None
            # If someone else creates it first, this fails, and the next attempt finds theirs.
            found = self.client.get_experiment(self.client.create_experiment(name, location))
        if found.lifecycle_stage == "deleted":  # Its name stays taken.
            self.client.restore_experiment(found.experiment_id)
        for key, value in view.tags(found.experiment_id).items():
            if key not in found.tags:
                self.client.set_experiment_tag(found.experiment_id, key, value)
        return str(found.experiment_id)

    def _search(self) -> Iterator[_Run]:
        ours, token = f"tags.{FOLDER} = '{self.run_id}'", None
        while True:
            page = self.client.search_runs([self.id], ours, max_results=RUNS_PER_PAGE, page_token=token)
            for run in page:
                yield _Run(run.info.run_id, run.info.run_name, run.info.status, run.data.tags, run.data.params)
            if not (token := page.token):
                return
