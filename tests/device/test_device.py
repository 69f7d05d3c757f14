import subprocess
import sys

import pytest

from tests.shared import ROOT


@pytest.mark.slow
def test_everything_runs_on_the_stand_in_device(tmp_path):
    """The stand-in changes PyTorch for good, so all its cases share one other process."""
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", "--basetemp", tmp_path / "cases"]
    command = [sys.executable, "-m", "pytest", *options, "tests/device/cases.py"]
    ended = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
