"""Comparing a run's logits with those of a plain loop over the same image files."""

import io

import numpy as np
import torch
from PIL import Image

from pipeline.data.dataset import Dataset
from pipeline.store.folder import RunFolder
from tests.pipeline.data.reading import stored


def streamed(lab, model, dataset=None, **grid):
    """Run one stream for each method. Returns the images in order, and each method's logits."""
    dataset = str(dataset or lab.dataset)
    grid = {"domains": None, "methods": ["source"], "limit": 8, "save_logits": True} | grid
    lab.run(dataset=dataset, models=[model], **grid)
    streams = (folder := RunFolder(lab.out)).plan.streams
    rows = [folder.predictions(stream).to_pydict() for stream in streams]
    files = stored(Dataset.open(dataset), streams[0].parts[0])
    images = [Image.open(io.BytesIO(files[key])).convert("RGB") for key in rows[0]["key"]]
    return images, [torch.tensor(np.array(each["logits"]), dtype=torch.float32) for each in rows]


@torch.no_grad()
def assert_predicts_as(lab, model, network, transform, dataset=None, **grid):
    with torch.enable_grad():
        images, (logits,) = streamed(lab, model, dataset, **grid)
    expected = network.eval()(torch.stack([transform(image) for image in images]))
    expected = getattr(expected, "logits", expected)
    assert expected.std(0).max() > 1e-3, "these weights would give the same logits however the images were fed"
    torch.testing.assert_close(logits, expected, atol=1e-4 * expected.abs().max(), rtol=0)
