"""A later release gives a built-in method, or all methods, one more setting."""

import pytest

import deyo
from cluster import Link
from pipeline.errors import InputError
from tests.pipeline import lab as labs

PLUG_IN = """
import deyo

class Ours(deyo.Tent):
    class Settings(deyo.Tent.Settings):
        margin: float = 0.5
"""


def add(monkeypatch, cls, **defaults):
    """As if the fields had been written into the class's own file."""
    members = {"__module__": cls.__module__, "__annotations__": dict.fromkeys(defaults, int | None), **defaults}
    monkeypatch.setattr(cls, "Settings", type("Settings", (cls.Settings,), members))


@pytest.mark.parametrize("default", [1, deyo.defaults.rule(lambda at: at.batch_size // 8)], ids=["plain", "rule"])
def test_ids_stay_unless_the_setting_is_used(lab, monkeypatch, default):
    lab.write("ours.py", f"{PLUG_IN}# Before: {lab.path}")
    methods = ["tent", "source", "deyo", "ours.py:Ours"]
    before = lab.ids(methods=methods)
    for cls in (deyo.Tent, deyo.Source, deyo.DeYO):
        add(monkeypatch, cls, rounds=default)
    lab.write("ours.py", f"{PLUG_IN}# After: {lab.path}")  # A new comment gets the file imported again.
    assert lab.ids(methods=methods) == before
    swept = lab.ids(methods=[{"name": name, "rounds": {"sweep": [1, 2, None]}} for name in methods])
    assert swept[::3] == before and len(set(swept)) == 12


OWN_NAMES = """
import deyo

class Ours(deyo.ROID):
    class Settings(deyo.ROID.Settings):
        momentum: float = 0.9
        steps: int = 1
"""


def test_a_shared_setting_is_in_the_id_once_it_is_used_and_a_plug_ins_own_always(lab):
    lab.write("ours.py", OWN_NAMES)
    plain = {"name": "tent", "label": "plain", "optimizer": "sgd", "momentum": 0.9, "steps": 1, "episodic": False}
    assert lab.ids(methods=[plain]) == lab.ids(methods=["tent"])
    plan = lab.plan(methods=["tent", {"name": "tent", "optimizer": "adam", "steps": 3}, "ours.py:Ours"])
    shared = {f"method.{name}" for name in ("optimizer", "momentum", "weight_decay", "steps", "episodic")}
    assert [{key: value for key, value in s.setup.items() if key in shared} for s in plan.streams] == [
        {},
        {"method.optimizer": "adam", "method.steps": 3},
        {"method.momentum": 0.9, "method.steps": 1},
    ]
    assert plan.streams[1].cost == 3 * plan.streams[0].cost
    assert "  Ours: `steps` is the method's own setting, so only its own code acts on it" in plan.briefing


OWN_OPTIMIZER = """
import deyo, torch

class Ours(deyo.Tent):
    class Settings(deyo.Tent.Settings):
        rms: bool = True

    def make_optimizer(self):
        return torch.optim.RMSprop(self.learning) if self.settings.rms else super().make_optimizer()
"""


def test_results_name_the_optimizer_only_where_the_settings_decided_it(lab):
    lab.write("ours.py", OWN_OPTIMIZER)
    lab.run(methods=[{"name": "ours.py:Ours", "rms": {"sweep": [True, False]}}], limit=8)
    results = lab.results().set_index("method_rms")
    assert results["method_optimizer"].dropna().to_dict() == {False: "sgd"}
    assert results["method_steps"].tolist() == [1, 1]
    with pytest.raises(InputError, match="makes its own optimizer"):
        lab.plan(methods=[{"name": "ours.py:Ours", "optimizer": "sgd"}])


def test_an_earlier_plan_and_checkpoint_resume_and_new_results_show_the_default(lab, monkeypatch):
    grid = {"methods": ["tent"], "limit": 16}
    lab.run(out=lab.path / "quiet", **grid)
    with monkeypatch.context() as hasty:
        hasty.setattr(Link, "stopping", True)
        lab.run(**grid)
    add(monkeypatch, deyo.Tent, rounds=1)
    assert "continues at image 8" in labs.deyo("resume", lab.out, "--in-process").err
    assert labs.predictions(lab.out) == labs.predictions(lab.path / "quiet")
    assert "0 of 1 streams to run" in lab.run(**grid).err
    assert lab.results()["method_rounds"].tolist() == [1]
