"""The traces' tiny CLIP as a grid's entry, and as OpenCLIP itself would classify with it."""

import shutil

import torch

from tests.shared import ROOT

FOLDER = ROOT / "tests/conformance/models/tiny-clip"
CLIP = {"library": "open_clip", "name": str(FOLDER)}


def copied(lab):
    shutil.copytree(FOLDER, lab.path / "my-clip", copy_function=shutil.copyfile)
    return CLIP | {"name": "my-clip"}


def zero_shot(names, templates=None):
    """The classifier and the transform, made by OpenCLIP alone."""
    import open_clip

    clip, _, transform = open_clip.create_model_and_transforms(f"local-dir:{FOLDER}")
    templates = open_clip.SIMPLE_IMAGENET_TEMPLATES if templates == "simple" else templates or ["a photo of a {}."]
    texts = open_clip.build_zero_shot_classifier(clip.eval(), open_clip.tokenize, names, templates)

    class Classifier(torch.nn.Module):
        def forward(self, images):
            return clip.logit_scale.exp() * clip.encode_image(images, normalize=True) @ texts

    return Classifier(), transform
