"""Installs the working tree outside the checkout, as a user would."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from tests.shared import ROOT, STARTUP


def install(home, how):
    """Install the working tree into a new environment. Returns a shell in a folder with the user's own pipeline.py."""
    source, scripts, work = home / "source", home / "venv/bin", home / "work"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "runs", "shards", "tests"))
    venv.create(home / "venv", symlinks=True)
    # The dependencies are borrowed. A plain path does not bring this environment's editable checkout along.
    next(home.glob("venv/lib/*/site-packages")).joinpath("borrowed.pth").write_text(sysconfig.get_path("purelib"))
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "MLFLOW", "RAY_"))
    }
    environment["PATH"] = os.pathsep.join([str(scripts), str(Path(sys.executable).parent), environment["PATH"]])
    environment["PYTHONPATH"] = str(STARTUP)
    work.mkdir()

    def shell(command, cwd=work):
        ended = subprocess.run(command, shell=True, cwd=cwd, env=environment, capture_output=True, text=True)
        assert ended.returncode == 0, f"{command}\n{ended.stderr}"
        return ended

    offline = "--no-deps --no-build-isolation --no-index"
    if how == "wheel":
        shell(f"python -m pip wheel {offline} {source} && python -m pip install {offline} --ignore-installed *.whl")
    else:
        shell("git init -q && git add . && git -c user.name=test -c user.email=test@localhost commit -qm all", source)
        shell(f"python -m pip install {offline} --ignore-installed git+file://{source}")
    shutil.rmtree(source)
    assert shell("python -c 'import pipeline; print(pipeline.__file__)'").stdout.startswith(str(home))
    (work / "pipeline.py").write_text("raise SystemExit('the user has a pipeline.py too')")
    shell.cwd, shell.environment = work, environment
    return shell
