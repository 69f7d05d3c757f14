import json
import resource
import subprocess
import sys
import time

import pytest

from pipeline.errors import InputError
from pipeline.store import lease
from pipeline.store.lease import Lease, running_streams
from tests.waiting import wait_until

HOLDER = """
import pathlib, platform, sys
from pipeline.store import lease
lease.BEAT_SECONDS = 0.05
if sys.argv[2]:
    platform.node = lambda: sys.argv[2]
with lease.Lease(pathlib.Path(sys.argv[1]), print) as held:
    held.running["stream"] = 5
    sys.stdin.read()
"""


@pytest.mark.parametrize("host", ["", "another-host"])
def test_a_live_driver_is_respected_and_a_dead_one_is_replaced(tmp_path, host, monkeypatch):
    with subprocess.Popen([sys.executable, "-c", HOLDER, tmp_path, host], stdin=subprocess.PIPE) as holder:
        try:
            assert wait_until(lambda: running_streams(tmp_path)) == {"stream": 5}
            with pytest.raises(InputError, match=f"process {holder.pid} on {host}"), Lease(tmp_path, print):
                pass
        finally:
            holder.kill()
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.05)
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0.5)
    assert running_streams(tmp_path) == {}
    with Lease(tmp_path, print) as taken:
        taken.check()


def test_a_reused_process_id_is_not_the_driver(tmp_path):
    with Lease(tmp_path, print):
        beat = json.loads((tmp_path / "drivers/1/beat.json").read_text())
    (tmp_path / "drivers/1/ended").unlink()
    stale = beat | {"started": beat["started"] - 100, "running": {"stream": 5}, "time": time.time()}
    (tmp_path / "drivers/1/beat.json").write_text(json.dumps(stale))
    assert running_streams(tmp_path) == {}


def test_a_driver_that_was_replaced_stops_writing(tmp_path):
    with Lease(tmp_path, print) as frozen:
        (tmp_path / "drivers/2").mkdir()
        with pytest.raises(InputError, match="taken over"):
            frozen.check()


def test_a_disk_that_is_still_full_is_named_and_leaves_the_folder_free(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        with pytest.raises(OSError, match=r"drivers/1/beat\.json"), Lease(tmp_path, print):
            pass
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    with Lease(tmp_path, pytest.fail) as held:
        held.check()
