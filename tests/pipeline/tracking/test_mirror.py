"""The mirror as the driver uses it, with its writer in a real process."""

import random
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest

from pipeline.tracking import mirror as module
from pipeline.tracking.mirror import Mirror, sync
from pipeline.tracking.target import TrackingError
from tests.pipeline.lab import deyo
from tests.pipeline.synthetic import fail, finish, make_folder, make_grid, make_run, make_stream
from tests.pipeline.tracking.stores import Server, WriterHere, assert_mirrored, client_of, own_uri, runs_in
from tests.shared import ROOT
from tests.waiting import free_port, wait_until


def tables():
    return {"table.md": b"| a |"}


def writers(parent=None):
    return [child for child in psutil.Process(parent).children() if "tracking.writer" in " ".join(child.cmdline())]


def test_a_run_is_mirrored_as_it_goes_and_not_again(tmp_path, monkeypatch, capfd, empty_database):
    earlier, *streams, broken = make_grid(seeds=[1])
    folder, told = make_folder(tmp_path / "run", [earlier, *streams, broken]), []
    (folder.path / "mlflow.db").write_bytes(empty_database)
    finish(folder, earlier, 10)
    (tmp_path / "pipeline.py").write_text("raise SystemExit('the user has a module of this name')")
    monkeypatch.chdir(tmp_path)
    mirror = Mirror(folder, None, None, told.append)
    mirror.start()
    for stream in streams:
        finish(folder, stream, 60)
        mirror.update(stream)
    fail(folder, broken)
    mirror.update(broken)
    wait_until(lambda: runs_in(own_uri(folder), where="attributes.status = 'FAILED'"))  # Before the run has ended.
    assert mirror.close(tables, wait=True)
    assert (told, writers(), capfd.readouterr()) == ([], [], ("", ""))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["pipeline.py", "run"]
    assert_mirrored(folder, others=1)

    def has_news(experiment=None):
        started = []

        def start(*_):
            started.append(True)
            raise OSError("not in this test")

        with monkeypatch.context() as patch:
            patch.setattr(module, "_WriterProcess", start)
            again = Mirror(folder, None, experiment, told.append)
            again.start()
            assert again.close(pytest.fail, wait=True) == (not started)
        return bool(started)

    assert not has_news()
    assert has_news(experiment="another")
    with monkeypatch.context() as patch:
        patch.setattr(module, "METRICS", ["a new one"])
        assert has_news()
    with monkeypatch.context() as patch:
        patch.setattr(module.metadata, "distributions", lambda name: [SimpleNamespace(version="99")])
        assert has_news()
    for name in ("mlflow.db", "mlflow.json", f"streams/{earlier.id}/result.json"):
        (folder.path / name).rename(tmp_path / "away")
        assert has_news()
        (tmp_path / "away").rename(folder.path / name)
        assert not has_news()
    (folder.path / "report.html").touch()
    assert has_news()


MIRRORING = """
import sys
from pipeline.driver import launch, mirroring
from pipeline.store.folder import RunFolder
folder = RunFolder(sys.argv[1])
mirror = mirroring.open_mirror(folder, folder.plan, None, "mine", resuming=True)
mirror.start()
mirror._writer._process.kill()
mirror._writer._process.wait()
mirror.update(folder.plan.streams[0])
assert mirror.close(lambda: mirroring.artifacts_of(folder))
print(*{"mlflow", "sqlalchemy", "torch"} & sys.modules.keys())
"""


def test_a_driver_replaces_a_killed_writer_and_mirrors_without_importing_mlflow_or_torch(tmp_path, empty_database):
    folder = make_run(tmp_path, [make_stream()])
    (tmp_path / "mlflow.db").write_bytes(empty_database)
    driver = subprocess.run([sys.executable, "-c", MIRRORING, tmp_path], cwd=ROOT, capture_output=True, text=True)
    assert (driver.returncode, driver.stdout.strip(), driver.stderr) == (0, "", "")
    assert_mirrored(folder, experiment="mine")


def test_none_turns_it_off(tmp_path):
    folder = make_run(tmp_path, [stream := make_stream()])
    mirror = Mirror(folder, "none", None, pytest.fail)
    mirror.start()
    mirror.update(stream)
    assert mirror.close(pytest.fail, wait=True)
    assert not list(tmp_path.glob("*mlflow*"))
    with pytest.raises(TrackingError, match="--tracking-uri"):
        sync(folder, "none", None, None)


def test_with_the_server_down_the_user_is_told_once_and_no_password_shows(tmp_path, monkeypatch):
    folder, told = make_run(tmp_path, [stream := make_stream()]), []
    uri = f"http://ann:s3cret@127.0.0.1:{free_port()}"
    mirror = Mirror(folder, uri, None, told.append)
    mirror.start()
    wait_until(lambda: told)
    assert "s3cret" not in " ".join(writers()[0].cmdline())
    mirror.update(stream)
    assert not mirror.close(tables, wait=True)
    monkeypatch.setattr(module, "_WriterProcess", WriterHere)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with pytest.raises(TrackingError, match=r"ann@127\.0\.0\.1.*refused") as error:
        sync(folder, uri, None, tables)
    (message,) = told
    assert f"deyo sync {tmp_path}" in message
    assert "s3cret" not in message + str(error.value)
    assert not any(b"s3cret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_a_stuck_writer_holds_up_nothing(tmp_path, monkeypatch):
    folder, told = make_run(tmp_path, [stream := make_stream()]), []
    monkeypatch.setattr(module, "SILENCE_SECONDS", 0.1)
    for wait in (False, True):
        mirror = Mirror(folder, None, None, told.append)
        mirror.start()
        wait_until(writers)
        (writer,) = writers()
        writer.suspend()
        for _ in range(10_000):  # More than a pipe holds.
            mirror.update(stream)
        assert not mirror.close(tables, wait=wait)
        wait_until(lambda writer=writer: not writer.is_running())
        assert len(told) == wait


@pytest.mark.slow
def test_a_real_server_that_is_stopped_and_restarted(tmp_path, empty_database):
    streams, told = make_grid(seeds=[1, 2], samples=1000), []
    folder = make_folder(tmp_path / "run", streams)

    def run(streams):
        for stream in streams:
            finish(folder, stream, 40 + stream.seed)
            mirror.update(stream)

    with Server(tmp_path, empty_database) as server:
        server.start()
        mirror = Mirror(folder, server.uri, None, told.append)
        mirror.start()
        run(streams[:4])
        wait_until(lambda: runs_in(server.uri))
        server.stop()
        run(streams[4:6])
        wait_until(lambda: told)
        server.start()
        wait_until(lambda: len(runs_in(server.uri, where="attributes.status = 'FINISHED'")) == 6)
        run(streams[6:])
        assert mirror.close(tables, wait=True)
        assert len(told) == 1
        assert_mirrored(folder, server.uri)
        assert next((tmp_path / "mlartifacts").rglob("table.md")).read_bytes() == b"| a |"

        client_of(server.uri).delete_run(runs_in(server.uri)[0].info.run_id)
        assert sync(folder, server.uri, None, tables) == 1
        assert_mirrored(folder, server.uri)

        make_folder(folder.path, streams, tracking_uri=server.uri)  # `deyo ui` links to a server, and starts none.
        assert deyo("ui", folder.path).out.startswith(f"Each stream: {server.uri}/#/experiments/1/runs?")
    (folder.path / "mlflow.db").write_bytes(empty_database)
    assert sync(folder, None, None, tables) == len(streams)
    assert_mirrored(folder)


DRIVER = """
import sys, time
from pipeline.store.folder import RunFolder
from pipeline.tracking.mirror import Mirror
Mirror(RunFolder(sys.argv[1]), None, None, print).start()
time.sleep(600)
"""


@pytest.mark.slow
def test_kill_9_leaves_no_writer_and_no_repeats(tmp_path):
    folder = make_run(tmp_path, make_grid(seeds=range(15), samples=10_000))
    database, rng = tmp_path / "mlflow.db", random.Random(0)

    def changed(since):
        return database.exists() and database.stat().st_mtime_ns != since

    for victim in ("writer", "writer", "driver", "writer"):
        since = database.exists() and database.stat().st_mtime_ns
        driver = subprocess.Popen([sys.executable, "-c", DRIVER, tmp_path], cwd=ROOT)
        try:
            wait_until(lambda pid=driver.pid: writers(pid))
            (writer,) = writers(driver.pid)
            wait_until(lambda since=since: changed(since))
            time.sleep(rng.uniform(0, 0.2) if since else 0)  # The first dies as soon as its database appears.
            if victim == "writer":
                writer.send_signal(signal.SIGKILL)
        finally:
            driver.kill()
            driver.wait()
        wait_until(lambda writer=writer: not writer.is_running() or writer.status() == psutil.STATUS_ZOMBIE)
    assert sync(folder, None, None, None) > 0
    assert_mirrored(folder)
