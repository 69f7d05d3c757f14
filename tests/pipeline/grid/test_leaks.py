"""A method never studies an image of its stream or of the probe."""

import json
import shutil

import numpy as np
import pytest

from pipeline.packing.kinds import pack
from tests.pipeline.data import builders
from tests.pipeline.lab import deyo, predictions

MEMORISER = """
import torch
import deyo


class Memoriser(deyo.Method):
    "Says class 0 for an image that it has studied, and otherwise class 1."

    uses_order = {uses_order}
    clean_samples = {samples}

    def setup(self):
        self.known = torch.zeros({samples}, 3 * 32 * 32)

    def study(self, batches):
        self.known = torch.cat([images for images, _ in batches]).flatten(1)

    def step(self, images):
        known = (images.flatten(1)[:, None] == self.known).all(2).any(1)
        return 5 * torch.stack([known, ~known, known & ~known], 1).float()
"""


def memoriser(lab, samples, uses_order=True):
    return f"{lab.write('memoriser.py', MEMORISER.format(samples=samples, uses_order=uses_order))}:Memoriser"


def leaky(lab, copies, commands=1):
    """A training split of 12 images and `copies` of the day's. The night's images are its own."""
    folders = [builders.class_folders(lab.path / name, seed=i) for i, name in enumerate(["train", "day", "night"])]
    for number, image in enumerate(sorted(folders[1].glob("*/*"))[:copies]):
        shutil.copy(image, folders[0] / image.parent.name / f"copy{number}.jpg")
    sources = [f"{folder.name}={folder}" for folder in folders]
    for some in [sources] if commands == 1 else [sources[:1], sources[1:]]:
        dataset = pack("image-folder", some, lab.path / "leaky", name="toy")
    return dataset.location


@pytest.mark.parametrize(("commands", "uses_order"), [(1, True), (2, False)])
def test_test_images_in_the_training_split_are_not_studied(lab, commands, uses_order):
    grid = {"dataset": leaky(lab, 12, commands), "domains": ["night", "day"], "seeds": [1, 2]}
    lab.run(**grid, methods=[memoriser(lab, 12, uses_order)])
    assert {label for rows in predictions(lab.out).values() for label in rows["prediction"]} == {1}
    assert deyo("table", lab.out).code == 0  # The seeds' draws differ, and they are still averaged.


def test_too_few_other_images_are_refused_with_both_counts(lab):
    said = lab.refusal(dataset=leaky(lab, 5), methods=[{"name": "eata", "fisher_samples": 13}])
    assert "needs 13 clean images, and toy has 12 beside 5 of the test images" in said


def test_only_streams_whose_draw_changes_get_new_ids(lab, monkeypatch):
    grid = {"dataset": leaky(lab, 1), "domains": ["day", "night"], "seeds": list(range(12))}
    grid["methods"] = [{"name": "eata", "fisher_samples": 6}]
    streams = lab.plan(**grid).streams
    monkeypatch.setattr("pipeline.grid.clean_images.CleanDraws.settled", lambda self, stream, _: stream)
    changed = {(s.corruption, s.seed) for s, plain in zip(streams, lab.ids(**grid), strict=True) if s.id != plain}
    copy = 4  # After the four cats of the training split.
    drawn = [seed for seed in range(12) if copy in np.random.RandomState(seed).permutation(13)[:6]]
    assert 0 < len(drawn) < 12
    assert changed == {("day", seed) for seed in drawn}
    assert len({json.dumps(stream.setup) for stream in streams}) == 1


def test_one_dataset_as_clean_data_and_probe(lab):
    both = builders.image_folder(lab.path / "both", classes=["cat", "dog", "fox"], per_class=6, seed=7).location
    grid = {"clean_dataset": both, "probe_dataset": both, "methods": [memoriser(lab, 9)]}
    assert "lower `probe_samples`" in lab.refusal(**grid)
    lab.run(**grid, probe_samples=9)
    labels = np.random.RandomState(0).permutation(18)[:9] // 6
    assert lab.results().probe_accuracy.item() == pytest.approx(100 * (labels == 1).mean())


@pytest.mark.parametrize("key", ["probe_dataset", "clean_dataset"])
def test_classes_under_other_names_are_not_matched_by_position(lab, key):
    other = builders.image_folder(lab.path / "other", classes=["0", "1", "2"], seed=7).location
    said = lab.refusal(**{key: other}, methods=[{"name": "eata", "fisher_samples": 4}])
    assert "Pack both with the same --classes" in said
