import numpy as np
import pytest
import torch
from PIL import Image

from pipeline.packing.kinds import pack
from tests.pipeline.data import builders
from tests.pipeline.lab import FED, KWARGS, deyo, interrupt_after_epoch

MODEL = {"name": "resnet18", "kwargs": KWARGS | {"drop_rate": 0.1}, **FED}
RECIPE = {"pretrained": False, "epochs": 12, "lr": 0.05, "batch_size": 16}
GRID = {"models": [MODEL | {"train": RECIPE}], "methods": ["source", "bn"], "seeds": [1, 2]}


def weights(out):
    (path,) = (out / "weights").glob("*.safetensors")
    return path


def test_a_recipe_trains_once_for_all_streams_and_learns(lab):
    assert lab.run(**GRID).err.count("epoch 1,") == 1
    results = lab.results()
    assert results["weights_digest"].nunique() == 1
    assert results["accuracy"].min() > 80
    assert "epoch" not in lab.run(**GRID | {"seeds": [3]}).err

    trained = MODEL | {"checkpoint": str(weights(lab.out))}
    lab.run(**GRID | {"models": [trained]})
    assert lab.results()["accuracy"].tolist() == results["accuracy"].tolist()


@pytest.mark.parametrize("augment", [False, True])
def test_an_interrupted_training_resumes_to_the_same_weights(lab, monkeypatch, augment):
    grid = GRID | {"models": [MODEL | {"train": RECIPE | {"augment": augment}}]}
    lab.run(**grid, out=lab.path / "quiet")
    interrupt_after_epoch(2, monkeypatch)
    lab.run(**grid, code=130)
    assert lab.counts() == {"pending": 4}
    resumed = deyo("resume", lab.out, "--in-process")
    assert (resumed.code, "epoch 2," in resumed.err, "epoch 12," in resumed.err) == (0, False, True)
    assert weights(lab.out).read_bytes() == weights(lab.path / "quiet").read_bytes()


def test_a_training_that_diverges_fails_its_streams_with_the_cause(lab):
    said = lab.run(**GRID | {"models": [MODEL | {"train": RECIPE | {"lr": 1e30}}]}, code=1).err
    assert "could not be trained" in said
    assert lab.counts() == {"failed": 4}


SPY = """
import torch
from torch import nn

class Spy(nn.Linear):
    def forward(self, images):
        if self.training:
            torch.save(images, f"{FOLDER}/{len(list(Path(FOLDER).iterdir()))}.pt")
        return super().forward(images.mean((2, 3)))

def build():
    return Spy(3, 2)
"""


def trained_on(lab, side, augment):
    """What two epochs see of 32 copies of one image, as pixels [2, 32, 3, H, W]. Its red is x, and its green is y."""
    x, y = np.meshgrid(np.arange(side), np.arange(side))
    image = builders.encoded(Image.fromarray(np.dstack([x, y, 0 * x + 255]).astype(np.uint8)), "PNG")
    for number in range(32):
        builders.write(lab.path / "train" / "ab"[number % 2] / f"{number}.png", image)
    builders.class_folders(lab.path / "day", "ab", per_class=1, size=side)
    dataset = pack("image-folder", [lab.path / "train", lab.path / "day"], lab.path / "ramps").location
    (seen := lab.path / "seen").mkdir()
    lab.write("spy.py", f"from pathlib import Path\nFOLDER = {str(seen)!r}\n{SPY}")
    model = {"name": "spy.py:build", "input_size": side, "crop_pct": 1, "mean": [0] * 3, "std": [1] * 3}
    lab.run(dataset=dataset, models=[model | {"train": {"epochs": 2, "augment": augment}}], methods=["source"])
    return torch.stack([torch.load(seen / f"{epoch}.pt") for epoch in range(2)]).mul(255).round()


def test_without_augment_training_sees_the_images_as_they_are(lab):
    assert (trained_on(lab, 32, augment=False)[..., 0, 0, :] == torch.arange(32)).all()


def test_small_images_are_shifted_by_up_to_an_eighth_and_half_are_mirrored(lab):
    seen = trained_on(lab, 32, augment=True)
    assert set((seen[..., 1, 16, 16] - 16).flatten().tolist()) == set(range(-4, 5))
    assert 20 < (seen[..., 0, 16, 15] > seen[..., 0, 16, 16]).sum() < 44
    assert not torch.equal(*seen[:, :, 1, 16, 16].sort().values)


def test_large_images_get_crops_of_many_sizes(lab):
    seen = trained_on(lab, 100, augment=True).flatten(0, 1)
    width, height = seen[:, 0, 0, -1] - seen[:, 0, 0, 0], seen[:, 1, -1, 0] - seen[:, 1, 0, 0]
    areas = (width.abs() + 1) * (height + 1) / 100**2
    assert 0.07 < areas.min() < 0.2 and areas.max() > 0.75
    assert 20 < (width < 0).sum() < 44 and (seen[:, 2] == 255).all()


def test_a_model_with_other_classes_is_told_about_train(lab):
    assert "train: {" in lab.refusal(models=["resnet10t"])
    assert "train: {" in lab.refusal(models=[{"name": "resnet10t", "kwargs": {"num_classes": 3}}])


def test_a_training_split_that_holds_the_test_images_is_refused(lab):
    train, day = (builders.class_folders(lab.path / name, per_class=n) for name, n in (("train", 4), ("day", 2)))
    dataset = pack("image-folder", [train, day], lab.path / "overlapping").location
    assert "holds 6 of the 6 images of day" in lab.refusal(**GRID, dataset=dataset)
