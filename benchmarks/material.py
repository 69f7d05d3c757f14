"""What the speed benchmark runs on: JPEG files, their shards, and networks with random weights."""

import math
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from torch.utils.data import Dataset
from torchvision import datasets, transforms

import deyo
from pipeline.environment import environment
from pipeline.models.presets import PAPER_PREPROCESSING, PRESETS
from pipeline.models.speed import speed_up
from pipeline.packing.imagenet import wnids
from pipeline.packing.kinds import pack

IMAGES, SEED = 10496, 2024  # Images for the longest stream, and some to spare.
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
LR = 1e-6  # A step costs the same at any rate, and at this one the shares of selected samples stay put.


def make_images(home: Path) -> None:
    """Noisy colour fields of 224 px, laid out and compressed as ImageNet-C is."""
    random = np.random.RandomState(0)
    noise = random.normal(0, 1, (224, 224, 3)).astype(np.float32)
    for number in range(IMAGES):
        coarse = random.randint(0, 256, (side := random.randint(3, 30), side, 3), dtype=np.uint8)
        field = np.asarray(Image.fromarray(coarse).resize((224, 224), Image.Resampling.BICUBIC))
        pixels = (field + random.uniform(0, 20) * noise).clip(0, 255).astype(np.uint8)
        (folder := home / "files/gaussian_noise/5" / wnids()[number % 10]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number:05}.JPEG", quality=85)
    pack("imagenet-c", [str(home / "files")], home / "shards")


def image_files(home: Path) -> Dataset:
    normalise = transforms.Normalize(PAPER_PREPROCESSING.mean, PAPER_PREPROCESSING.std)
    transform = transforms.Compose([transforms.CenterCrop(224), transforms.ToTensor(), normalise])
    return datasets.ImageFolder(home / "files/gaussian_noise/5", transform)


def stream_order() -> list[int]:
    return np.random.RandomState(SEED).permutation(IMAGES).tolist()


def random_network(preset: str) -> torch.nn.Module:
    torch.manual_seed(0)
    # timm starts a ResNet's residual branches at zero, and zeros are not what a trained network computes with.
    return timm.create_model(PRESETS[preset], **{"zero_init_last": False} if "resnet" in preset else {})


@torch.no_grad()
def make_model(home: Path, preset: str) -> dict[str, float]:
    """Save random weights, and return DeYO's settings at which 2/3 of the images are confident and 1/2 selected."""
    model = random_network(preset).to(DEVICE).eval()
    speed_up(model, 224)
    files = image_files(home)
    images = torch.stack([files[index][0] for index in stream_order()[64:192]]).to(DEVICE)  # Those of two turns.
    predict = deyo.BN(model) if preset.endswith("bn") else model
    plain, destroyed = (torch.cat([*map(predict, x.split(64))]) for x in (images, deyo.destroy_shape(images)))
    # Centred and scaled, so that predictions differ from image to image, as a trained classifier's do.
    head, centre = model.get_classifier(), plain.mean(0)
    scale = 3 / (plain - centre).std()
    head.bias.sub_(centre).mul_(scale)
    head.weight.mul_(scale)
    save_file(model.state_dict(), home / f"{preset}.safetensors")

    plain, destroyed = (plain - centre) * scale, (destroyed - centre) * scale
    entropy = deyo.entropy(plain) / math.log(1000)
    threshold = entropy.quantile(2 / 3).item()
    drop = deyo.probability_drop(plain, destroyed)[entropy < threshold].quantile(1 / 4).item()
    return {"lr": LR, "entropy_threshold": threshold, "entropy_pivot": 0.4, "plpd_threshold": drop}


def hardware() -> str:
    name = torch.cuda.get_device_name() if DEVICE.type == "cuda" else environment()["cpu"]
    return f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}"
