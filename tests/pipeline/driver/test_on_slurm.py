"""`deyo submit` against a real Slurm. Where jobs run, it is installed from a wheel."""

import json
import re

import pytest

from tests.cluster.real_slurm import INTERFACE, RealSlurm
from tests.installing import install
from tests.pipeline.driver.watching import Watched
from tests.pipeline.lab import deyo, predictions
from tests.shared import ROOT
from tests.waiting import wait_until

pytestmark = pytest.mark.slow
SMALL = ["--slurm", "gres=", "--slurm", "cpus-per-task=1", "--slurm", "mem=4G"]
GRID = {"methods": ["bn"], "seeds": [1, 2, 3, 4], "limit": 8}


@pytest.fixture(scope="module")
def slurm():
    with RealSlurm("MaxArraySize=3", "PartitionName=gpu Nodes=ALL State=UP MaxTime=24:00:00") as started:
        yield started


@pytest.fixture(scope="module")
def site(slurm, tmp_path_factory):
    return slurm, install(tmp_path_factory.mktemp("wheel"), "wheel")


@pytest.fixture
def submit(lab, slurm, monkeypatch):
    """Submits four streams while the nodes are drained, so that the jobs stay in the queue."""

    def submit(*flags, code=0, **changes):
        ended = deyo("submit", lab.grid(**GRID | changes), "--out", lab.out, *flags)
        assert ended.code == code, ended.err
        return ended.err

    slurm.reach(monkeypatch)
    with slurm.drained():
        yield submit
        slurm.run("scancel", "--me")
        wait_until(lambda: not slurm.queue())


def export(monkeypatch, **variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


class Submitted(Watched):
    """Streams that take a second a step, and that save only when they are told to stop."""

    def __init__(self, lab, site, *flags, **exported):
        lab.out = lab.path / "it's 100% a $run"
        super().__init__(lab, seeds=[1, 2], checkpoint_seconds=600)
        (self.control / "slow").write_text("1")
        (self.slurm, self.shell), self.flags = site, [*flags, *SMALL]
        self.exported = exported | {"HEAD_INTERFACE": INTERFACE, "MLFLOW_TRACKING_URI": "none"}

    def deyo(self, *arguments):
        environment = self.shell.environment | self.exported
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


def test_a_job_waits_for_drained_nodes(slurm, submit):
    submit("--jobs", 2)
    assert list(slurm.queue().values()) == ["PENDING"] * 2
    assert not any("Held" in slurm.job(name)["Reason"] for name in slurm.queue())


def test_an_array_is_queued_behind_its_training(lab, slurm, submit):
    submit("--jobs", 2, models=[lab.model | {"train": {"epochs": 1}}])
    (training,) = [name for name in slurm.queue() if "_" not in name]
    tasks = [slurm.job(name) for name in slurm.queue() if name != training]
    assert [task["Dependency"] for task in tasks] == [f"afterok:{training}(unfulfilled)"] * 2


@pytest.mark.parametrize("option", ["gres=gpu:4", "mem=99G", "cpus-per-task=32", "time=48:00:00"])
def test_a_job_that_could_never_start_is_refused(slurm, submit, option):
    assert option in submit("--slurm", "partition=gpu", "--slurm", option, "--jobs", 2, code=2)
    assert not slurm.queue()


def test_the_script_beats_exported_options_and_they_fill_in_the_rest(lab, slurm, submit, monkeypatch):
    export(monkeypatch, SBATCH_PARTITION="all", SBATCH_TIMELIMIT="5", SBATCH_MEM_PER_CPU="1", SBATCH_NO_REQUEUE="1")
    export(monkeypatch, SBATCH_ARRAY_INX="0-2", SBATCH_GRES="gpu:1", SBATCH_ERROR="/elsewhere", SBATCH_WAIT="1")
    export(monkeypatch, SBATCH_ACCOUNT="lab")
    options = [
        "--slurm",
        "partition=gpu",
        "--slurm",
        "cpus-per-task=2",
        "--slurm",
        "mem=4G",
        "--slurm",
        "comment=a'b#c",
    ]
    submit("--nodes", 2, *options, gpus_per_worker=0)
    (job,) = map(slurm.job, slurm.queue())
    asked = {"Partition": "gpu", "TimeLimit": "12:00:00", "MinMemoryNode": "4G", "Requeue": "1", "Comment": "a'b#c"}
    assert (asked | {"Account": "lab"}).items() <= job.items()
    assert "TresPerNode" not in job and job["StdErr"].startswith(str(lab.out))


@pytest.mark.parametrize("name", ["SQUEUE_PARTITION", "SQUEUE_ACCOUNT", "SQUEUE_NAMES"])
def test_squeues_exported_filters_hide_no_job(lab, slurm, submit, monkeypatch, name):
    submit("--jobs", 2)
    export(monkeypatch, **{name: "gpu"})
    assert "Nothing to submit" in submit("--jobs", 2)
    assert len(slurm.queue()) == len(lab.status()["jobs"]) == 2


def test_an_array_that_is_too_large_queues_nothing_and_keeps_the_results(lab, slurm, submit):
    lab.run(**GRID)
    before = predictions(lab.out)
    said = submit("--jobs", 4, "--rerun", code=2)
    assert "Invalid job array" in said and "--jobs N" in said
    assert not slurm.queue() and lab.counts() == {"done": 4} and predictions(lab.out) == before
    assert not lab.status()["to_rerun"]
    submit("--jobs", 3, "--rerun")
    assert len(slurm.queue()) == 3


def test_the_manuals_srun_gets_the_cores_that_a_job_will_have(lab, slurm, monkeypatch):
    slurm.reach(monkeypatch)
    assert deyo("submit", lab.grid(**GRID), "--out", lab.out, "--jobs", 1, "--slurm", "hold").code == 0
    (job,) = map(slurm.job, slurm.queue())
    slurm.run("scancel", "--me")
    pages = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    (options,) = set(re.findall(r"srun (--.*?) deyo ", pages))
    number = slurm.run("srun", *options.split(), "printenv", "SLURM_JOB_ID").stdout.strip()
    for size in ("NumCPUs", "MinMemoryNode", "TresPerNode"):
        assert slurm.job(number)[size] == job[size]


def test_an_array_saves_and_requeues_at_the_time_limit_and_finishes_as_a_plain_run(lab, site):
    run = Submitted(lab, site, "--jobs", 2, SBATCH_SIGNAL="TERM@10", SBATCH_EXPORT="NONE")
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
    """It is submitted with the variables of an interactive job."""
    listed = site[0].run("salloc", "--mem-per-cpu=100", "--cpus-per-task=2", "srun", "--cpu-bind=none", "env").stdout
    enclosing = dict(re.findall(r"(?m)^((?:SLURM|SRUN)\w+)=(.*)", listed))
    assert "SLURM_MEM_PER_CPU" in enclosing
    run = Submitted(lab, site, "--nodes", 2, **enclosing)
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
