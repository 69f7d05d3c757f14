"""The test's side of faulty.py."""

from pathlib import Path
from types import SimpleNamespace

from pipeline.store.checkpoints import Checkpoints
from pipeline.store.folder import RunFolder
from tests.pipeline.lab import LEARNING, predictions
from tests.waiting import wait_until

FAULTY = Path(__file__).with_name("faulty.py")


class Watched:
    """A grid of slow streams of 60 steps, with a checkpoint as often as may be, and its undisturbed predictions."""

    def __init__(self, lab, method=LEARNING | {"name": f"{FAULTY}:DeYO"}, **changes):
        self.lab, self.control = lab, lab.path / "control"
        self.control.mkdir()
        self.changes = {
            "methods": [method | {"control": str(self.control)}],
            "scenarios": [{"name": "label_shift", "batch_size": 2}],
            "checkpoint_seconds": 0,
            "save_logits": True,
        } | changes
        lab.run(out=lab.path / "quiet", **self.changes | {"checkpoint_seconds": 60})
        self.undisturbed = predictions(lab.path / "quiet")
        (self.control / "steps").write_text("")
        (self.control / "slow").touch()

    def start(self, *flags, **options):
        return self.lab.start("run", self.lab.grid(**self.changes), "--out", self.lab.out, *flags, **options)

    def order(self, what, position, seed=1, always=False):
        (self.control / f"{seed}-{position}{'.always' * always}").write_text(what)

    def hurry(self):
        (self.control / "slow").unlink()

    def steps(self, seed=None):
        rows = [line.split() for line in (self.control / "steps").read_text().split("\n")[:-1]]
        steps = [SimpleNamespace(seed=int(s), position=int(at), pid=int(pid), gpu=gpu) for s, at, pid, gpu in rows]
        return [step for step in steps if seed in (None, step.seed)]

    def starts(self, seed=1):
        """The position at which each process took the stream up."""
        return list({step.pid: step.position for step in reversed(self.steps(seed))}.values())[::-1]

    def saved(self, seed=1):
        """The position of the stream's stored checkpoint."""
        if not (self.lab.out / "plan.json").exists():
            return 0
        folder = RunFolder(self.lab.out)
        stream = next(stream for stream in folder.plan.streams if stream.seed == seed)
        return checkpoint.position if (checkpoint := Checkpoints(folder.directory(stream)).load()) else 0

    def wait_for_checkpoint(self, driver, beyond=0, seed=1):
        def saved():
            assert driver.poll() is None, driver.log()
            return self.saved(seed) > beyond

        wait_until(saved)
        return self.saved(seed)

    def assert_undisturbed(self, driver):
        assert driver.wait() == 0, driver.log()
        assert predictions(self.lab.out) == self.undisturbed
