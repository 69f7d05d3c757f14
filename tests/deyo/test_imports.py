"""The public names are imported when they are first used, so that no modules import each other in a circle."""

import pickle
import shutil
import subprocess
import sys

import pytest

import deyo
from tests.shared import ROOT


def test_every_public_name_can_be_listed_and_imported():
    names = {}
    exec("from deyo import *", names)
    assert {"Method", "Tent", "defaults", "views"} < set(deyo.__all__) == names.keys() - {"__builtins__"}
    assert set(deyo.__all__) <= set(dir(deyo))
    assert pickle.loads(pickle.dumps(deyo.Tent)) is names["Tent"]
    with pytest.raises(AttributeError, match="Tnet"):
        _ = deyo.Tnet


def test_the_linter_finds_a_circle_through_a_package(tmp_path):
    for package in ("deyo", "pipeline", "cluster"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    with (tmp_path / "deyo" / "__init__.py").open("a") as file:
        file.write("from deyo.methods.tent import Tent\n")
    lint = "from importlinter.cli import lint_imports_command; lint_imports_command()"
    arguments = ["--config", ROOT / "pyproject.toml", "--contract", "no-circle", "--no-cache"]
    done = subprocess.run([sys.executable, "-c", lint, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "deyo.methods.tent -> deyo" in done.stdout
