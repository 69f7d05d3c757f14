"""Short ways to look into a packed dataset."""

import numpy as np
import torch

from pipeline.data.loader import open_images
from pipeline.data.preprocessing import Preprocessing

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def model(input_size=32, crop_pct=1.0, interpolation="bilinear"):
    return Preprocessing(input_size, crop_pct, interpolation, MEAN, STD)


def pixels(dataset, part=None, preprocessing=None):
    """uint8 [N, 3, H, W] of a whole part."""
    with open_images(dataset, [part or dataset.parts[0]]) as images:
        return torch.cat(list(images.batches(np.arange(len(images)), 64, preprocessing or model(), 0)))


def stored(dataset, part=None):
    """Each key's bytes."""
    part = part or dataset.parts[0]
    with open_images(dataset, [part]) as images:
        return {key: images.read(i) for i, key in enumerate(dataset.index(part).keys.tolist())}


def labelled(dataset, part=None):
    """Each class folder's label."""
    index = dataset.index(part or dataset.parts[0])
    return {key.split("/")[0]: label for key, label in zip(index.keys.tolist(), index.labels.tolist(), strict=True)}


def snapshot(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
