"""Reading a run folder writes nothing into it, whichever release stored it. So a read-only one opens too."""

import shutil
from pathlib import Path

import pytest

import pipeline
from tests.pipeline.lab import deyo


@pytest.mark.parametrize("frozen", sorted(Path(__file__).parent.glob("format_*/run")), ids=lambda run: run.parent.name)
def test_it_is_left_as_it_was(frozen, tmp_path):
    run = shutil.copytree(frozen.parent, tmp_path / "moved") / "run"
    before = {path: path.stat().st_mtime_ns for path in (run, *run.rglob("*"))}
    assert [deyo(command, run).code for command in ("status", "table", "grids")] == [0, 0, 0]
    assert len(pipeline.load_results(run)) == len(list(run.rglob("streams/*/result.json")))
    assert {path: path.stat().st_mtime_ns for path in (run, *run.rglob("*"))} == before
