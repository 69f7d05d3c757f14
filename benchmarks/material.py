"""What the speed benchmark runs on: JPEG files, their shards, and networks with random weights."""

import math
import timeit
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
from pipeline.packing.imagenet import wnids
from pipeline.packing.kinds import pack

IMAGES, SEED = 10240, 2024
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
LR = 1e-6  # A step costs the same at any rate, and at this one the shares of selected samples stay put.


def make_images(home: Path, count: int = IMAGES) -> None:
    """Noisy colour fields of 224 px, laid out and compressed as ImageNet-C is."""
    random = np.random.RandomState(0)
    for number in range(count):
        coarse = random.randint(0, 256, (side := random.randint(3, 30), side, 3), dtype=np.uint8)
        field = np.asarray(Image.fromarray(coarse).resize((224, 224), Image.Resampling.BICUBIC))
        pixels = (field + random.normal(0, random.uniform(0, 20), field.shape)).clip(0, 255).astype(np.uint8)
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


def make_model(home: Path, preset: str) -> dict[str, float]:
    """Save random weights, and return DeYO's settings at which 2/3 of the images are confident and 1/2 selected."""
    model = random_network(preset).to(DEVICE)
    files = image_files(home)
    images = torch.stack([files[index][0] for index in stream_order()[:256]]).to(DEVICE)  # Those of a turn.
    with torch.no_grad():
        predict = deyo.BN(model) if preset.endswith("bn") else model.eval()
        logits = torch.cat([predict(batch) for batch in images.split(64)])
        # Centred and scaled, so that predictions differ from image to image, as a trained classifier's do.
        head, scale = model.get_classifier(), 3 / (logits - logits.mean(0)).std()
        head.bias.sub_(logits.mean(0)).mul_(scale)
        head.weight.mul_(scale)
    save_file(model.state_dict(), home / f"{preset}.safetensors")

    threshold = deyo.entropy((logits - logits.mean(0)) * scale).quantile(2 / 3).item() / math.log(1000)
    settings = {"lr": LR, "entropy_threshold": threshold, "entropy_pivot": 0.4}
    probe = deyo.DeYO(model, seed=SEED, batch_size=64, plpd_threshold=1.0, **settings)
    drops = []
    for batch in images.split(64):
        probe(batch)
        drops.append(probe.records["plpd"])
    return settings | {"plpd_threshold": torch.cat(drops).nanquantile(1 / 4).item()}


def matrix_multiply_rate() -> float:
    """Float32 operations a second: the best of a large product, and of the same as a 1x1 convolution."""
    size = 8192 if DEVICE.type == "cuda" else 2048
    torch.backends.cudnn.allow_tf32 = False
    a, b = torch.rand(2, size, size, device=DEVICE)
    maps = a.view(16, 8, -1, size).permute(0, 3, 1, 2)
    products = (lambda: (a @ b)[0, 0].item(), lambda: torch.conv2d(maps, b[:, :, None, None])[0, 0, 0, 0].item())
    return 2 * size**3 / min(min(timeit.repeat(product, number=1, repeat=10)) for product in products)


def forward_operations(preset: str) -> int:
    from torch.utils.flop_counter import FlopCounterMode

    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        timm.create_model(PRESETS[preset]).eval()(torch.empty(1, 3, 224, 224))
    return counter.get_total_flops()


def hardware() -> str:
    name = torch.cuda.get_device_name() if DEVICE.type == "cuda" else environment()["cpu"]
    return f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}"
