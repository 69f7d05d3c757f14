"""A run that ends early says truly what is saved, and why it ended."""

import os
import signal
import subprocess

import pyarrow as pa
import pytest

import cluster
from pipeline.driver import launch
from pipeline.driver.schedule import Schedule
from pipeline.store.checkpoints import Checkpoints
from tests.pipeline.driver.watching import Watched
from tests.pipeline.lab import DEYO, deyo
from tests.waiting import wait_until


def interrupt_in_mid_stream(lab, monkeypatch, times):
    watched, handle = Watched(lab, checkpoint_seconds=600), Schedule._handle

    def handle_then_interrupt(self, event, job):
        handle(self, event, job)
        if isinstance(event, cluster.Progress):
            monkeypatch.setattr(Schedule, "_handle", handle)
            for _ in range(times):
                signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Schedule, "_handle", handle_then_interrupt)
    return lab.run(code=130, **watched.changes).err, watched.saved()


def test_one_ctrl_c_saves_the_work(lab, monkeypatch):
    said, saved = interrupt_in_mid_stream(lab, monkeypatch, times=1)
    assert "The work so far is saved" in said
    assert saved > 0


def test_a_second_ctrl_c_admits_what_is_lost(lab, monkeypatch):
    said, saved = interrupt_in_mid_stream(lab, monkeypatch, times=2)
    assert "1 running job lost the work since the last checkpoint" in said
    assert ("The work so far is saved" in said, saved) == (False, 0)


@pytest.mark.slow
def test_ctrl_c_that_also_ends_the_reader_of_the_output_still_saves(lab):
    watched = Watched(lab, checkpoint_seconds=600)
    command = [DEYO, "run", lab.grid(**watched.changes), "--out", lab.out, "--in-process"]
    buffered = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    lab.processes.append(driver := subprocess.Popen(command, stderr=subprocess.PIPE, env=buffered))
    wait_until(lambda: lab.out.exists() and any(step.position for step in watched.steps()))
    driver.stderr.close()
    driver.send_signal(signal.SIGINT)
    assert driver.wait() == 130
    assert watched.saved() == watched.steps()[-1].position + 2


def test_an_edit_of_our_own_sources_is_named_as_the_cause(lab, monkeypatch):
    monkeypatch.setattr("pipeline.worker.actor.version", lambda: "edited")
    assert "Install the same version" in lab.run(code=2).err
    monkeypatch.setattr(launch, "current_version", lambda: "edited")
    said = lab.run(code=2).err
    assert "source files were edited during the run" in said
    assert "deyo resume" in said
    assert "Install the same version" not in said


def test_a_result_that_cannot_be_stored_fails_its_stream_alone(lab, monkeypatch):
    completed_by, failures = Checkpoints.completed_by, [pa.ArrowTypeError("columns differ")]

    def fail_once(self, last):
        if failures:
            raise failures.pop()
        return completed_by(self, last)

    monkeypatch.setattr(Checkpoints, "completed_by", fail_once)
    assert "columns differ" in lab.run(seeds=[1, 2], code=1).err
    assert lab.counts() == {"done": 1, "failed": 1}
    assert deyo("resume", lab.out, "--in-process").code == 0
