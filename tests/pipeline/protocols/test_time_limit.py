"""Streams that do not wait for their method, from the grid to predictions.parquet."""

import numpy as np
import pytest
import torch

import pipeline
from pipeline.models.threads import using_threads
from pipeline.store.folder import RunFolder
from tests.pipeline.data import builders
from tests.pipeline.lab import LEARNING, deyo, predictions
from tests.pipeline.protocols.reading import EXAMPLES, rows_of
from tests.pipeline.store.killing import killed

TENT = {"name": "tent", "lr": 0.05}
SCRIPTED = """
import deyo

class Scripted(deyo.Method):
    class Settings(deyo.Method.Settings):  # The rows for each batch that it is served.
        forward: tuple[int, ...] = ()
        backward: tuple[int, ...] = ()

    def step(self, images):
        forward, backward = self.settings.forward[self.batches], self.settings.backward[self.batches]
        if backward:
            self.update(deyo.entropy(self.model(images[[0] * backward])))
        if forward > backward:
            self.model(images[[0] * (forward - backward)])
        return images.new_zeros(len(images), 3)
"""


def limited(stream_speed=1, batch_size=4, **others):
    return {"name": "mild", "batch_size": batch_size, "stream_speed": stream_speed, **others}


def missed_batches(rows, batch_size=4):
    return rows.missed[::batch_size].astype(int).tolist()


def scripted(lab, forward, backward):
    lab.write("scripted.py", SCRIPTED)
    return [{"name": "scripted.py:Scripted", "forward": forward, "backward": backward}]


@pytest.mark.parametrize("case", EXAMPLES["schedules"])
def test_the_schedules_of_alfarras_loop(lab, case):
    """With batches of 4 for their 64, and so a sixteenth of the rows."""
    served = np.flatnonzero(np.logical_not(case["missed"]))
    forward, backward = ([case[f"{way}_images"][batch] // 16 for batch in served] for way in ("forward", "backward"))
    grid = {"scenarios": [limited(case["stream_speed"])], "limit": 4 * len(case["missed"])}
    lab.run(methods=scripted(lab, forward, backward), **grid)
    assert missed_batches(rows_of(lab.out)) == case["missed"]


def test_the_clock_takes_decimals_as_they_are_written(lab):
    """In floats, 0.28 times 25 is just over 7."""
    lab.run(methods=scripted(lab, [25, 25], [0, 0]), scenarios=[limited(0.28, batch_size=1)], limit=8)
    assert missed_batches(rows_of(lab.out), 1) == [0, 1, 1, 1, 1, 1, 1, 0]


def test_a_slower_stream_or_a_cheaper_backward_pass_misses_less(lab):
    scenarios = [limited(), limited(0.4), limited(backward_cost=1), limited(None)]
    lab.run(methods=[TENT], limit=24, scenarios=[each | {"label": f"s{i}"} for i, each in enumerate(scenarios)])
    fast, slow, cheap, unlimited = (rows_of(lab.out, scenario=f"s{i}") for i in range(4))
    assert missed_batches(fast) == [0, 1, 1, 0, 1, 1] and missed_batches(cheap) == [0, 1, 0, 1, 0, 1]
    assert not slow.missed.any() and slow.drop(columns="missed").equals(unlimited)
    costs = lab.results().set_index("scenario").loc["s0"]
    assert (costs.forward_images, costs.backward_images) == (24, 8)


def test_a_missed_batch_is_predicted_by_the_updated_model_and_has_no_records(lab):
    eager = LEARNING | {"entropy_threshold": 1, "plpd_threshold": -1}
    lab.run(methods=[eager], scenarios=[limited()], save_logits=True)
    rows = rows_of(lab.out)
    assert rows.selected.isna().equals(rows.missed) and rows.missed[4]
    with pipeline.open_stream(lab.out) as stream:
        (first, _), (second, _) = next(stream.batches), next(stream.batches)
        before = stream.method.predict_frozen(second)
        stream.method(first)
        with torch.no_grad():
            after = stream.method.model(second)
    np.testing.assert_allclose(np.stack(rows.logits[4:8]), after, atol=1e-5)
    assert not torch.allclose(before, after, atol=1e-4)


@pytest.mark.slow
def test_for_every_method_the_served_batches_equal_a_replay_of_those_alone(lab):
    lab.run(scenarios=[limited()], **lab.every_method(), save_logits=True)
    folder, resumed = RunFolder(lab.out), 0
    for stream in folder.plan.streams:
        rows = folder.predictions(stream).to_pandas()
        served = np.logical_not(missed_batches(rows))
        resumed += (served[1:] > served[:-1]).any()
        with using_threads(1), pipeline.open_stream(lab.out, f"stream_id={stream.id}") as opened:
            batches = [batch for batch, is_served in zip(opened.batches, served, strict=True) if is_served]
            replayed = torch.cat([opened.method(images, *originals) for images, _, *originals in batches])
        np.testing.assert_array_equal(np.stack(rows.logits[~rows.missed]), replayed, stream.title)
    assert resumed > len(folder.plan.streams) / 2  # Most were served again after a missed batch.


def test_a_method_that_shares_one_pass_between_streams_has_its_own_under_a_limit(lab):
    lab.run(methods=["source", {"name": "memo", "views": 2}], scenarios=[limited()], limit=28)
    assert not rows_of(lab.out, method="source").missed.any()
    assert missed_batches(rows_of(lab.out, method="memo")) == [0, 1, 1, 1, 1, 1, 0]


@pytest.mark.slow
def test_killed_anywhere_a_stream_with_outliers_a_limit_and_a_probe_resumes_to_the_same_bits(lab, strangers, tmp_path):
    outliers = {"dataset": strangers, "share": 0.3, "mix": "shuffled"}
    grid = {"domains": "all", "subset": 12, "scenarios": [limited(name="continual", outliers=outliers)]}
    grid |= {"probe_dataset": builders.image_folder(tmp_path / "clean", seed=7, per_class=2).location}
    grid |= {"methods": [LEARNING], "save_logits": True, "save_weights": True}
    lab.run(out=lab.path / "quiet", **grid)
    command = ["run", lab.grid(checkpoint_seconds=0, **grid), "--out", lab.out, "--in-process"]
    # The first attempt stores the first probe and a batch. Each later one stores one more, of the stream or a probe.
    assert all(killed(command, at, name="checkpoint/state") for at in [4] + [2] * 8)
    assert deyo(*command).code == 0 and rows_of(lab.out).missed.any()
    assert predictions(lab.out) == predictions(lab.path / "quiet")
    figures = ["accuracy", "auroc", "strict_accuracy", "forgetting", "forward_images", "backward_images"]
    assert lab.results()[figures].equals(pipeline.load_results(lab.path / "quiet")[figures])
    assert len({path.read_bytes() for path in lab.path.glob("*/streams/*/adapted.safetensors")}) == 1


def test_the_id_holds_the_speed_and_with_it_the_cost_of_a_backward_pass(lab):
    def ids(*entries):
        return lab.ids(scenarios=[entry | {"label": str(i)} for i, entry in enumerate(entries)])

    assert len(ids({"name": "mild", "batch_size": 4}, limited(None), limited(None, backward_cost=2))) == 1
    assert len(ids(limited(1), limited(1.0, backward_cost=1.5))) == 1
    assert len(ids(limited(None), limited(1), limited(0.5), limited(backward_cost=2))) == 4


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        *(({"stream_speed": speed}, "mild.stream_speed: should be") for speed in (0, -1, 1.5, "fast", True)),
        ({"stream_speed": 1, "backward_cost": -1}, "mild.backward_cost: should be"),
        ({"backward_cost": 2}, "`stream_speed: 1`"),
    ],
)
def test_a_wrong_setting_is_refused_before_launch(lab, settings, words):
    assert words in lab.refusal(scenarios=[{"name": "mild", **settings}])


def test_a_plug_in_that_takes_two_passes_for_a_missed_batch_is_refused_before_launch(lab):
    twice = "    def frozen_step(self, images):\n        return self.model(images) + self.model(images.flip(3))"
    lab.write("greedy.py", f"import deyo\n\nclass Greedy(deyo.Tent):\n{twice}")
    scenarios = [{"name": "mild", "label": "waiting"}, limited()]
    assert "frozen_step" in lab.refusal(methods=["greedy.py:Greedy"], scenarios=scenarios)


@pytest.mark.slow
def test_an_estimate_takes_both_protocols(lab, strangers):
    grid = lab.grid(scenarios=[limited(outliers={"dataset": strangers})], methods=["source", LEARNING])
    ended = deyo("run", grid, "--out", lab.out, "--estimate")
    assert ended.code == 0 and "2 of 2 streams" in ended.out, ended.err


def test_a_method_that_resets_itself_still_pays_for_its_passes(lab):
    step = "    def step(self, images):\n        self.reset()\n        return super().step(images)"
    lab.write("afresh.py", f"import deyo\n\nclass Afresh(deyo.Tent):\n{step}")
    lab.run(methods=["afresh.py:Afresh"], scenarios=[limited(), limited(None, label="waiting")], limit=24)
    assert missed_batches(rows_of(lab.out, scenario="mild")) == [0, 1, 1, 0, 1, 1]
    assert lab.results()[["forward_images", "backward_images"]].to_numpy().tolist() == [[24, 8], [24, 24]]


def test_an_even_mix_in_tiny_batches_is_warned_of_since_the_missed_ones_may_all_be_outliers(lab, strangers):
    def entry(label, stream_speed=0.5, batch_size=1, **mixing):
        return limited(stream_speed, batch_size, label=label, outliers={"dataset": strangers, **mixing})

    sound = [entry("shuffled", mix="shuffled"), entry("pairs", batch_size=2), entry("waiting", None)]
    plan = lab.plan(scenarios=[entry("single"), entry("rare", batch_size=4, share=0.125), *sound])
    assert [(own.code, own.label) for own in plan.notices] == [("in_step", "single"), ("in_step", "rare")]
