"""Reading and writing runs through MLflow's public client. Import it inside `quiet_mlflow`."""

import getpass
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from pipeline.digests import fingerprint, sha256
from pipeline.tracking import database
from pipeline.tracking.experiments import View
from pipeline.tracking.records import Record
from pipeline.tracking.target import Target, TrackingError

FOLDER, KEY, VERSION = database.OWNER, "deyo_key", "deyo_version"  # The tags by which a run is found again.
FILES = "deyo_files"  # A digest of a run's artifacts.
TEMPORARY = ("superseded", "error", "traceback", "to_rerun")  # These tags are deleted when they are no longer true.
PARAMS_PER_CALL, POINTS_PER_CALL = 100, 900  # MLflow's limits.
RUNS_PER_PAGE = 500


def connect(target: Target, own: bool, tell: Callable[[str], None]) -> MlflowClient:
    """`own` says that the store is the run folder's own database."""
    if not target.is_server:
        database.prepare(target.database, own, tell)
    return MlflowClient(database_uri(target))


def database_uri(target: Target) -> str:
    """SQLAlchemy's versions disagree on how to write a path with % or ? in a URI, so we let it write them."""
    path = target.database
    return sqlalchemy.URL.create("sqlite", database=str(path)).render_as_string() if path else target.uri


@dataclass
class _Run:
    id: str
    name: str
    status: str  # Set last, so RUNNING means that the writing was cut short.
    tags: dict[str, str]
    params: set[str]
    metrics: set[str]


class Experiment:
    """One run folder's runs in one experiment. A change that was interrupted can simply be made again."""

    def __init__(self, client: MlflowClient, target: Target, view: View, run_id: str) -> None:
        self.client, self.run_id = client, run_id
        self.id = self._open(target, view)
        self.runs: dict[str, list[_Run]] = defaultdict(list)
        for run in self._search():
            self.runs[run.tags.get(KEY, "")].append(run)

    def write(self, record: Record) -> bool:
        """Make `record` its key's current run and supersede any other. Returns whether anything changed."""
        runs = self.runs[record.key]
        same = [run for run in runs if run.tags.get(VERSION) == record.version]
        failed_before = [run for run in runs if record.version.startswith(f"{run.tags.get(VERSION)}-")]
        run = next(iter(same + failed_before), None)
        if result := record.version.partition("-")[2]:
            # A result whose label changed needs a new run, since MLflow cannot change a parameter. Delete the old one.
            self._delete([old for old in runs if old is not run and old.tags.get(VERSION, "").endswith(f"-{result}")])
        changed = self.supersede(record.key, but=run)

        tags = {FOLDER: self.run_id, KEY: record.key, VERSION: record.version, **record.tags}
        if run is None:
            with suppress(KeyError, OSError):  # In a container the user may have no name.
                tags["mlflow.user"] = getpass.getuser()
            created = self.client.create_run(self.id, int(record.started * 1000), tags, record.name)
            runs.append(run := _Run(created.info.run_id, record.name, "RUNNING", tags, set(), set()))
        # Write the tags first, so that a run never holds one result's numbers under another's version.
        changed |= self._set(run, record.name, tags)
        for tag in TEMPORARY:
            if tag in run.tags and tag not in tags:
                self.client.delete_tag(run.id, tag)
                del run.tags[tag]
                changed = True

        status, finished = "FAILED" if record.failed else "FINISHED", int(record.finished * 1000)
        # A whole run only gains new metrics. MLflow ignores a point that is sent again with the same time.
        sent = run.metrics if run.status == status else set()
        points = [Metric(key, value, finished, step) for key, value, step in record.points if key not in sent]
        if points or run.status != status:
            # MLflow refuses to change a parameter, and a stored run may spell one differently.
            params = [Param(key, value) for key, value in record.params.items() if key not in run.params]
            while params or points:
                self.client.log_batch(run.id, points[:POINTS_PER_CALL], params[:PARAMS_PER_CALL], synchronous=True)
                del points[:POINTS_PER_CALL], params[:PARAMS_PER_CALL]
            self.client.set_terminated(run.id, status, finished)
            run.status, run.metrics, changed = status, {point[0] for point in record.points}, True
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
        """Move every run to MLflow's deleted runs, except the given version of each key."""
        for key, runs in self.runs.items():
            self._delete([run for run in runs if run.tags.get(VERSION) != versions.get(key)])

    def upload(self, key: str, files: Mapping[str, bytes]) -> None:
        """Make these the artifacts of the key's run, unless they are."""
        run, digest = self.runs[key][0], fingerprint({name: sha256(data) for name, data in files.items()})
        place = self.client.get_run(run.id).info.artifact_uri
        try:
            if run.tags.get(FILES) == digest and files.keys() <= {a.path for a in self.client.list_artifacts(run.id)}:
                return
            self._set(run, run.name, {FILES: "unfinished"})
            with tempfile.TemporaryDirectory() as directory:
                for name, data in files.items():
                    Path(directory, name).write_bytes(data)
                self.client.log_artifacts(run.id, directory)
        except Exception as error:
            raise TrackingError(f"the tables cannot go to {place}: {error}") from None
        self._set(run, run.name, {FILES: digest})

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
            for info, data in ((run.info, run.data) for run in page):
                yield _Run(info.run_id, info.run_name, info.status, data.tags, {*data.params}, {*data.metrics})
            if not (token := page.token):
                return
