"""How fast the device adapts, and whether the cores can decode images that fast."""

import copy
import functools
import io
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import timm
import torch
from PIL import Image
from torch import Tensor, nn

import deyo
from deyo.network import run_as
from pipeline.data.decoding import decode
from pipeline.data.preprocessing import PreprocessingRule
from pipeline.doctor import Verdict
from pipeline.doctor.toy_models import pictures
from pipeline.models.presets import PAPER_PREPROCESSING, PRESETS
from pipeline.models.speed import Normaliser, speed_up

MODEL, SIDE = "resnet50-bn", 224
BATCH_SIZES = {"cuda": 64, "cpu": 4}
SECONDS = 2.0


def check_step(precision: str, device: torch.device) -> Verdict:
    """Time DeYO's costliest step, which selects every image. Kernels of this size must repeat their bits too."""
    model, rows = copy.deepcopy(_network()).to(device), BATCH_SIZES[device.type]
    speed_up(model, SIDE, precision)
    run_as(model, None, precision)
    method = deyo.DeYO(model, batch_size=rows, entropy_filter=False, plpd_threshold=-1.0)
    normalise, pixels = Normaliser(PAPER_PREPROCESSING, device), pictures(rows, SIDE)

    def step() -> Tensor:
        method(normalise(pixels))
        return nn.utils.parameters_to_vector(method.learning).detach().cpu()  # This waits for the device.

    warmed_up = step()
    method.reset()
    started = time.perf_counter()
    repeated = step()
    while (seconds := time.perf_counter() - started) < SECONDS:
        step()
    rate, finite = method.position / seconds, bool(repeated.isfinite().all())
    ok = finite and torch.equal(warmed_up, repeated)
    words = f"{rate:,.1f} images/s for DeYO on {MODEL} at batch {rows}"
    if not ok:
        words += ", but its step does not repeat its bits" if finite else ", but its weights are no longer finite"
    return Verdict(ok, words, {"images_per_second": rate, "batch_size": rows})


def check_decoding(threads: int, needed: float) -> Verdict:
    """Slow decoding costs time and changes no result, so it fails nothing."""
    corrupted, photos = _decoding_rate((224, 224), threads), _decoding_rate((500, 375), threads)
    words = f"{corrupted:,.0f} images/s as in ImageNet-C, and {photos:,.0f} photographs"
    if keeps_up := min(corrupted, photos) >= needed:
        words += ". That keeps up with DeYO"
    else:
        words += f". That is too slow for DeYO's {needed:,.0f}: give each worker more cores"
    figures = {"images_per_second": corrupted, "photographs_per_second": photos, "threads": threads}
    return Verdict(True, words, {**figures, "keeps_up": keeps_up})


@functools.cache
def _network() -> nn.Module:
    with deyo.seeded(MODEL):  # By default timm starts the residual branches at zero, unlike any trained network.
        return timm.create_model(PRESETS[MODEL], zero_init_last=False).eval()


def _decoding_rate(size: tuple[int, int], threads: int) -> float:
    """Of a noisy JPEG in memory. The disk is left out."""
    field = np.asarray(Image.fromarray(pictures(1)[0].permute(1, 2, 0).numpy()).resize(size))
    noisy = np.random.default_rng(0).normal(field, 20).clip(0, 255).astype(np.uint8)
    Image.fromarray(noisy).save(file := io.BytesIO(), "JPEG", quality=85)
    data = file.getvalue()
    preprocessing = PreprocessingRule(image_size=size[0]).resolve(PAPER_PREPROCESSING, {})
    started = time.perf_counter()

    def count(_: int) -> int:
        images = 0
        while not images or time.perf_counter() - started < SECONDS / 4:
            np.asarray(preprocessing.apply(decode(data)))
            images += 1
        return images

    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(count, range(threads))) / (time.perf_counter() - started)
