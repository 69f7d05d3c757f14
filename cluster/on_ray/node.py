"""A private Ray node that listens on loopback only, contacts nobody and ends with the process that started it.

This file also runs as a script, the keeper, which starts the node in a new session. So Ctrl-C reaches the driver and
not the actors. When the driver ends, even by `kill -9`, the keeper kills every process in that session.
"""

import json
import os
import runpy
import select
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

NO_UPLOAD = {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}  # Under `uv run`, Ray would copy the user's whole folder.
# Despite its name, the first of these is what keeps Ray on loopback.
PRIVATE = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0", **NO_UPLOAD}
MAX_FOLDER_LENGTH = 50  # Ray puts sockets in the folder, and a socket's path is limited to about 100 bytes.


class LoopbackNode:
    """Starts in the background. `settings` are Ray's own `RayParams`; with `gcs_address`, it joins that head."""

    def __init__(self, environment: Mapping[str, str], **settings: Any) -> None:
        parent = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
        fits = len(os.fsencode(parent)) <= MAX_FOLDER_LENGTH and Path(parent).is_dir()
        self.folder = Path(tempfile.mkdtemp(prefix="deyo-", dir=parent if fits else "/tmp")).absolute()
        with (self.folder / "keeper.log").open("w") as log:
            self._keeper = subprocess.Popen(
                [sys.executable, "-P", __file__, json.dumps({"temp_dir": str(self.folder), **settings})],
                env={**os.environ, **environment, **PRIVATE},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,
            )
        self.pid = self._keeper.pid

    def wait(self) -> dict[str, str]:
        """The node's `address` and `dashboard`, once it is up."""
        assert self._keeper.stdout
        answer: dict[str, str] = json.loads(self._keeper.stdout.readline() or '{"error": "it was killed"}')
        if "error" in answer:
            raise RuntimeError(answer["error"])
        return answer

    def kill(self) -> None:
        if self._keeper.returncode is None:
            with self._keeper:  # Wait for the keeper last. Until then, no other process can get its id.
                _kill_session(self.pid)
        shutil.rmtree(self.folder, ignore_errors=True)


def _kill_session(leader: int) -> None:
    """Kill all that the keeper started, directly or not. It repeats, since a process may fork meanwhile."""
    for _ in range(50):
        members = []
        for pid in set(psutil.pids()) - {os.getpid()}:
            with suppress(OSError, psutil.Error):
                if os.getsid(pid) == leader and (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                    process.kill()
                    members.append(process)
        if not members:
            return
        select.select([], [], [], 0.05)


def _keep(settings: dict[str, Any]) -> None:
    parent = os.getppid()
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What Ray prints must not be read as the answer.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        if settings.get("include_dashboard"):  # With this file in its HOME, its server asks no cloud metadata address.
            os.environ["HOME"] = settings["temp_dir"]
            Path(settings["temp_dir"], "ray_bootstrap_config.yaml").write_text("{}")
        # By its path, because a user's own cluster.py may hide this package.
        node = runpy.run_path(str(Path(__file__).with_name("internals.py")))["start_node"](settings)
        print(json.dumps({"address": node.address, "dashboard": node.webui_url}), file=answer, flush=True)
        # The pipe closes when the parent ends. A fork of the parent may keep it open, so check the parent too.
        while os.getppid() == parent and not select.select([sys.stdin], [], [], 1)[0]:
            pass
    except Exception as error:
        print(json.dumps({"error": f"{type(error).__name__}: {error}"}), file=answer, flush=True)
    finally:
        _kill_session(os.getpid())
        shutil.rmtree(settings["temp_dir"], ignore_errors=True)
        os._exit(0)  # Ray's own clean-up would wait for the processes that are gone.


if __name__ == "__main__":
    _keep(json.loads(sys.argv[1]))
