"""A speed-up means something only over a baseline that computes the same thing."""

import copy

import pytest
import torch
from safetensors.torch import load_file

from benchmarks.baseline import PlainDeYO, PlainTent
from tests.conformance.test_traces import HERE, SPEC, TOLERANCE, inputs, network, normalised


@pytest.mark.slow
@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
@pytest.mark.parametrize("case", [case for case in SPEC["cases"] if case["method"] == "deyo"], ids=lambda c: c["name"])
def test_the_baseline_passes_deyos_traces(case, dtype):
    plain = PlainDeYO(copy.deepcopy(network(case["model"], dtype)), case["lr"], **case["settings"])
    batches = inputs()["images"][: case["samples"]].split(case["batch_size"])
    tile_orders = inputs()[f"tile_orders_{plain.grid}"].split(case["batch_size"])
    orders = inputs()["pixel_orders"] if plain.destroy == "pixel" else tile_orders
    logits, confident, selected = zip(*map(plain.step, (normalised(b, dtype) for b in batches), orders), strict=True)

    expected = load_file(HERE / "expected" / f"{case['name']}.safetensors")
    assert (list(confident), list(selected)) == (expected.pop("confident").tolist(), expected.pop("selected").tolist())
    found = {f"final.{name}": value.detach() for name, value in plain.model.named_parameters() if value.requires_grad}
    found["logits"] = torch.cat(logits)
    torch.testing.assert_close(found, expected, atol=TOLERANCE[dtype], rtol=0, check_dtype=False)


@pytest.mark.parametrize("case", [case for case in SPEC["cases"] if case["name"] in ("tent-bn", "tent-gn")])
def test_the_baseline_passes_tents_traces(case):
    plain = PlainTent(copy.deepcopy(network(case["model"], torch.float32)), case["lr"])
    batches = inputs()["images"][: case["samples"]].split(case["batch_size"])
    logits = torch.cat([plain.step(normalised(batch, torch.float32)) for batch in batches])
    expected = load_file(HERE / "expected" / f"{case['name']}.safetensors")["logits"]
    torch.testing.assert_close(logits, expected, atol=TOLERANCE[torch.float32], rtol=0, check_dtype=False)
