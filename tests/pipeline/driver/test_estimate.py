"""`--estimate` against real runs. Its clock here counts the images that pass through the network."""

from types import SimpleNamespace

import pytest
from timm.models.resnet import ResNet

from cluster import Options
from pipeline.driver.estimate import estimate_run
from pipeline.driver.launch import Where
from pipeline.driver.planning import Request
from tests.pipeline.lab import KWARGS, LEARNING
from tests.pipeline.store.killing import killed

SECONDS = 0.1  # For each image.


@pytest.fixture
def clock(monkeypatch):
    clock, forward = SimpleNamespace(now=0.0), ResNet.forward

    def counted(network, images):
        clock.now += SECONDS * len(images)
        return forward(network, images)

    monkeypatch.setattr(ResNet, "forward", counted)
    monkeypatch.setattr("pipeline.worker.rehearsal.time", SimpleNamespace(perf_counter=lambda: clock.now))
    return clock


def estimated(lab, *only, rerun=False, **grid):
    return estimate_run(Request(lab.grid(**grid), lab.out, only=only, rerun=rerun), Where(Options()))


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_probes_and_adapted_weights_count(lab, clock):
    grid = {"methods": ["source", "tent"], "scenarios": [{"name": "continual", "batch_size": 8}], "domains": "all"}
    found = estimated(lab, **grid, probe_dataset=str(lab.dataset), probe_samples=10, save_weights=True)
    assert {label: round(row.seconds / SECONDS, -1) for label, row in found.rows.items()} == {
        "source": 130,
        "tent": 150,
    }
    lab.run(**grid, probe_dataset=str(lab.dataset), probe_samples=10, save_weights=True)
    saved = sum(path.stat().st_size for path in lab.out.rglob("adapted.safetensors"))
    assert found.disk["adapted weights"] == pytest.approx(saved, rel=0.05)


@pytest.mark.slow
def test_shared_work_counts_once_and_finished_streams_not_at_all(lab, clock):
    twice = {"name": "tent", "label": "twice", "steps": 2}
    grid = {"methods": ["source", "tent", twice], "seeds": [1, 2, 3], "domains": ["day", "night"]}
    found = estimated(lab, **grid)
    passes = {label: round(row.seconds / SECONDS / 60) for label, row in found.rows.items()}
    assert passes == {"source": 2, "tent": 6, "twice": 12} and {row.streams for row in found.rows.values()} == {6}
    assert found.longest[1].startswith("twice / ") and round(found.longest[0]) == 120 * SECONDS
    assert not lab.out.exists()

    lab.run("--only", "seed=1", **grid)
    before = size_of(lab.out)
    left = estimated(lab, **grid)
    assert {label: round(row.seconds / SECONDS / 60) for label, row in left.rows.items()} == {
        "source": 0,
        "tent": 4,
        "twice": 8,
    }
    assert size_of(lab.out) == before and not left.disk["weights"]
    assert str(estimated(lab, "seed=1", **grid)) == "grid: 0 of 6 streams to run"
    assert estimated(lab, "seed=1", rerun=True, **grid).rows["source"].seconds >= 120 * SECONDS

    lab.run(**grid)
    assert left.disk.total() == pytest.approx(size_of(lab.out) - before, rel=0.3)


@pytest.mark.slow
def test_training_and_the_study_of_clean_images_count_as_the_run_spends_them(lab, clock, quick_mirror, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    recipe = {"epochs": 4, "batch_size": 8, "pretrained": False}
    model = {"name": "resnet18", "label": "toy", "kwargs": KWARGS, "input_size": 32, "train": recipe}
    lab.write("ours.py", STUDIOUS)
    grid = {"models": [model], "methods": ["ours.py:Studious"], "domains": ["day", "night"], "save_logits": True}
    found = estimated(lab, **grid)
    assert found.rows["training toy"].seconds == pytest.approx(4 * 60 * SECONDS, rel=0.05)
    assert found.rows["Studious"].seconds == pytest.approx((2 * 60 + 5 * 48) * SECONDS, rel=0.05)

    clock.now = 0.0
    lab.run(**grid)
    assert sum(row.seconds for row in found.rows.values()) == pytest.approx(clock.now, rel=0.05)
    assert found.disk.total() == pytest.approx(size_of(lab.out), rel=0.3)


STUDIOUS = """
import deyo

class Studious(deyo.Tent):
    clean_samples = 48

    def study(self, batches):
        for images, _ in batches:
            self.model(images.repeat(5, 1, 1, 1))

    def preparation_key(self):
        return "once"
"""


def test_a_filter_is_taken_to_keep_every_image_unless_the_weights_are_real(lab, clock):
    shut = LEARNING | {"entropy_threshold": 0.0}
    real = estimated(lab, methods=[shut]).rows["deyo"]
    assert (round(real.seconds), round(real.unfiltered_seconds), real.guessed) == (6, 18, False)

    untrained = lab.model | {"train": {"epochs": 1}}
    found = estimated(lab, methods=[shut, "tent"], models=[untrained])
    assert round(found.rows["deyo"].seconds) == 18 and "deyo *" in str(found) and "tent *" not in str(found)


def test_the_command_prints_it_times_a_sweep_of_rates_once_and_names_what_fails(lab, clock):
    ended = lab.run("--estimate", methods=[{"name": "tent", "lr": {"sweep": [0.1, 0.2]}}])
    assert ended.err.count("Timing ") == 1 and not lab.out.exists()
    for words in ("2 of 2 streams to run", "1 thread", "Device-hours", "Time: 12 s", "Longest stream: 6 s", "Disk: "):
        assert words in ended.out

    lab.write("ours.py", "import deyo\nclass Ours(deyo.Tent):\n    def step(self, x): return self.model(x[:2])")
    assert "Ours on toy could not be timed" in lab.refusal("--estimate", methods=["ours.py:Ours"])


def test_an_interrupted_stream_counts_from_its_checkpoint(lab, clock):
    grid = {"methods": ["bn"], "checkpoint_seconds": 0}
    assert killed(["run", lab.grid(**grid), "--out", lab.out, "--in-process"], at=4, name="state")
    assert round(estimated(lab, **grid).rows["bn"].seconds / SECONDS) == 60 - 3 * 8
