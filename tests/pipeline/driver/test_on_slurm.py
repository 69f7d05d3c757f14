"""`deyo submit`, installed from a wheel, against a real Slurm."""

import json

import pytest

from tests.cluster.real_slurm import INTERFACE, RealSlurm
from tests.installing import install
from tests.pipeline.driver.watching import Watched
from tests.pipeline.lab import predictions
from tests.waiting import wait_until

pytestmark = pytest.mark.slow
SMALL = ["--slurm", "gres=", "--slurm", "cpus-per-task=1", "--slurm", "mem=4G"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    shell = install(tmp_path_factory.mktemp("wheel"), "wheel")
    with RealSlurm() as slurm:
        yield slurm, shell


class Submitted(Watched):
    """Streams that take a second a step, and that save only when they are told to stop."""

    def __init__(self, lab, site, *flags):
        lab.out = lab.path / "it's 100% a $run"
        super().__init__(lab, seeds=[1, 2], checkpoint_seconds=600)
        (self.control / "slow").write_text("1")
        (self.slurm, self.shell), self.flags = site, [*flags, *SMALL]

    def deyo(self, *arguments):
        environment = self.shell.environment | {"HEAD_INTERFACE": INTERFACE, "MLFLOW_TRACKING_URI": "none"}
        ended = self.slurm.run("deyo", *arguments, cwd=self.shell.cwd, environment=environment)
        assert ended.returncode == 0, ended.stderr
        return ended

    def submit(self):
        return self.deyo("submit", self.lab.grid(**self.changes), "--out", self.lab.out, *self.flags).stderr

    def logs(self):
        return "\n".join(path.read_text() for path in (self.lab.out / "logs").iterdir())

    def wait_for_start(self, number):
        """Until both streams have made steps in their `number`th process."""

        def started():
            assert self.slurm.queue(), self.logs()
            return all(len(self.starts(seed)) >= number and self.steps(seed)[-1].position for seed in (1, 2))

        wait_until(started)

    def control_jobs(self, *command):
        for job in self.slurm.queue():
            assert self.slurm.run("scontrol", *(word.format(job) for word in command)).returncode == 0

    def finish(self):
        self.hurry()
        wait_until(lambda: not self.slurm.queue())
        assert self.lab.counts() == {"done": 2}, self.logs()
        assert predictions(self.lab.out) == self.undisturbed
        assert len(self.lab.results()) == 2
        assert not self.slurm.strays()


def test_an_array_saves_and_requeues_at_the_time_limit_and_finishes_as_a_plain_run(lab, site):
    run = Submitted(lab, site, "--jobs", 2)
    run.submit()
    run.wait_for_start(1)
    run.control_jobs("update", "JobId={}", "TimeLimit=2")  # Slurm itself now sends the warning, within 30 s.
    wait_until(lambda: run.slurm.run("scontrol", "show", "job").stdout.count("Restarts=1") == 2)
    run.control_jobs("update", "JobId={}", "TimeLimit=60")
    assert "Nothing to submit" in run.submit()
    assert [job["task"] for job in json.loads(run.deyo("status", lab.out, "--json").stdout)["jobs"]] in ([0, 1], [1, 0])
    run.finish()
    for seed in (1, 2):
        assert len(run.starts(seed)) == 2
        assert [step.position for step in run.steps(seed)] == list(range(0, 120, 2)), "a step was lost, or made twice"


def test_ray_on_two_nodes_survives_a_requeue_and_scancel_leaves_nothing(lab, site):
    run = Submitted(lab, site, "--nodes", 2)
    run.submit()
    run.wait_for_start(1)
    run.slurm.run("scancel", "--batch", "--signal=USR1", *run.slurm.queue())
    run.wait_for_start(2)
    assert run.starts(1)[1] > 0 and run.starts(2)[1] > 0

    run.slurm.run("scancel", *run.slurm.queue())
    wait_until(lambda: not run.slurm.queue())
    wait_until(lambda: not run.slurm.strays(), 30)
    assert "cancelled" in run.deyo("status", lab.out).stdout
    assert "Submitted job" in run.submit()
    run.finish()
