import re
import sys

import pytest
import torch
from PIL import Image
from torch import nn

import deyo
import pipeline
from examples import grad_cam
from pipeline.errors import InputError
from pipeline.store.folder import RunFolder
from tests.pipeline.lab import toy_vit
from tests.shared import ROOT


def test_the_map_lies_on_what_the_prediction_rests_on():
    model = nn.Sequential(nn.Conv2d(3, 2, 1, bias=False), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    model[0].weight.data = torch.eye(2, 3).view(2, 3, 1, 1)
    image = torch.zeros(1, 3, 4, 4)
    image[0, 0, 0, 0], image[0, 1, 3, 2] = 1, 2
    assert grad_cam.grad_cam(model, image)[1].nonzero().tolist() == [[0, 3, 2]]
    assert grad_cam.grad_cam(model, image, torch.tensor([0]))[1].nonzero().tolist() == [[0, 0, 0]]


@pytest.mark.parametrize("family", ["resnet", "vit"])
def test_the_script_draws_a_streams_images(lab, monkeypatch, family):
    model = toy_vit(lab.path / "vit") if family == "vit" else lab.model
    lab.run(models=[model], methods=[{"name": "tent", "lr": 0}], seeds=[1, 2], limit=24)
    folder = RunFolder(lab.out)
    stream = folder.plan.streams[0]
    with pipeline.open_stream(lab.out, "seed=1") as opened:
        images = grad_cam.examine(opened, 16)
    stored = folder.predictions(stream).to_pydict()
    assert [image["entropy"] for image in images] == pytest.approx(stored["entropy"][:16], abs=1e-4)
    assert [image["label"] for image in images] == stored["label"][:16]
    assert max(image["maps"][0].max() for image in images) == 1

    monkeypatch.setattr(sys, "argv", ["grad_cam.py", str(lab.out), stream.id, "--images", "16", "--rows", "1"])
    grad_cam.main()
    assert Image.open(lab.path / "grad_cam.png").width > 1000
    monkeypatch.setattr(sys, "argv", ["grad_cam.py", str(lab.out)])
    with pytest.raises(InputError, match="2 match"):
        grad_cam.main()


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name)
def test_the_examples_use_only_public_names(path):
    source = path.read_text()
    assert not re.search(r"(from (deyo|pipeline|cluster)\b|import (deyo|pipeline|cluster)\.)", source)
    for package in (deyo, pipeline):
        assert set(re.findall(rf"\b{package.__name__}\.(\w+)", source)) <= set(package.__all__)
