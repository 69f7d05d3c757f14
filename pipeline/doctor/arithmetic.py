"""Does the device compute what the CPU does, and the same bits every time?"""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

import deyo
from deyo.network import run_as
from pipeline.doctor import Verdict, toy_models
from pipeline.doctor.toy_models import BATCH, SIDE, prepared
from pipeline.models.speed import speed_up
from pipeline.models.state_dicts import from_bytes, to_bytes

# The largest difference allowed, as a share of the largest logit.
FLOAT64 = 1e-6
FLOAT32 = 1e-4  # TF32 exceeds it.
GREY_LEVELS = 2  # On average over the pixels of a view.


def check_network(name: str, device: torch.device) -> Verdict:
    """A network's float32 logits on the device, against float64 on the CPU."""
    images = toy_models.pictures(BATCH) / 127.5 - 1
    with torch.no_grad():
        expected = copy.deepcopy(toy_models.network(name)).double()(images.double())
        difference = _difference(_as_in_a_stream(name, device, torch.float32)(images.to(device)), expected)
    ok = difference <= FLOAT32
    words = "agrees with float64" if ok else f"differs from float64 by {difference:.0e}"
    return Verdict(ok, f"its float32 output {words}", {"difference": difference})


def check_views(device: torch.device) -> Verdict:
    """A GPU rounds some pixels the other way, and torchvision resizes with other arithmetic there."""

    def views(pixels: Tensor) -> Tensor:
        with deyo.seeded("views"):
            return torch.stack([deyo.views.augmix_batch(pixels[0], BATCH) * 255, deyo.views.rand_augment_batch(pixels)])

    pixels = toy_models.pictures(BATCH)
    difference = (views(pixels.to(device)).cpu() - views(pixels)).abs().flatten(1).mean(1).max().item()
    words = f"they differ from the CPU's by {difference:.1f} grey levels on average"
    return Verdict(difference <= GREY_LEVELS, words, {"difference": difference})


def check_method(kind: type[deyo.Method], device: torch.device, network: str | None = None) -> Verdict:
    network, batches = network or toy_models.suited(kind), toy_models.stream(kind)
    difference = _against_the_cpu(kind, network, device, batches)

    model = _as_in_a_stream(network, device, torch.float32)
    before, after = batches[:-2], batches[-2:]
    first, second, resumed = prepared(kind, model), prepared(kind, model), toy_models.build(kind, model)
    start = _bits(first, before)
    resumed.load_state_dict(from_bytes(to_bytes(first.state_dict())))
    end = _bits(first, after)
    agrees = difference <= FLOAT64
    repeats = (_bits(second, before), _bits(second, after)) == (start, end)
    resumes = _bits(resumed, after) == end
    words = [
        "agrees with the CPU" if agrees else f"differs from the CPU by {difference:.0e}",
        "repeats its bits" if repeats else "does not repeat its bits",
        "resumes to the same bits" if resumes else "resumes to other bits",
    ]
    figures = {"agrees": agrees, "repeats": repeats, "resumes": resumes, "difference": difference}
    return Verdict(agrees and repeats and resumes, ", ".join(words), {**figures, "network": network})


def _against_the_cpu(kind: type[deyo.Method], network: str, device: torch.device, batches: Sequence[Tensor]) -> float:
    """In float64, since float32's rounding could flip a filter and so fail a sound device."""
    plain = prepared(kind, copy.deepcopy(toy_models.network(network)).double())
    # One grey level can change a whole step. So both sides make their uint8 views on the device: see `check_views`.
    to_pixels, normalise = plain.to_pixels, plain.normalise
    vars(plain).update(to_pixels=lambda x: to_pixels(x).to(device), normalise=lambda x: normalise(x.cpu()))
    found = _logits(prepared(kind, _as_in_a_stream(network, device, torch.float64)), batches)
    return _difference(found, _logits(plain, batches))


def _as_in_a_stream(name: str, device: torch.device, dtype: torch.dtype) -> nn.Module:
    model = copy.deepcopy(toy_models.network(name)).to(device, dtype)
    speed_up(model, SIDE)
    run_as(model, None, "float32")
    return model


def _logits(method: deyo.Method, batches: Sequence[Tensor]) -> Tensor:
    return torch.cat([method(method.normalise(pixels.to(method.device))) for pixels in batches])


def _bits(method: deyo.Method, batches: Sequence[Tensor]) -> bytes:
    """The logits of these batches, and the weights that they leave."""
    return to_bytes({str(n): values for n, values in enumerate([_logits(method, batches), *method.learning])})


def _difference(found: Tensor, expected: Tensor) -> float:
    if not found.isfinite().all():
        raise ArithmeticError("its logits are not finite.")
    return ((found.cpu() - expected).abs().max() / expected.abs().max()).item()
