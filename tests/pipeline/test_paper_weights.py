"""The presets with the paper's weights, against what the authors' whole script predicts on real photographs."""

import shutil

import numpy as np
import pandas as pd
import pytest

from tests.pipeline.lab import deyo
from tests.shared import hub_weights, shared

pytestmark = pytest.mark.slow

# The weights, the corruption, the stream's length, its batch size, and the tolerance on an image's entropy.
STREAMS = {
    "resnet50-bn": ("resnet50.tv_in1k", "fog", 128, 32, 0.02),
    "vit-base-ln": ("vit_base_patch16_224.augreg_in21k_ft_in1k", "motion_blur", 24, 1, 0.001),
}
# Occlusion draws nothing at random, so both programs destroy the same pixels.
SETTINGS = {
    ("resnet50-bn", "source"): {},
    ("resnet50-bn", "tent"): {},
    ("resnet50-bn", "eata"): {"fisher_samples": 32},
    ("resnet50-bn", "deyo"): {"destroy": "occlusion", "plpd_threshold": 0.3},
    ("vit-base-ln", "source"): {},
    ("vit-base-ln", "tent"): {},
    ("vit-base-ln", "sar"): {},
    ("vit-base-ln", "deyo"): {"destroy": "occlusion"},
}
CASES = [pytest.param(*case, marks=() if case[1] == "deyo" else pytest.mark.thorough) for case in SETTINGS]


@pytest.fixture
def packed(lab):
    for folder in sorted(shared("data/photos/val").iterdir())[:8]:
        shutil.copytree(folder, lab.path / "val" / folder.name)
    archives = [shared(f"data/photos/corrupted/{name}.tar") for name in ("weather", "blur")]
    assert deyo("pack", "imagenet-c", *archives, "--out", "corrupted").code == 0
    assert deyo("pack", "image-folder", "val", "--out", "clean").code == 0
    return {"dataset": "corrupted", "clean_dataset": "clean"}


@pytest.mark.parametrize(("model", "method"), CASES)
def test_every_image_is_predicted_as_the_authors_script_does(lab, packed, model, method):
    weights, corruption, length, batch_size, tolerance = STREAMS[model]
    hub_weights(weights)
    random = np.random.RandomState(11)
    np.save("order.npy", np.concatenate([random.permutation(100), random.permutation(100)])[:length])
    lab.run(
        **packed,
        domains=[corruption],
        scenarios=[{"name": "replay", "order": "order.npy", "batch_size": batch_size}],
        models=[model],
        methods=[{"name": method, **SETTINGS[model, method]}],
    )
    ours = pd.read_parquet(lab.out / "streams" / lab.results().stream_id.item() / "predictions.parquet")
    theirs = pd.read_csv(shared("paper-weights/expected.csv")).query("model == @model and method == @method")
    assert ours.prediction.tolist() == theirs.prediction.tolist()
    assert ours.entropy.tolist() == pytest.approx(theirs.entropy.tolist(), abs=tolerance)
