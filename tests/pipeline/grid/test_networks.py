"""Networks that are unusual, from the grid to their results."""

import json

import pytest
import torch

import pipeline
from deyo.catalogue import BUILT_IN
from pipeline.store.folder import RunFolder
from tests.deyo.support import lively
from tests.pipeline.lab import FED, deyo

NETWORK = """
import types, torch
from torch import nn
from torchvision.ops import FrozenBatchNorm2d

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Sequential(nn.Conv2d(3, 4, 3, 4), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.head = nn.Linear(4, 3)

    def forward(self, x):
        return self.head(self.body(x))

def build():
    return Net()
"""
LOGITS, NORM = "self.head(self.body(x))", "nn.BatchNorm2d(4)"


def grid(lab, old="", new="", **changes):
    lab.write("net.py", NETWORK.replace(old, new))
    return {"models": [{"name": "net.py:build", **FED}], "methods": ["source"]} | changes


def test_a_network_that_returns_probabilities_is_refused(lab):
    assert "returns probabilities" in lab.refusal(**grid(lab, LOGITS, f"{LOGITS}.softmax(1)"))
    assert lab.plan(**grid(lab, LOGITS, f"{LOGITS}.softmax(1).clamp(min=1e-30).log()")).streams


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (NORM, "nn.BatchNorm2d(4, track_running_stats=False)"),
        ("nn.Flatten()", "nn.Flatten(), nn.BatchNorm1d(4, track_running_stats=False)"),
        ("self.body(x)", "self.body(x - 0.05 * x.mean(0))"),
        ("self.body(x)", "nn.functional.dropout(self.body(x))"),
    ],
    ids=["no-running-statistics", "needs-two-images", "slightly", "dropout"],
)
def test_source_takes_the_streams_own_batches_where_they_matter(lab, old, new):
    said = lab.run(**grid(lab, old, new, seeds=[1, 2], save_logits=True, limit=24))
    assert "its own pass" in said.err and "WARNING" not in said.err
    folder = RunFolder(lab.out)
    for stream in folder.plan.streams:
        with pipeline.open_stream(lab.out, f"stream_id={stream.id}") as opened:
            expected = torch.cat([opened.method(images) for images, _ in opened.batches])
        found = torch.tensor(folder.predictions(stream)["logits"].to_pylist())
        torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)


def marks(lab, methods, old="", new=""):
    """What each stream's id has for the network's sake. Without any, the id is that of earlier releases."""
    streams = lab.plan(**grid(lab, old, new, methods=methods)).streams
    return [sorted(stream.setup.keys() & {"own_batches", "uncommon_norms"}) for stream in streams]


def test_only_streams_whose_predictions_depend_on_it_have_the_network_in_their_ids(lab):
    methods = ["source", "tent", "memo", "lame", "bn"]
    assert marks(lab, methods) == [[]] * 5
    assert marks(lab, methods, "self.body(x)", "self.body(x - x.mean(0) / 2)") == [["own_batches"], [], [], [], []]
    norms = ["uncommon_norms"]
    assert marks(lab, methods, NORM, f"{NORM}, nn.InstanceNorm2d(4, affine=True)") == [[], norms, [], [], []]
    assert marks(lab, methods, NORM, f"{NORM}, FrozenBatchNorm2d(4)") == [[], norms, norms, [], norms]
    assert marks(lab, [{"name": "tent", "layers": ["body.1"]}], NORM, f"{NORM}, nn.RMSNorm(8)") == [[]]


def test_a_frozen_batch_norm_learns_and_a_plan_in_which_it_did_not_is_not_continued(lab):
    changes = grid(lab, NORM, f"{NORM}, FrozenBatchNorm2d(4)", methods=["tent"], limit=16)
    assert "tent: 4 of 8 tensors learn\n" in lab.run(**changes).err
    (stream,) = (plan := (folder := RunFolder(lab.out)).plan).streams
    earlier = stream.model_copy(update={"method": stream.method.model_copy(update={"uncommon_norms": 0})}).identified()
    assert earlier.id != stream.id
    folder.save_plan(plan.model_copy(update={"streams": [earlier]}))
    ended = deyo("resume", lab.out, "--in-process")
    assert ended.code and "Run the grid again" in ended.err + json.dumps(lab.status())


def test_a_network_with_a_terse_train_and_an_output_object_is_trained_and_adapted(lab):
    terse = f"types.SimpleNamespace(logits={LOGITS})\n\n    def train(self, mode=True):\n        super().train(mode)"
    changes = grid(lab, LOGITS, terse, methods=["source", "tent", "t3a"], limit=8)
    changes["models"][0]["train"] = {"epochs": 1}
    lab.run(**changes)
    assert lab.counts() == {"done": 3}


def test_a_distilled_vit_is_refused_by_its_heads_before_launch(lab):
    sizes = "img_size=32, embed_dim=8, depth=1, num_heads=1, num_classes=3"
    distilled = (
        f"import timm; torch.manual_seed(0); return timm.create_model('deit_tiny_distilled_patch16_224', {sizes})"
    )
    assert "'head' and 'head_dist'" in lab.refusal(**grid(lab, "return Net()", distilled, methods=["lame", "neo"]))


def test_a_model_with_other_classes_is_told_about_training(lab):
    assert "`train: {epochs: 20}`" in lab.refusal(**grid(lab, "Linear(4, 3)", "Linear(4, 7)"))


def test_a_method_that_learns_in_the_first_of_two_steps_is_not_marked(lab):
    lab.run(methods=[{"name": "eata", "steps": 2, "fisher_weight": 0, "entropy_threshold": 1.0}], limit=16)
    assert not lab.results()["never_selected"].any()
    assert lab.results()["selected_percent"].min() >= 50
    result = (folder := RunFolder(lab.out)).result(folder.plan.streams[0])
    last_step_alone = result.scores.model_copy(update={"selected": 0})  # As earlier releases stored it.
    assert not result.model_copy(update={"scores": last_step_alone}).never_selected


def test_methods_that_change_images_run_on_images_that_are_not_square(lab):
    sized = "class Sized(deyo.Source):\n def step(self, x):\n  assert x.shape[2:] == self.image_hw == (24, 40)\n"
    lab.write("sized.py", f"import deyo\n{sized}  return self.model(x)")
    methods = [{"name": name, **lively(BUILT_IN[name])} for name in ("deyo", "memo", "sentry", "cotta", "roid", "spa")]
    changes = grid(lab, methods=[*methods, "sized.py:Sized"], limit=8)
    changes["models"][0] |= {"input_size": [24, 40], "resize": "squash"}
    assert "Warning" not in lab.run(**changes).err
    assert lab.counts() == {"done": 7}
