"""The step that each method takes before launch."""

import random
import subprocess
import sys

import numpy as np
import pytest
import torch

from tests.deyo.support import cheap
from tests.pipeline.lab import FED
from tests.pipeline.plugins.test_plugins import NETWORK
from tests.shared import ROOT

NET = {"name": "net.py:build", **FED}


def plug_in(lab, step, more="", base="Tent"):
    source = f"import argparse, os, sys, time, torch, deyo\nclass Ours(deyo.{base}):\n {more}\n def step(self, x):\n  "
    lab.write("ours.py", f"{source}{step}\n  return super().step(x)")
    return {"methods": ["ours.py:Ours"], "limit": 8}


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("self.model(imgs)", "NameError"),
        ("self.modle(x)", "'modle'"),
        ("self.model(x).sofmax(1)", "'sofmax'"),
        ("self.settings.rl", "'rl'"),
        ("deyo.entropy(x, axes=1)", "unexpected keyword"),
        ("self.record(label=1)", "already have a column"),
        ("sys.exit(0)", "tried to end the program"),
    ],
)
def test_a_mistake_in_step_is_refused_before_launch(lab, step, message):
    said = lab.refusal(**plug_in(lab, step))
    assert all(words in said for words in (message, "grid.yaml: methods.Ours on toy", 'ours.py", line 5'))


def test_a_dry_run_finds_a_step_that_returns_nothing(lab):
    assert "must return logits" in lab.refusal("--dry-run", **plug_in(lab, "return"))
    assert not lab.out.exists()


def test_a_mistake_in_study_is_found_on_one_batch(lab):
    study = "clean_samples = 50\n def study(self, batches): [self.modle(x) for x, _ in batches]"
    assert "'modle'" in lab.refusal(**plug_in(lab, "pass", study))
    study = "clean_samples = 50\n def study(self, batches): self.seen = sum(len(x) for x, _ in batches)"
    assert "Warning" not in lab.run("--dry-run", **plug_in(lab, "assert self.seen == 2", study)).err


@pytest.mark.parametrize("call", ["sys.exit(0)", "argparse.ArgumentParser().parse_args()"])
@pytest.mark.parametrize("place", ["import", "setup", "network's import", "build", "forward"])
def test_an_exit_in_a_plug_in_is_refused_by_its_file(lab, place, call):
    grid, file = plug_in(lab, "pass", call if place == "import" else f"def setup(self): {call}"), "ours.py"
    if place not in ("import", "setup"):
        line = {"build": "return Net(width)", "forward": "return self.head("}.get(place, "from torch import")
        lab.write(file := "net.py", "import argparse, sys" + NETWORK.replace(line, f"{call}; {line}"))
        grid = {"models": [NET], "methods": ["bn"]}
    said = lab.refusal(**grid)
    assert "tried to end the program" in said
    assert f'{file}", line' in said


@pytest.mark.parametrize(
    "step",
    [
        "x.view(8, -1)[7].view(3, 32, 32)",
        "(sum(x[2:]) * 1).sum()",
        "if len(x) > 2: self.seen = True\n  self.seen",
        "if len(x) > 2: seen = True\n  seen",
        "if len(x) > 2: setattr(self, 'seen', True)\n  self.seen",
        "len(x) > 2 or sys.exit('This needs a GPU.')",
        "len(x) > 2 or os._exit(1)",
        "len(x) > 2 or time.sleep(100)",
    ],
)
def test_a_method_that_needs_a_whole_batch_gets_a_warning_and_runs(lab, step, monkeypatch):
    if "sleep" in step:
        monkeypatch.setattr("pipeline.driver.preflight.SECONDS", 1)
    said = lab.run(**plug_in(lab, step)).err
    assert "Warning: methods.Ours on toy" in said
    assert lab.counts() == {"done": 1}


def test_a_step_that_returns_probabilities_is_refused(lab):
    assert "Ours.step returns probabilities" in lab.refusal(**plug_in(lab, "return self.model(x).softmax(1)"))


def test_a_last_linear_layer_that_is_no_classifier_is_refused(lab):
    embedding = NETWORK.replace("* 16, 3)", "* 16, 6)").replace("-1))", "-1)) @ torch.arange(1.0, 19).view(6, 3).sin()")
    lab.write("net.py", f"import torch{embedding}")
    assert "get_classifier" in lab.refusal(models=[NET], methods=["lame"])


def test_each_class_is_tried_once_for_each_model_and_not_when_it_is_done(lab):
    log = lab.path / "log"
    grid = plug_in(lab, f"len(x) > 2 or open({str(log)!r}, 'a', 1).write('tried\\n')")
    grid |= {"methods": [{"name": "ours.py:Ours", "lr": {"sweep": [0.1, 0.2]}}, "bn"], "seeds": [1, 2]}
    for flags, trials in ((["--only", "method=bn"], 0), ([], 1), ([], 0), (["--rerun", "--dry-run"], 1)):
        log.write_text("")
        lab.run(*flags, **grid)
        assert log.read_text().count("tried") == trials


def test_a_costly_step_is_cut_short(lab, monkeypatch):
    monkeypatch.setattr("pipeline.driver.preflight.MAX_ACTIVATIONS", 0)
    assert "Warning" not in lab.run("--dry-run", **plug_in(lab, "self.model(x.repeat(32, 1, 1, 1)); 1 / 0")).err
    assert "ZeroDivision" in lab.run("--dry-run", **plug_in(lab, "self.model(x.repeat(2, 1, 1, 1)); 1 / 0")).err


def test_the_trial_leaves_no_trace(lab):
    def generators():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    grid = plug_in(lab, "print('noise'); sys.steps = getattr(sys, 'steps', 0) + 1")
    before = generators()
    assert "noise" not in lab.run("--dry-run", **grid).out
    assert generators() == before
    assert not hasattr(sys, "steps")


def test_the_trial_copies_no_shards(lab, monkeypatch):
    monkeypatch.setenv("DEYO_STAGE_DATA", "1")
    monkeypatch.setenv("DEYO_CACHE_DIR", str(lab.path / "cache"))
    grid = plug_in(lab, "self.modle(x)")
    assert "'modle'" in lab.refusal("--dry-run", **grid)
    assert not (lab.path / "cache").exists()


def test_a_state_that_cannot_be_saved_shows_before_launch(lab):
    ended = lab.run("--dry-run", **plug_in(lab, "self.source = iter([])"))
    assert "Warning: methods.Ours on toy" in ended.err and "self.source" in ended.err


def test_trial_settings_that_the_method_refuses_do_not_stop_the_run(lab):
    lab.write("ours.py", "import deyo\n@deyo.workload(trial={'lr': -1})\nclass Ours(deyo.Tent): pass")
    assert "Warning: methods.Ours on toy" in lab.run("--dry-run", methods=["ours.py:Ours"]).err


def test_no_built_in_method_or_example_fails_its_trial(lab):
    examples = ["input_prompt.py:InputPrompt", "sample_filter.py:MirrorFilter"]
    grid = lab.every_method(*({"name": f"{ROOT}/examples/{example}"} for example in examples), settings=cheap)
    assert "Warning" not in lab.run("--dry-run", **grid).err


def test_a_method_that_needs_a_vit_says_so_before_launch(lab):
    assert "methods.foa on toy: This method needs a ViT" in lab.refusal(methods=["foa"])


@pytest.mark.slow
def test_a_script_that_has_made_a_backward_pass_still_gets_its_trial(lab):
    """With a second kind of device, autograd starts the threads that it has on a machine with a GPU."""
    script = f"""
import torch, pipeline
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend
_setup_privateuseone_for_python_backend("card")
torch.ones(1, requires_grad=True).backward()
print("the script starts")
pipeline.run({str(lab.grid(**plug_in(lab, "super().step(x).sofmax(1)")))!r}, "run", in_process=True)
"""
    ended = subprocess.run([sys.executable, lab.write("script.py", script)], capture_output=True, text=True)
    assert "InputError" in ended.stderr and "'sofmax'" in ended.stderr and "autograd" not in ended.stderr
    assert ended.stdout.count("the script starts") == 1 and not (lab.out / "plan.json").exists()
