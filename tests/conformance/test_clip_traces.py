"""The methods on CLIP against traces of their authors' code. Only the views are replaced."""

import functools
import json

import pytest
import torch
from safetensors.torch import load_file

import deyo
from deyo.catalogue import BUILT_IN, FOR_CLIP
from deyo.network import run_as
from pipeline.models.speed import speed_up
from tests.conformance.test_traces import HERE, TOLERANCE, inputs, normalised
from tests.deyo.support import tiny_clip

SPEC = json.loads((HERE / "clip/cases.json").read_text())


def rolled_views(self, image, original):
    shifts = [((5 * v + 6) % 13 - 6, (3 * v + 8) % 17 - 8) for v in range(self.settings.views)]
    return torch.stack([image.roll(shift, (1, 2)) for shift in shifts])


def test_every_trace_has_a_case_and_every_method_a_trace():
    assert {case["name"] for case in SPEC["cases"]} == {path.stem for path in (HERE / "clip/expected").iterdir()}
    assert {case["method"] for case in SPEC["cases"]} >= FOR_CLIP.keys()


@pytest.mark.parametrize(
    "dtype", [torch.float64, pytest.param(torch.float32, marks=pytest.mark.slow)], ids=["float64", "float32-fast"]
)
@pytest.mark.parametrize("case", SPEC["cases"], ids=lambda case: case["name"])
def test_trace(case, dtype, monkeypatch):
    names = [SPEC["model"]["class_names"][label] for label in case.get("classes", range(10))]
    model = deyo.ZeroShot(tiny_clip().to(dtype), names, case.get("templates", "a photo of a {}.")).eval()
    if dtype == torch.float32:
        speed_up(model, 64)
        run_as(model, None, "float32")
    settings = case["settings"] | ({"lr": case["lr"]} if "lr" in case else {})
    method = BUILT_IN[case["method"]](model, batch_size=case["batch_size"], **settings)
    rankings, by_confidence = [], deyo.MultiView.by_confidence

    def noting(self, logits):
        rankings.append(by_confidence(self, logits))
        return rankings[-1]

    monkeypatch.setattr(deyo.MultiView, "views", rolled_views)
    monkeypatch.setattr(deyo.MultiView, "by_confidence", noting)
    batches = normalised(inputs()["images"][: case["samples"]], dtype).split(case["batch_size"])
    steps = [(method(batch), method.records) for batch in batches]

    found = {"logits": torch.cat([logits for logits, _ in steps])}
    for name, parameter in method.model.named_parameters():
        if parameter.requires_grad:
            found[f"final.{name.removeprefix('text.')}"] = parameter.detach()
    if isinstance(method, deyo.TPT):
        found |= {"kept_views": torch.stack(rankings)[:, : method.kept], "extra.context": method.texts.context.detach()}
    if isinstance(method, deyo.TDA):
        for name in ("positive", "negative"):
            found[f"extra.{name}_sizes"] = getattr(method, name).entropies.isfinite().sum(1)
    expected = load_file(HERE / "clip/expected" / f"{case['name']}.safetensors")
    for name in expected.keys() & {"confident", "selected"}:
        found[name] = torch.stack([records[name].sum() for _, records in steps])
    assert_close = functools.partial(torch.testing.assert_close, rtol=0, check_dtype=False)
    assert_close(found, expected, atol=TOLERANCE[dtype])
