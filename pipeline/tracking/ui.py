"""Serves a store in MLflow's UI, to this machine only, and prints the links that open on the results."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pipeline.messages import say
from pipeline.tracking.target import DEFAULTS, OFFLINE, Target, TrackingError
from pipeline.tracking.views import STREAMS, SUMMARY, page

HOST, PORT = "127.0.0.1", 5000


def show(target: Target, port: int | None) -> None:
    """Serve until interrupted. A store that is a server has its own UI, so only the links are printed."""
    os.environ.update(DEFAULTS | dict(os.environ) | OFFLINE)  # MLflow reads these when it is imported.
    from pipeline.tracking.client import connect, database_uri

    if target.uri.startswith("databricks"):
        raise TrackingError(f"This run is mirrored to Databricks. Open the experiment {target.experiment!r} there.")
    try:
        find = connect(target, False, say).get_experiment_by_name
        found = {"Each stream": find(target.experiment + STREAMS.suffix)}
        found["Means over seeds"] = find(target.experiment + SUMMARY.suffix)
    except Exception as error:
        raise TrackingError(f"MLflow at {target} cannot be read ({target.redact(str(error))}).") from None
    if not (pages := {title: page(one.experiment_id) for title, one in found.items() if one}):
        raise TrackingError(f"MLflow at {target} has no experiment {target.experiment!r} yet.")

    def print_links(address: str) -> None:
        print("\n".join(f"{title}: {address}/{link}" for title, link in pages.items()), flush=True)

    if target.is_server:
        print_links(repr(target).rstrip("/"))
        return
    port = _free_port(port)
    say("Starting MLflow. Ctrl-C stops it.")
    with suppress(KeyboardInterrupt), _serving(database_uri(target), port, target):
        print_links(f"http://{HOST}:{port}")


def _free_port(wanted: int | None) -> int:
    for port in [wanted] if wanted else [PORT, 0]:  # For 0, the system picks one.
        with suppress(OSError), socket.create_server((HOST, port)) as probe:
            return int(probe.getsockname()[1])
    raise TrackingError(f"Port {wanted} is in use or not allowed. Give another --port, or leave it out.")


@contextmanager
def _serving(uri: str, port: int, target: Target) -> Iterator[None]:
    """Enter once the server answers, and leave when it has ended."""
    for number in (signal.SIGTERM, signal.SIGHUP):  # Or the server would outlive us.
        signal.signal(number, signal.default_int_handler)
    command = [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port), "--workers", "1"]
    # The URI is no argument, since `ps` would show its password.
    settings = {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with tempfile.TemporaryDirectory() as scratch, (log := Path(scratch, "log")).open("w") as file:
        server = subprocess.Popen(command, cwd=scratch, env=os.environ | settings, stdout=file, stderr=file)
        try:
            while server.poll() is None and not _answers(port):
                time.sleep(0.2)
            if server.poll() is None:
                yield
            server.wait()
            last = "\n".join(log.read_text(errors="replace").splitlines()[-5:])
            raise TrackingError(f"MLflow's server has ended:\n{target.redact(last)}")
        finally:
            server.terminate()
            server.wait()


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
