"""Reading a mirror back, and a real MLflow server to mirror to."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from urllib.request import urlopen

from pipeline.store.folder import RunFolder
from pipeline.tables.results_file import results_frame
from pipeline.tracking.export import Export, quiet_mlflow
from pipeline.tracking.target import OFFLINE
from tests.pipeline.lab import deyo
from tests.waiting import free_port, wait_until


class ExportHere:
    """The real export without its process, which saves importing MLflow again. It does all its work at the end."""

    is_alive = True

    def follow(self, folder, target):
        self.folder, self.target = folder, target

    def send(self, line):
        pass

    def kill(self):
        pass

    def finish(self):
        with quiet_mlflow():
            Export(RunFolder(self.folder.path), self.target).everything()


def mirror_in_this_process(monkeypatch, empty_database):
    monkeypatch.setattr("pipeline.tracking.mirror.ExportProcess", ExportHere)
    monkeypatch.setattr("pipeline.tracking.database.blank", lambda: empty_database)


def sync(folder, uri=None, *flags):
    """`deyo sync`, which must succeed. Gives the number of runs written."""
    ended = deyo("sync", folder.path, "--tracking-uri", uri or own_uri(folder), *flags)
    assert ended.code == 0, ended.err
    return int(ended.out.split()[-1])


def refusal(folder, uri):
    ended = deyo("sync", folder.path, "--tracking-uri", uri)
    assert (ended.code, ended.out) == (2, "")
    return ended.err


def client_of(uri):
    from mlflow import MlflowClient

    return MlflowClient(uri)


def own_uri(folder):
    return f"sqlite:///{folder.path}/mlflow.db"


def runs_in(uri, experiment="synthetic", where=""):
    client = client_of(uri)
    found = client.get_experiment_by_name(experiment)
    return list(client.search_runs([found.experiment_id], where, max_results=5000)) if found else []


def assert_mirrored(folder, uri=None, experiment="synthetic", others=0):
    """Each finished stream has one whole run with no point repeated, and the folder has `others` more."""
    uri = uri or own_uri(folder)
    runs = runs_in(uri, experiment, f"tags.deyo_run = '{folder.plan.run_id}'")
    done = [run for run in runs if run.data.tags["state"] == "done"]
    expected = [(row["stream_id"], row["accuracy"]) for row in results_frame(folder).to_pylist()]
    assert sorted((run.data.tags["stream_id"], run.data.metrics["accuracy"]) for run in done) == sorted(expected)
    assert len(runs) == len(done) + others
    client, streams = client_of(uri), {(stream.id, stream.title): stream for stream in folder.plan.listed}
    assert len({(run.data.tags["stream_id"], run.info.run_name) for run in done}) == len(done)
    for run in done:
        stream = streams[run.data.tags["stream_id"], run.info.run_name]
        assert run.info.status == "FINISHED"
        assert not run.data.tags.keys() & {"superseded", "error", "traceback"}
        assert len(client.get_metric_history(run.info.run_id, "accuracy")) == 1
        curve = sorted((m.step, m.value) for m in client.get_metric_history(run.info.run_id, "online_accuracy"))
        assert curve == [point[:2] for point in folder.result(stream).scores.curve]


class Server:
    """`mlflow server` on loopback. It keeps its port and its data in `directory` across a restart."""

    def __init__(self, directory, database):
        directory.mkdir(exist_ok=True)
        (directory / "server.db").write_bytes(database)
        self.directory, self.port, self.process = directory, free_port(), None
        self.uri = f"http://127.0.0.1:{self.port}"

    def start(self):
        command = f"'{sys.executable}' -m mlflow server --backend-store-uri sqlite:///server.db"
        with (self.directory / "server.log").open("a") as log:
            self.process = subprocess.Popen(
                f"{command} --host 127.0.0.1 --port {self.port} --workers 1",
                shell=True,
                cwd=self.directory,
                env=os.environ | OFFLINE | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        wait_until(self.is_up)
        return self

    def is_up(self):
        assert self.process.poll() is None, (self.directory / "server.log").read_text()
        with suppress(OSError), urlopen(f"{self.uri}/health", timeout=5):
            return True

    def stop(self):
        if self.process:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
