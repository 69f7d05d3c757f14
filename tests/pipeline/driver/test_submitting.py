"""`deyo submit` against stand-ins for sbatch and squeue. The jobs' commands run here. See also test_on_slurm.py."""

import shlex
import subprocess

import pyarrow.parquet as pq
import pytest
from mlflow import MlflowClient

import pipeline
from pipeline.store.folder import RunFolder
from tests.pipeline.driver.slurm_stand_ins import GRID, StandIns
from tests.pipeline.lab import deyo, predictions


@pytest.fixture
def slurm(lab, monkeypatch):
    return StandIns(lab, monkeypatch)


def test_an_array_reads_as_one_run_and_submitting_again_sends_only_what_is_left(lab, slurm, quick_mirror):
    lab.run(out=lab.path / "plain", **GRID)
    store = f"sqlite:///{lab.out}/mlflow.db"
    slurm.submit("--jobs", 3, "--tracking-uri", store)
    assert slurm.tasks(1) == ["0", "1", "2"]
    slurm.run(1, "0")
    lab.write("queue/1", "0|COMPLETED|None\n1|PENDING|Resources\n2|CANCELLED|None\n")
    assert "job      1_1: pending (Resources)" in deyo("status", lab.out).out
    assert "scancel 1" in lab.run(code=2, **GRID).err
    assert "scancel 1" in deyo("resume", lab.out).err

    slurm.submit("--jobs", 3, "--tracking-uri", store)
    tasks = slurm.tasks(2)
    assert "1" not in tasks
    lab.write("queue/2", "".join(f"{task}|RUNNING|None\n" for task in tasks))
    assert "Nothing to submit" in slurm.submit("--jobs", 3, "--tracking-uri", store).err
    slurm.run(1, "1")
    slurm.run(2, *tasks)

    assert lab.counts() == {"done": 4}
    assert len(list(lab.out.glob("shard-*/streams/*/result.json"))) == 4
    assert predictions(lab.out) == predictions(lab.path / "plain")
    assert deyo("table", lab.out).out == deyo("table", lab.path / "plain").out
    assert deyo("report", lab.out).code == deyo("sync", lab.out).code == 0
    client = MlflowClient(store)
    runs = client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])
    assert set(lab.results().stream_id) <= {value for run in runs for value in run.data.tags.values()}


def test_a_grown_grid_submits_only_its_new_streams_and_rerun_all(lab, slurm):
    slurm.submit("--jobs", 1)
    slurm.run(1, "0")
    assert "2 streams in 1 task" in slurm.submit("--jobs", 1, seeds=[1, 2, 3]).err
    slurm.run(2, "0")
    assert lab.counts() == {"done": 6}
    assert "6 streams in 1 task" in slurm.submit("--jobs", 1, "--rerun", seeds=[1, 2, 3]).err
    before = lab.status()
    assert (before["done"], before["to_rerun"], pq.read_metadata(lab.out / "results.parquet").num_rows) == (6, 6, 6)
    slurm.run(3, "0")
    assert (lab.counts(), lab.status()["to_rerun"]) == ({"done": 6}, 0)


def test_a_recipe_is_trained_once_before_the_shards(lab, slurm):
    slurm.submit("--jobs", 2, models=[lab.model | {"train": {"epochs": 1}}])
    assert "#SBATCH --dependency=afterok:1\n" in slurm.scripts()[1]
    slurm.run(1)
    assert lab.counts() == {"pending": 4}
    weights = {path: path.stat().st_mtime_ns for path in (lab.out / "weights").iterdir()}
    slurm.run(2, "0", "1")
    assert lab.counts() == {"done": 4} and lab.results().weights_digest.nunique() == 1
    assert weights == {path: path.stat().st_mtime_ns for path in (lab.out / "weights").iterdir()}


def test_print_submits_nothing_and_paths_and_settings_stay_text(lab, slurm):
    lab.out = lab.path / "it's $(touch hit) 100%"
    options = ["--slurm", "partition=gpu", "--slurm", "gpus=2", "--slurm", "mem=", "--slurm", 'comment=a "b" #c']
    ended = slurm.submit("--nodes", 2, "--print", "--only", "method=source", *options)
    assert f"deyo status {shlex.quote(str(lab.out))}" in ended.err
    script = ended.out
    assert not slurm.scripts()
    for line in ("nodes=2", "no-kill", "requeue", "partition=gpu", "gpus=2", r'comment="a \"b\" #c"'):
        assert f"#SBATCH --{line}\n" in script
    assert "--gres" not in script and "--mem" not in script
    shown = subprocess.run(["bash"], input=script.replace("exec ", r"printf '%s\n' "), capture_output=True, text=True)
    assert shown.stdout.splitlines()[-2:] == [str(lab.out), "--only=method=source"]
    assert not (lab.path / "hit").exists()


def test_one_allocation_is_never_doubled(lab, slurm):
    slurm.submit("--nodes", 2)
    lab.write("queue/1", "N/A|RUNNING|None\n")
    for flags in (["--nodes", 2], ["--jobs", 2]):
        assert "Job 1 is running" in slurm.submit(*flags).err
    assert len(slurm.scripts()) == 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--jobs", 2, "--nodes", 2], "Give one of the two"),
        (["--slurm", "array=0-3"], "Give --jobs N or --nodes N"),
        (["--nodes", 2, "--slurm", "nodes="], "Give --jobs N or --nodes N"),
        (["--slurm", "p=gpu"], "sbatch's long name"),
        (["--slurm", "comment=a\nrm x"], "line break"),
        (["--set", "methods=[tnet]"], "tent"),
    ],
)
def test_a_bad_request_is_refused_before_anything_is_submitted(slurm, flags, cause):
    assert cause in slurm.submit(*flags, code=2).err
    assert not slurm.scripts()


def test_a_refusal_by_slurm_names_the_request_and_erases_nothing(lab, slurm):
    lab.run(**GRID)
    lab.write("refusal", "Invalid generic resource (gres) specification")
    message = slurm.submit("--rerun", code=2).err
    assert "Invalid generic resource" in message and "gres=gpu:1" in message
    assert "0 of 4 streams to run" in deyo("resume", lab.out).err


def test_a_refused_array_takes_its_training_back_and_leaves_the_grid_as_it_was(lab, slurm):
    table = lab.run(**GRID).out
    lab.write("array-refusal", "QOSMaxSubmitJobPerUserLimit")
    message = slurm.submit("--rerun", code=2, models=[lab.model | {"train": {"epochs": 1}}]).err
    assert "QOSMaxSubmit" in message and "Submitted" not in message
    assert slurm.calls() == ["scancel 1"]
    assert (deyo("table", lab.out).out, lab.status()["to_rerun"]) == (table, 0)


def test_jobs_are_held_until_the_folder_is_ready_or_for_as_long_as_the_user_asks(slurm):
    slurm.submit()
    slurm.submit("--slurm", "hold")
    assert ["#SBATCH --hold\n" in script for script in slurm.scripts()] == [True, True]
    assert slurm.calls() == ["scontrol release 1"]
    assert "--hold" not in slurm.submit("--print", "--rerun").out


def test_a_damaged_record_of_the_jobs_comes_with_a_way_out(lab):
    lab.run(methods=["source"], limit=2)
    (record := lab.out / "slurm.json").write_text("{")
    assert "Delete it once squeue" in deyo("status", lab.out).err
    record.unlink()
    assert lab.counts() == {"done": 1}


def test_shards_made_by_hand_read_as_one_run(lab, slurm):
    lab.run("--shard", "0/2", out=lab.out / "shard-0", **GRID)
    assert sum(lab.counts().values()) == 4 and lab.counts()["pending"]
    lab.run("--shard", "1/2", out=lab.out / "shard-1", **GRID)
    assert len(pipeline.load_results(lab.out)) == 4
    assert deyo("table", lab.out).out == deyo("table", *RunFolder(lab.out).shards).out
    assert "Nothing to submit" in slurm.submit().err
    assert "2 of 4 streams to run" in lab.run(**GRID | {"seeds": [1, 3]}).err
    assert lab.counts() == {"done": 4}
