"""A folder that earlier runs have used."""

import shlex

from tests.pipeline.driver.test_run import stamps
from tests.pipeline.lab import deyo


def test_finished_streams_that_leave_the_grid_are_named_with_the_way_back(lab):
    first = lab.run(seeds=[1, 2])
    assert "no longer has" not in first.err + lab.run(seeds=[1, 2], methods=["deyo"], out=lab.path / "other").err
    said = lab.run("--set", "seeds=4", seeds=[1, 2]).err
    assert "no longer has 2 finished streams" in said
    assert "Tables leave out 2 finished streams" in deyo("status", lab.out).out

    command = next(line for line in said.splitlines() if "earlier grid: " in line).partition(": deyo ")[2]
    back = deyo(*shlex.split(command), "--in-process")
    assert ("0 of 2 streams to run" in back.err, back.out) == (True, first.out)
    assert lab.status()["outside_grid"] == 1


def test_a_short_trial_into_the_same_folder_says_what_it_hides(lab):
    lab.run()
    assert "no longer has" not in lab.run(seeds=[1, 2]).err
    assert "no longer has 2 finished streams" in lab.run(limit=8).err


def test_only_the_first_start_of_a_slurm_job_reruns(lab, monkeypatch):
    def redone(*flags, job, restarts):
        monkeypatch.setenv("SLURM_JOB_ID", str(job))
        monkeypatch.setenv("SLURM_RESTART_COUNT", str(restarts))
        before = stamps(lab)
        lab.run("--rerun", *flags, seeds=[1, 2], limit=8)
        return sum(stamp != before[name] for name, stamp in stamps(lab).items())

    lab.run(seeds=[1, 2], limit=8)
    assert redone(job=7, restarts=0) == 2
    assert redone(job=7, restarts=0) == 2  # Typed again in one allocation.
    assert redone(job=7, restarts=1) == 0
    assert redone("--only", "seed=1", job=7, restarts=1) == 1  # The job's next command.
    assert redone(job=8, restarts=1) == 2  # Requeued before it got that far.
