"""Streams are sized and scheduled by what a method's class declares, never by its name."""

import inspect

import deyo
from deyo.catalogue import BUILT_IN
from deyo.workloads import workload_of
from pipeline.plan.stream import Method
from pipeline.store import upgrade
from tests.deyo.support import build, images


def test_the_built_in_costs_that_shards_depend_on():
    known = {"source": 1, "bn": 1, "lame": 1, "tent": 2, "come": 2, "sar": 4, "cotta": 8, "sentry": 8, "memo": 200}
    known |= dict.fromkeys(["eata", "deyo", "roid", "rdumb"], 3)
    assert {name: workload_of(BUILT_IN[name]).passes for name in known} == known


def test_a_subclass_inherits_the_workload_and_may_use_the_word_itself():
    class Views(deyo.MEMO):
        workload = "ours"

    class Step(deyo.MEMO):
        def step(self, images):
            return super().step(images)

    assert workload_of(Views) == workload_of(deyo.MEMO)
    assert (workload_of(Step).passes, workload_of(Step).trial) == (3, {"views": 2})
    assert workload_of(Step).rows(method := build(Step, views=5)) == 5 and len(method(images(1))) == 1


def test_a_copy_of_memo_is_planned_as_memo_and_roid_counts_its_window(lab):
    lab.write("mine.py", inspect.getsource(inspect.getmodule(deyo.MEMO)))
    methods = ["memo", {"name": "mine.py:MEMO", "label": "mine"}, "roid", "tent", "source"]
    plan = lab.plan(methods=methods, scenarios=["batch_size_1"])
    memo, mine, _ = ((job.cost, job.rows, job.method.trial, job.method.learns) for job in plan.computations)
    assert memo == mine and memo[1:] == (64, {"views": 2}, True)
    assert [(s.rows, s.method.learns) for s in plan.streams[2:]] == [(64, True), (1, True), (1, False)]
    stored_earlier = plan.streams[0].method.model_dump(exclude={"rows", "learns", "passes", "trial"})
    upgraded = Method(**upgrade.method(stored_earlier))
    assert (upgraded.rows, upgraded.learns) == (64, True)
