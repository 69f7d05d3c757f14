"""A folder that earlier runs have used."""

import shlex

import pytest

from pipeline.files import read_record, write_record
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


def test_only_the_first_start_of_a_slurm_job_erases(lab, monkeypatch):
    def erased(*flags, job, restarts):
        monkeypatch.setenv("SLURM_JOB_ID", str(job))
        monkeypatch.setenv("SLURM_RESTART_COUNT", str(restarts))
        before = stamps(lab)
        lab.run("--rerun", *flags, seeds=[1, 2], limit=8)
        return sum(stamp != before[name] for name, stamp in stamps(lab).items())

    lab.run(seeds=[1, 2], limit=8)
    assert erased(job=7, restarts=0) == 2
    assert erased(job=7, restarts=0) == 2  # Typed again in one allocation.
    assert erased(job=7, restarts=1) == 0
    assert erased("--only", "seed=1", job=7, restarts=1) == 1  # The job's next command.
    assert erased(job=8, restarts=1) == 2  # Requeued before it got that far.


def as_the_first_release_stored_them(lab, **environment):
    for path in lab.out.glob("streams/*/result.json"):
        result = read_record(path)
        del result["usage"]["loop_revision"]
        result["usage"]["environment"] |= environment
        write_record(path, result)


@pytest.mark.parametrize(
    ("precision", "compiled", "words"),
    [("float32", "True", "hooks under `compile`"), ("bf16", "False", "`forward_features`"), ("float32", "False", None)],
)
def test_a_result_that_the_first_release_may_have_got_wrong_is_not_reused_in_silence(lab, precision, compiled, words):
    step = "return self.model.forward_head(self.model.forward_features(images))"
    lab.write("ours.py", f"import deyo\nclass Ours(deyo.Tent):\n def step(self, images): {step}")
    grid = {"methods": ["bn", "ours.py:Ours"], "precision": precision, "limit": 8}
    lab.run(**grid)
    assert "may be wrong" not in lab.run(**grid).err
    as_the_first_release_stored_them(lab, compile=compiled)
    doubts = [line for line in deyo("resume", lab.out).err.splitlines() if "may be wrong" in line]
    assert [("of Ours" in line, words in line) for line in doubts] == ([(True, True)] if words else [])
    assert "may be wrong" not in lab.run("--rerun", **grid).err


THAWING = """
import deyo

def freeze(model):
    model.fc.requires_grad_(False)

class Ours(deyo.Tent):
    def setup(self):
        super().setup()
        freeze(self.model)

    def step(self, images):
        {}
        return super().step(images)
"""


@pytest.mark.parametrize(
    ("line", "doubted"),
    [("freeze(self.model)", True), ("self.model.fc.bias.requires_grad=False", True), ("images.requires_grad", False)],
)
def test_an_old_result_of_a_step_that_changes_requires_grad_is_doubted(lab, line, doubted):
    lab.write("ours.py", THAWING.format(line))
    assert "may be wrong" not in lab.run(methods=["ours.py:Ours"], limit=8).err
    as_the_first_release_stored_them(lab)
    assert ("change of `requires_grad`" in deyo("resume", lab.out).err) == doubted


def test_an_old_result_of_a_step_that_returns_probabilities_is_flagged(lab):
    lab.write("ours.py", "import deyo\nclass Ours(deyo.BN):\n def step(self, x): return self.model(x).softmax(1)")
    lab.run(**(grid := {"methods": ["ours.py:Ours"], "limit": 8}))
    as_the_first_release_stored_them(lab)
    assert "returns probabilities" in lab.run(**grid).err


def test_finished_streams_of_the_first_release_get_the_trial_that_they_never_had(lab, monkeypatch):
    layers = "torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, 3)"
    lab.write("net.py", f"import torch\ndef build(): return torch.nn.Sequential({layers})")
    grid, tried = {"models": [{"name": "net.py:build", "input_size": 32}], "methods": ["lame"], "limit": 8}, []
    lab.run(**grid)
    monkeypatch.setattr("pipeline.grid.trial.try_methods", lambda streams, *_: tried.append(len(streams)))
    lab.run(**grid)
    as_the_first_release_stored_them(lab)
    lab.run(**grid)
    assert tried == [0, 1]
