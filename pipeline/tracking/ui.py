"""Serves a store in MLflow's UI, to this machine only, and prints the links that open on the results."""

import signal
import socket
from contextlib import suppress

from pipeline.messages import say
from pipeline.store.folder import RunFolder
from pipeline.store.lease import running_streams
from pipeline.tracking import database
from pipeline.tracking.experiments import STREAMS, SUMMARY, page
from pipeline.tracking.export import Export, fallen_behind, quiet_mlflow
from pipeline.tracking.target import Target, TrackingError

HOST, PORT = "127.0.0.1", 5000


@quiet_mlflow()
def browse(folder: RunFolder, target: Target, port: int | None) -> None:
    """Bring the store up to date, and serve it until interrupted."""
    if not running_streams(folder.path):  # A driver that is at work keeps the store up to date itself.
        try:
            Export(folder, target).everything()
        except TrackingError as error:
            say(fallen_behind(folder, target, error))
    _show(target, port)


def _show(target: Target, port: int | None) -> None:
    """A store that is a server has its own UI, so only the links are printed."""
    import uvicorn

    from pipeline.tracking.client import connect, database_uri

    if target.is_databricks:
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
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    # This process holds the port and serves it, so nobody can take it meanwhile and no server outlives a kill.
    with suppress(KeyboardInterrupt), _listening(port) as listener:
        say("Starting MLflow. Ctrl-C stops it.")
        try:
            app = database.web_app(database_uri(target))
        except Exception as error:
            raise TrackingError(f"MLflow's server cannot start ({target.redact(str(error))}).") from None
        print_links(f"http://{HOST}:{listener.getsockname()[1]}")
        config = uvicorn.Config(app, lifespan="off", timeout_graceful_shutdown=2)
        uvicorn.Server(config).run([listener])


def _listening(wanted: int | None) -> socket.socket:
    for port in [wanted] if wanted else [PORT, 0]:  # For 0, the system picks one.
        with suppress(OSError):
            return socket.create_server((HOST, port))
    raise TrackingError(f"Port {wanted} is in use or not allowed. Give another --port, or leave it out.")
