import threading

from pipeline.driver.jobs import TrainingJob
from pipeline.driver.ledger import Ledger
from pipeline.store.folder import RunFolder
from pipeline.store.lease import Lease, running_streams
from tests.pipeline.lab import deyo
from tests.waiting import wait_until


def test_a_training_is_shown_while_its_driver_lives(lab, monkeypatch):
    monkeypatch.setattr("pipeline.store.lease.BEAT_SECONDS", 0.01)
    (folder := RunFolder(lab.out)).save_plan(lab.plan(models=[lab.model | {"train": {"epochs": 3}}], seeds=[1, 2]))
    job = TrainingJob(Ledger(folder, [], rerun=False), folder.plan.streams[0].model)
    with Lease(lab.out, print) as lease:
        lease.running[job.name] = 72
        wait_until(lambda: running_streams(lab.out))
        assert deyo("status", lab.out).out.splitlines()[1:] == ["training toy: epoch 2 of 3, 40% done"]
        assert lab.status()["training"] == [
            {"model": "toy", "position": 72, "samples": job.images, "epoch": 2, "epochs": 3}
        ]
        assert lab.counts() == {"pending": 2}
    assert lab.status()["training"] == []


def test_the_drivers_of_all_shards_are_waited_for_together(lab, monkeypatch):
    folder, plan, together = RunFolder(lab.out), lab.plan(), threading.Barrier(3, timeout=10)
    for number in range(2):
        RunFolder(folder.shard(number)).save_plan(plan)

    def holder_of(home):
        together.wait()
        return {"running": {plan.streams[0].id: 8}} if home == folder.shard(1) else None

    monkeypatch.setattr("pipeline.store.lease.holder_of", holder_of)
    assert lab.counts() == {"running": 1}
