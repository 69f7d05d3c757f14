"""The mirror as the driver uses it, with its export in a real process."""

import random
import signal
import subprocess
import sys
import time

import psutil
import pytest

from pipeline.store.folder import RunFolder
from pipeline.tracking.mirror import Mirror, early_process
from pipeline.tracking.target import Target
from tests.pipeline.lab import deyo
from tests.pipeline.synthetic import fail, finish, make_folder, make_grid, make_run, make_stream
from tests.pipeline.tracking.stores import Server, assert_mirrored, client_of, own_uri, refusal, runs_in, sync
from tests.shared import ROOT
from tests.waiting import free_port, wait_until


@pytest.fixture
def told(monkeypatch):
    monkeypatch.setattr("pipeline.tracking.mirror.say", (messages := []).append)
    return messages


def mirror_of(folder, uri=None, process=None):
    return Mirror(folder, Target.of(folder, uri, None), process)


def exports(parent=None):
    return [child for child in psutil.Process(parent).children() if "tracking.live" in " ".join(child.cmdline())]


def test_a_run_is_mirrored_as_it_goes_by_the_process_that_started_early(tmp_path, monkeypatch, capfd, empty_database):
    earlier, *streams, broken = make_grid(seeds=[1])
    folder = make_folder(tmp_path / "run", [earlier, *streams, broken])
    (folder.path / "mlflow.db").write_bytes(empty_database)
    finish(folder, earlier, 10)
    (tmp_path / "pipeline.py").write_text("raise SystemExit('the user has a module of this name')")
    monkeypatch.chdir(tmp_path)
    with early_process(None) as process:
        early = wait_until(exports)
        (mirror := mirror_of(folder, process=process)).start()
        wait_until(lambda: runs_in(own_uri(folder)))
        for stream in streams:
            finish(folder, stream, 60)
            mirror.update(stream)
        fail(folder, broken)
        mirror.update(broken)
        wait_until(lambda: runs_in(own_uri(folder), where="attributes.status = 'FAILED'"))  # Before the run has ended.
        assert exports() == early
        mirror.finish()
        assert (exports(), capfd.readouterr()) == ([], ("", ""))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["pipeline.py", "run"]
    assert_mirrored(folder, others=1)
    assert next((folder.path / "mlflow-artifacts").rglob("table.txt")).read_text() == deyo("table", folder.path).out


def test_a_refused_grid_leaves_no_process_and_no_store(lab, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    lab.refusal(limt=3)
    assert (exports(), list(lab.path.rglob("*mlflow*"))) == ([], [])


def test_a_resume_with_nothing_to_run_mends_the_mirror(lab, quick_mirror):
    lab.run("--tracking-uri", uri := f"sqlite:///{lab.path}/lab.db", methods=["bn"], limit=8)
    client_of(uri).delete_run(runs_in(uri, "grid")[0].info.run_id)
    assert deyo("resume", lab.out).code == 0
    assert_mirrored(RunFolder(lab.out), uri, "grid")


MIRRORING = """
import sys, psutil
from pipeline.driver import launch
from pipeline.store.folder import RunFolder
folder = RunFolder(sys.argv[1])
mirror = launch.Mirror(folder, launch.target_of_run(folder, folder.plan, None, "mine", resuming=True))
mirror.start()
(export,) = psutil.Process().children()
export.kill()
export.wait()
mirror.update(folder.plan.streams[0])
mirror.finish()
print(*{"mlflow", "sqlalchemy", "torch"} & sys.modules.keys())
"""


def test_a_driver_replaces_a_killed_export_and_mirrors_without_importing_mlflow_or_torch(tmp_path, empty_database):
    folder = make_run(tmp_path, [make_stream()])
    (tmp_path / "mlflow.db").write_bytes(empty_database)
    driver = subprocess.run([sys.executable, "-c", MIRRORING, tmp_path], cwd=ROOT, capture_output=True, text=True)
    assert (driver.returncode, driver.stdout.strip(), driver.stderr) == (0, "", "")
    assert_mirrored(folder, experiment="mine")


def test_none_turns_it_off(tmp_path, told):
    folder = make_run(tmp_path, [stream := make_stream()])
    with early_process("none") as process:
        (mirror := mirror_of(folder, "none", process)).start()
        mirror.update(stream)
        assert not exports()
        mirror.finish()
    assert (told, list(tmp_path.glob("*mlflow*"))) == ([], [])
    assert "--tracking-uri sqlite:///" in refusal(folder, "none")


def test_with_the_server_down_the_user_is_told_once_and_no_password_shows(tmp_path, told):
    folder = make_run(tmp_path, [stream := make_stream()])
    uri = f"http://ann:s3cret@127.0.0.1:{free_port()}"
    (mirror := mirror_of(folder, uri)).start()
    wait_until(lambda: told)
    assert "s3cret" not in " ".join(exports()[0].cmdline())
    mirror.update(stream)
    mirror.finish()
    (message,), error = told, refusal(folder, uri)
    assert "ann@127.0.0.1" in error and "refused" in error
    assert f"deyo sync {tmp_path}" in message
    assert "s3cret" not in message + error
    assert not any(b"s3cret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.parametrize(("ending", "messages"), [("stop", 0), ("finish", 1)])
def test_a_stuck_export_holds_up_nothing(tmp_path, monkeypatch, told, ending, messages):
    folder = make_run(tmp_path, [stream := make_stream()])
    monkeypatch.setattr("pipeline.tracking.mirror.SILENCE_SECONDS", 0.1)
    (mirror := mirror_of(folder)).start()
    (export,) = wait_until(exports)
    export.suspend()
    for _ in range(10_000):  # More than a pipe holds.
        mirror.update(stream)
    getattr(mirror, ending)()
    wait_until(lambda: not export.is_running())
    assert len(told) == messages


@pytest.mark.slow
def test_a_real_server_that_is_stopped_and_restarted(tmp_path, empty_database, told):
    streams = make_grid(seeds=[1, 2], samples=1000)
    folder = make_folder(tmp_path / "run", streams)

    def run(streams):
        for stream in streams:
            finish(folder, stream, 40 + stream.seed)
            mirror.update(stream)

    with Server(tmp_path, empty_database) as server:
        server.start()
        mirror = mirror_of(folder, server.uri)
        mirror.start()
        run(streams[:4])
        wait_until(lambda: runs_in(server.uri))
        server.stop()
        run(streams[4:6])
        wait_until(lambda: told)
        server.start()
        wait_until(lambda: len(runs_in(server.uri, where="attributes.status = 'FINISHED'")) == 6)
        run(streams[6:])
        mirror.finish()
        assert len(told) == 1
        assert_mirrored(folder, server.uri)
        assert next((tmp_path / "mlartifacts").rglob("table.txt")).read_text() == deyo("table", folder.path).out

        client_of(server.uri).delete_run(runs_in(server.uri)[0].info.run_id)
        synced = deyo("sync", folder.path, "--tracking-uri", server.uri)
        assert (synced.out, synced.err) == ("The mirror is complete. Runs written: 1\n", "")
        assert_mirrored(folder, server.uri)

        make_folder(folder.path, streams, tracking_uri=server.uri)  # `deyo ui` links to a server, and starts none.
        assert deyo("ui", folder.path).out.startswith(f"Each stream: {server.uri}/#/experiments/1/runs?")
    (folder.path / "mlflow.db").write_bytes(empty_database)
    assert sync(folder) == len(streams)
    assert_mirrored(folder)


DRIVER = """
import sys, time
from pipeline.store.folder import RunFolder
from pipeline.tracking.mirror import Mirror
from pipeline.tracking.target import Target
folder = RunFolder(sys.argv[1])
Mirror(folder, Target.of(folder, None, None)).start()
time.sleep(600)
"""


@pytest.mark.slow
def test_kill_9_leaves_no_export_and_no_repeats(tmp_path):
    folder = make_run(tmp_path, make_grid(seeds=range(15), samples=10_000))
    database, rng = tmp_path / "mlflow.db", random.Random(0)

    def changed(since):
        return database.exists() and database.stat().st_mtime_ns != since

    for victim in ("export", "export", "driver", "export"):
        since = database.exists() and database.stat().st_mtime_ns
        driver = subprocess.Popen([sys.executable, "-c", DRIVER, tmp_path], cwd=ROOT)
        try:
            wait_until(lambda pid=driver.pid: exports(pid))
            (export,) = exports(driver.pid)
            wait_until(lambda since=since: changed(since))
            time.sleep(rng.uniform(0, 0.2) if since else 0)  # The first dies as soon as its database appears.
            if victim == "export":
                export.send_signal(signal.SIGKILL)
        finally:
            driver.kill()
            driver.wait()
        wait_until(lambda export=export: not export.is_running() or export.status() == psutil.STATUS_ZOMBIE)
    assert sync(folder) > 0
    assert_mirrored(folder)
