"""OpenAI's weights on real photographs, against what the code of TDA's authors predicts."""

import itertools

import numpy as np
import pandas as pd
import pytest
from huggingface_hub import try_to_load_from_cache

from pipeline.store.folder import RunFolder
from tests.pipeline.lab import deyo
from tests.shared import shared

pytestmark = pytest.mark.slow

IMAGES = 20
MODELS = {  # The plain name with OpenAI's weights is what papers' commands use.
    "ViT-B-16": ({"library": "open_clip", "name": "ViT-B-16", "weights": "openai"}, "vit_base_patch16_clip_224.openai"),
    "RN50": ({"name": "clip-rn50"}, "resnet50_clip.openai"),
}
SETUPS = [("ViT-B-16", 25, "seven"), ("ViT-B-16", 25, "one"), ("ViT-B-16", 1000, "one"), ("RN50", 25, "one")]
FIRST, *OTHERS = [(*setup, part) for setup, part in itertools.product(SETUPS, ["clean", "fog"])]


@pytest.mark.parametrize(
    ("model", "classes", "templates", "part"),
    [FIRST, *(pytest.param(*case, marks=pytest.mark.thorough) for case in OTHERS)],
)
def test_every_image_is_predicted_as_the_authors_code_does(lab, monkeypatch, model, classes, templates, part):
    entry, repository = MODELS[model]
    if not try_to_load_from_cache(f"timm/{repository}", "open_clip_model.safetensors"):
        pytest.skip(f"needs timm/{repository} from `make test-weights`. Not every mirror of the hub serves it")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    photos = shared("data/photos")
    wnids = lab.write("wnids.txt", "\n".join(sorted(folder.name for folder in (photos / "val").iterdir())))
    source = ["image-folder", photos / "val"] if part == "clean" else ["imagenet-c", photos / "corrupted/weather.tar"]
    assert deyo("pack", *source, "--out", "photos", *["--classes", wnids] * (classes == 25)).code == 0
    np.save("order.npy", np.random.RandomState(11).permutation(100)[:IMAGES])
    lab.run(
        dataset="photos",
        domains=[part],
        scenarios=[{"name": "replay", "order": "order.npy", "batch_size": 4}],
        models=[entry | ({"templates": "simple"} if templates == "seven" else {})],
        methods=["source", "tda"],
    )
    theirs = pd.read_csv(shared("clip/photos.csv")).set_index(["model", "classes", "templates", "part", "method"])
    for stream in (folder := RunFolder(lab.out)).plan.streams:
        expected = theirs.sort_index().loc[f"{model}-quickgelu", classes, templates, part, stream.method.name]
        expected, ours = expected.sort_values("position")[:IMAGES], folder.predictions(stream).to_pandas()
        print(stream.title, "differs in entropy by", np.abs(ours.entropy.to_numpy() - expected.entropy).max())
        assert ours.prediction.tolist() == expected.prediction.tolist()
        assert ours.entropy.tolist() == pytest.approx(expected.entropy.tolist(), abs=1e-3)
