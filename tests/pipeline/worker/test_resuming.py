"""Every method, and every example plug-in, stopped in mid-stream and continued by another worker."""

from types import SimpleNamespace

import pytest

from cluster import Link
from pipeline.store.checkpoints import Checkpoints
from pipeline.worker import loop
from tests.pipeline.lab import deyo, predictions
from tests.shared import ROOT

EXAMPLES = [
    {"name": f"{ROOT}/examples/sample_filter.py:MirrorFilter"},
    {"name": f"{ROOT}/examples/input_prompt.py:InputPrompt"},
    {"name": f"{ROOT}/examples/prototypes.py:Prototypes", "samples": 16},
]


@pytest.mark.slow
def test_a_resumed_stream_has_the_same_bits_and_counts(lab, monkeypatch):
    grid = {"subset": 40, "save_logits": True, "scenarios": [{"name": "mixed", "batch_size": 8}]}
    grid |= {"domains": "all", **lab.every_method(*EXAMPLES)}
    lab.run(out=lab.path / "quiet", **grid)
    with monkeypatch.context() as hasty:  # Each stream leaves after one step, as it does when the driver stops.
        hasty.setattr(Link, "stopping", True)
        lab.run(**grid)
        deyo("resume", lab.out, "--in-process")
    resumed = deyo("resume", lab.out, "--in-process")
    assert resumed.code == 0
    assert resumed.err.count("continues at image 16") == len(grid["methods"]) - 6  # But for source,
    assert resumed.err.count("continues at image 2\n") == 2 * 5  # and the five that take each image of a part alone.
    assert predictions(lab.out) == predictions(lab.path / "quiet")


def test_a_state_that_is_slow_to_save_is_saved_less_often(lab, monkeypatch):
    clock, saves, save = [0.0], [], Checkpoints.save

    def taking(seconds, function):
        def timed(*arguments):
            clock[0] += seconds
            return function(*arguments)

        return timed

    monkeypatch.setattr(loop, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    monkeypatch.setattr(loop.Recorder, "add", taking(10, loop.Recorder.add))
    monkeypatch.setattr(Checkpoints, "save", lambda self, saved: (saves.append(saved.position), save(self, saved)))
    lab.run(scenarios=["batch_size_1"])
    assert saves == list(range(6, 60, 6))

    saves.clear()
    monkeypatch.setattr(loop, "to_bytes", taking(10, loop.to_bytes))
    lab.run("--rerun", scenarios=["batch_size_1"])
    assert saves == [6, 30, 54]


def test_predictions_are_sent_before_they_fill_the_memory(lab, monkeypatch):
    saves, save, add = [], Checkpoints.save, loop.Recorder.add
    monkeypatch.setattr(Checkpoints, "save", lambda self, saved: (saves.append(saved.predictions), save(self, saved)))
    # Its buffer would hold all of so short a stream.
    monkeypatch.setattr(loop.Recorder, "add", lambda self, *batch: (add(self, *batch), self._read_back()))
    lab.run(out=lab.path / "quiet", checkpoint_seconds=3600)
    assert not saves
    monkeypatch.setattr(loop, "MAX_HELD_BYTES", 1000)
    lab.run(checkpoint_seconds=3600)
    assert len(saves) > 1 and all(1000 <= rows.nbytes < 2000 for rows in saves)
    assert predictions(lab.out) == predictions(lab.path / "quiet")
