"""Every method against traces of its authors' code. Only the random draws are replaced."""

import functools
import hashlib
import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file
from torch._dynamo.utils import counters

import deyo
from deyo.catalogue import BUILT_IN, FOR_ANY_MODEL
from deyo.network import run_as
from pipeline.models.speed import speed_up
from pipeline.worker.clock import Clock
from tests.conformance.inputs import conformance_inputs
from tests.deyo.support import through_safetensors

HERE = Path(__file__).parent
SPEC = json.loads((HERE / "cases.json").read_text())
TOLERANCE = {torch.float64: 1e-8, torch.float32: 1e-3}
HALF = (0.5, 0.5, 0.5)
# Name, precision, and whether the network has the speed-ups with which the benchmark runs its streams.
PATHS = [("float64", torch.float64, False), ("float32", torch.float32, False), ("float32-fast", torch.float32, True)]
RESUMED = ("tent", "unient", "ostta", "rem", "dpcore")  # Midway, in a new method, which would lack injected draws.


@functools.cache
def inputs():
    return {name: torch.from_numpy(array) for name, array in conformance_inputs().items()}


@functools.cache
def network(name, dtype=torch.float32, fast=False, compile=False):
    spec = SPEC["models"][name]
    model = timm.create_model(spec["timm"], **spec["kwargs"])
    model.load_state_dict(load_file(HERE / spec["checkpoint"]))
    if fast:
        speed_up(model.eval(), 64)
        run_as(model, None, "float32", compile)
    return model.to(dtype)


def normalised(pixels, dtype=torch.float32):
    return (pixels.to(dtype) / 255 - 0.5) / 0.5


def inject_draws(method, monkeypatch):
    def orders(count, length):
        if length == 64 * 64:
            return inputs()["pixel_orders"][method.batches][None]
        return inputs()[f"tile_orders_{method.settings.patch_grid}"][method.position :][:count]

    def rolled(images, v):
        return torch.roll(images, (v % 7 - 3, v % 5 - 2), dims=(2, 3))

    def coins(self, shape):
        assert shape[1:] == (3, 12, 12)
        ranges = (torch.arange(shape[0]) + self.position, torch.arange(3), *[torch.arange(-6, 6)] * 2)
        i, c, k, j = torch.meshgrid(*ranges, indexing="ij")
        return ((37 * i + 53 * c + 29 * k + 17 * j + 11 * k * j) % 100 + 0.5) / 100

    def noise(self, shape):
        c, y, x = torch.meshgrid(*map(torch.arange, shape), indexing="ij")
        return ((7 * self.batches + 13 * c + 5 * y + 3 * x + x * y) % 29 - 14) / 8

    def normals(search):
        return torch.from_numpy(np.random.RandomState(method.batches).standard_normal((search.population, search.size)))

    if isinstance(method, deyo.FOA):
        method.prompt = (6 / 800) ** 0.5 * torch.arange(len(method.prompt), dtype=torch.float64).cos()
    rotta_views = itertools.count()
    monkeypatch.setattr(deyo.RoTTA, "view", lambda self, images: rolled(images, next(rotta_views)))
    monkeypatch.setattr(deyo.SPA, "draw_coins", coins)
    monkeypatch.setattr(deyo.SPA, "draw_noise", noise)
    monkeypatch.setattr(deyo.CMAES, "draw_normals", normals)
    cotta_views = itertools.cycle(range(32))
    monkeypatch.setattr(deyo.augment.shape, "draw_orders", orders)
    monkeypatch.setattr(deyo.MEMO, "views", lambda self, pixels: inputs()["memo_views"][self.position])
    monkeypatch.setattr(deyo.ROID, "view", lambda self, images: rolled(images, self.batches))
    monkeypatch.setattr(deyo.CoTTA, "view", lambda self, images: rolled(images, next(cotta_views)))
    monkeypatch.setattr(deyo.CoTTA, "draw_restored", lambda self, size: np.arange(self.batches % 1000, size, 1000))


def counts(method, forwarded):
    """What the traces count for the latest batch, which sent `forwarded` images through the model."""
    found = {name: values.sum().item() for name, values in method.records.items() if values.dtype == torch.bool}
    found |= {flag: min(found[flag], 1) for flag in ("reset", "augmented", "new") if flag in found}
    if "winner" in method.records:
        found["winner"] = method.records["winner"][0].item()
    if isinstance(method, deyo.ROID) and method.batch_size == 1:
        # A record speaks of the newest image alone. The trace counts the whole window's: those that got a view.
        found["selected"] = forwarded - len(method.window)
    return found


OWN_STATE = {
    "extra.predictor": lambda method: method.predictor.detach(),
    "extra.amplitudes": lambda method: method.amplitudes,
    "extra.centre": lambda method: method.centre,
    "extra.class_sizes": lambda method: torch.tensor([len(method.bank[label][0]) for label in range(10)]),
    "extra.core_means": lambda method: method.core_statistics[:, 0],
    "extra.core_stds": lambda method: method.core_statistics[:, 1],
    "extra.core_prompts": lambda method: method.core_prompts,
    "search.mean": lambda method: method.search.mean,
    "search.step_size": lambda method: torch.tensor(method.search.step_size, dtype=torch.float64),
    "search.variances": lambda method: method.search.covariance.diag(),
    "search.covariance_row": lambda method: method.search.covariance[0],
}


def runs():
    for case, (path, dtype, fast) in itertools.product(SPEC["cases"], PATHS):
        # In float32, CoTTA on the BatchNorm network amplifies rounding beyond any useful tolerance.
        if dtype == torch.float64 or (case["method"], case["model"]) != ("cotta", "bn"):
            marks = [pytest.mark.slow] if dtype == torch.float32 else []
            yield pytest.param(case, dtype, fast, id=f"{case['name']}-{path}", marks=marks)


def test_the_inputs_are_those_of_the_traces():
    assert hashlib.sha256(inputs()["images"].numpy().tobytes()).hexdigest().startswith("185335e3c87b931b")
    assert {case["name"] for case in SPEC["cases"]} == {path.stem for path in (HERE / "expected").iterdir()}
    assert {case["method"] for case in SPEC["cases"]} == FOR_ANY_MODEL.keys() - {"sentry"}


@pytest.mark.parametrize(("case", "dtype", "fast"), list(runs()))
def test_trace(case, dtype, fast, monkeypatch):
    check(case, network(case["model"], dtype, fast), dtype, monkeypatch)


@pytest.mark.slow
def test_a_compiled_network_passes_with_few_graphs_for_subsets_of_many_sizes(monkeypatch):
    (case,) = [case for case in SPEC["cases"] if case["name"] == "deyo-bn"]
    assert len(set(load_file(HERE / "expected/deyo-bn.safetensors")["confident"].tolist())) > 4
    torch.compiler.reset()
    counters.clear()
    check(case, network("bn", fast=True, compile=True), torch.float32, monkeypatch)
    # With and without gradient, and below and from 16 images, where PyTorch changes its kernel for convolutions.
    assert 0 < counters["stats"]["unique_graphs"] <= 4


def check(case, model, dtype, monkeypatch):
    settings = case["settings"] | ({"lr": case["lr"]} if "lr" in case else {})
    if case["method"] == "eata":
        settings["fisher_samples"] = len(inputs()["clean_images"])
    size = case["batch_size"]

    def built():
        return BUILT_IN[case["method"]](model, batch_size=size, mean=HALF, std=HALF, **settings)

    def batches(pixels):
        return [normalised(batch, dtype) for batch in pixels.split(size)]

    method = built()
    method.prepare((batch, torch.zeros(len(batch))) for batch in batches(inputs()["clean_images"]))
    inject_draws(method, monkeypatch)
    stream, outputs, counted, known = batches(inputs()["images"][: case["samples"]]), [], [], []
    clock = Clock(case.get("stream_speed"))
    for index, batch in enumerate(stream):
        if case["method"] in RESUMED and index == len(stream) // 2:
            state, method = through_safetensors(method.state_dict()), built()
            method.load_state_dict(state)
        before, missed = method.forward_images, bool(clock.to_miss)
        outputs.append(clock.serve(method, batch))
        counted.append(counts(method, method.forward_images - before) | {"missed": missed})
        known.append(method.records.get("known"))

    expected = load_file(HERE / "expected" / f"{case['name']}.safetensors")
    final = {name.removeprefix("final."): expected.pop(name) for name in list(expected) if name.startswith("final.")}
    assert_close = functools.partial(torch.testing.assert_close, atol=TOLERANCE[dtype], rtol=0, check_dtype=False)
    if case["method"] == "lame":
        assert_close(torch.cat(outputs).exp(), expected.pop("probabilities"))
    else:
        assert_close(torch.cat(outputs), expected.pop("logits"))
    if case["method"] == "unient":
        assert_close(torch.cat(known), expected.pop("extra.known"))
    for name in OWN_STATE.keys() & expected.keys():
        assert_close(OWN_STATE[name](method).squeeze(), expected.pop(name).squeeze())
    for name, values in expected.items():
        assert [batch[name] for batch in counted] == values.tolist(), name
    parameters = dict(method.model.named_parameters())
    assert_close({name: parameters[name].detach() for name in final}, final)
    if case["method"] not in ("memo", "cotta"):  # Their traces do not list all that learns.
        assert {name for name, parameter in parameters.items() if parameter.requires_grad} == final.keys()
