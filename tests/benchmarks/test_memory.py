"""The count of memory skips large operators, which must not change it."""

import math

import pytest
import timm

from benchmarks.memory import peak
from pipeline.doctor.toy_models import network


@pytest.mark.parametrize(("method", "model"), [("deyo", "ResNet-BN"), ("sentry", "ResNet-GN"), ("cotta", "ViT")])
def test_skipping_the_arithmetic_counts_what_a_real_step_holds(method, model):
    settings = {"views": 2} if method == "cotta" else {}
    real, skipped = (peak(method, network(model), 16, 32, large, **settings) for large in (math.inf, 2**16))
    assert skipped == pytest.approx(real, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["resnet50", "vit_base_patch16_224"])
def test_sentry_fits_a_16_gb_card_at_batch_64(model):
    assert 5 < peak("sentry", timm.create_model(model), 64, 224) / 2**30 < 13


@pytest.mark.slow
def test_rem_needs_a_24_gb_card_at_batch_64():
    assert 13 < peak("rem", timm.create_model("vit_base_patch16_224"), 64, 224) / 2**30 < 20
