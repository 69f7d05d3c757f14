"""Random sequences of every command that fills a run folder, with kills and copies in between."""

import io
import json
import random
import shutil
import warnings

import pandas as pd
import pytest

import pipeline
from pipeline.store.folder import RunFolder
from tests.pipeline.driver.slurm_stand_ins import StandIns
from tests.pipeline.lab import LEARNING, deyo, predictions
from tests.pipeline.store.killing import killed

METHODS, SEEDS = ["source", "bn", LEARNING], [1, 2, 3]
SETTINGS = {"limit": 16, "checkpoint_seconds": 0}


class User:
    def __init__(self, lab, monkeypatch, seed):
        self.lab, self.slurm, self.random = lab, StandIns(lab, monkeypatch), random.Random(seed)
        lab.run(out=lab.path / "quiet", methods=METHODS, seeds=SEEDS, **SETTINGS)
        self.quiet = pipeline.load_results(lab.path / "quiet").set_index("stream_id")
        self.finished, self.with_logits = set(), set()
        self.grids = []  # The ids of each grid that the folder may now have. A kill leaves two.
        self.tasks, self.story, self.kills = [], [], 0

    def do(self, *arguments, grid=None):
        at = self.random.choice([0, self.random.randint(1, 20)])
        self.story.append((arguments, at))
        self.kills += (died := killed(arguments, at))
        if grid:
            self.grids = [*self.grids, grid] if died else [grid]
        return not died

    def give(self, verb, out, *flags):
        methods = self.random.sample(METHODS, self.random.randint(2, 3))
        seeds = self.random.sample(SEEDS, self.random.randint(1, 3))
        names = [method if isinstance(method, str) else method["name"] for method in methods]
        ids = set(self.quiet.index[self.quiet.method.isin(names) & self.quiet.seed.isin(seeds)])
        grid = self.lab.grid(methods=methods, seeds=seeds, save_logits=self.random.random() < 0.2, **SETTINGS)
        return self.do(verb, grid, "--out", out, *flags, *["--rerun"] * (self.random.random() < 0.3), grid=ids)

    def run(self):
        self.give("run", self.lab.out, "--in-process")

    def run_a_shard(self):
        out = self.lab.out / self.random.choice([f"shard-{(number := self.random.randrange(2))}"] * 3 + [""])
        self.give("run", out, "--in-process", "--shard", f"{number}/2")

    def submit(self):
        before = len(self.slurm.scripts())
        if self.give("submit", self.lab.out, "--jobs", 2) and (job := len(self.slurm.scripts())) > before:
            self.tasks = [self.slurm.command(job, task) for task in self.slurm.tasks(job)]

    def run_a_task(self):
        if self.tasks:
            self.do(*self.tasks.pop())

    def resume(self):
        if plans := sorted(self.lab.out.rglob("plan.json")):
            self.do("resume", self.random.choice([self.lab.out, self.random.choice(plans).parent]), "--in-process")

    def copy(self):
        """As `scp -r` does it: without the files' times, and perhaps without the record of jobs."""
        if self.lab.out.exists():
            self.story.append("copy")
            ignored = shutil.ignore_patterns(*["slurm.json"] * self.random.randrange(2))
            copy = self.lab.path / f"copy-{len(self.story)}"
            shutil.copytree(self.lab.out, copy, ignore=ignored, copy_function=shutil.copyfile)
            shutil.rmtree(self.lab.out)
            self.lab.out, self.tasks = copy, []

    def look(self):
        out = self.lab.out
        if not list(out.rglob("plan.json")):
            return
        for record in map(json.loads, (path.read_text() for path in out.rglob("result.json"))):
            self.finished.add(record["stream_id"])
            self.with_logits |= {record["stream_id"]} if record["has_logits"] else set()
        folder = RunFolder(out)
        grid = {stream.id for stream in folder.plan.streams}
        assert grid in self.grids
        self.grids, expected = [grid], self.quiet.loc[sorted(self.finished & grid)]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "--rerun")
            shown = pipeline.load_results(out).sort_values("stream_id")
        assert (list(shown.stream_id), list(shown.nll)) == (list(expected.index), list(expected.nll))
        assert self.lab.status()["done"] == len(expected)
        assert all(folder.result(stream).has_logits for stream in folder.plan.streams if stream.id in self.with_logits)
        assert seeds_in_table(out) == expected.groupby("method").size().to_dict()


def seeds_in_table(out):
    table = pd.read_csv(io.StringIO(deyo("table", out, "--format", "csv").out))
    return {row.method: row.n for row in table.itertuples() if row.n}


@pytest.mark.parametrize(("seed", "steps"), [(0, 8), *(pytest.param(s, 30, marks=pytest.mark.slow) for s in (1, 2, 3))])
def test_every_stream_that_ever_finished_is_shown_once(lab, monkeypatch, seed, steps):
    user = User(lab, monkeypatch, seed)
    moves = [user.run, user.run_a_shard, user.submit, user.run_a_task, user.run_a_task, user.resume, user.copy]
    for _ in range(steps):
        told = len(user.story)
        while len(user.story) == told:
            user.random.choice(moves)()
        print(user.story[-1])
        user.look()
    lab.run(methods=METHODS, seeds=SEEDS, **SETTINGS)
    plain = {title: rows | {"logits": None} for title, rows in predictions(lab.path / "quiet").items()}
    assert {title: rows | {"logits": None} for title, rows in predictions(lab.out).items()} == plain
    assert lab.status()["to_rerun"] == 0
    assert user.kills
