"""The plain loop that TPT is timed against must compute the same, and the count of its memory must be true."""

import math

import pytest

import deyo
from benchmarks.memory import peak
from pipeline.doctor.toy_models import pictures
from tests.deyo.support import CLASS_NAMES, tiny_clip


def test_the_plain_loop_gives_our_logits():
    clip = tiny_clip().double()
    from benchmarks.tpt import compare

    assert compare(clip, CLASS_NAMES, pictures(2, 64))[2] < 1e-8


@pytest.mark.slow
def test_skipping_the_arithmetic_counts_what_a_real_step_holds():
    model = deyo.ZeroShot(tiny_clip(), [f"class {label}" for label in range(200)], encode=False)
    real, skipped = (peak("tpt", model, 1, 64, large) for large in (math.inf, 2**17))
    assert skipped == pytest.approx(real, rel=0.02)
