"""Each augmentation and its range. The conformance traces replace these draws with fixed ones."""

import collections
import math

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps

import deyo
from deyo import views
from tests.deyo.support import assert_identical, build, images

PIXELS = ((images(1, (60, 90))[0] + 1) * 110 + 10).byte()


@pytest.fixture(autouse=True)
def fixed_draws():
    with deyo.seeded(0):
        yield


@pytest.fixture
def calls(monkeypatch):
    """Record the arguments of torchvision's operations, which still run."""
    seen = collections.defaultdict(list)

    def watch(name, operation):
        def watched(x, *args, **kwargs):
            seen[name].append((*args, *kwargs.values()))
            seen["order"].append(name)
            return operation(x, *args, **kwargs)

        monkeypatch.setattr(views.tv, name, watched)

    adjustments = [f"adjust_{name}" for name in ("brightness", "contrast", "saturation", "hue", "gamma")]
    for name in ["affine", "crop", "solarize", "resized_crop", "pad", "gaussian_blur", *adjustments]:
        watch(name, getattr(views.tv, name))
    return seen


def assert_spans(values, low, high):
    slack = (high - low) / 20
    assert low <= min(values) <= low + slack and high - slack <= max(values) <= high


@pytest.mark.parametrize(
    ("operation", "reference", "tolerance"),
    [
        (views.AUGMIX_OPERATIONS["autocontrast"], ImageOps.autocontrast, 1),
        (views.AUGMIX_OPERATIONS["equalize"], ImageOps.equalize, 0),
        (views.AUGMIX_OPERATIONS["posterize"], lambda x: ImageOps.posterize(x, 4), 0),
        (views.SENTRY_OPERATIONS["autocontrast"], ImageOps.autocontrast, 1),
        (views.SENTRY_OPERATIONS["equalize"], ImageOps.equalize, 0),
        (views.SENTRY_OPERATIONS["invert"], ImageOps.invert, 0),
        (views.SENTRY_OPERATIONS["posterize"], lambda x: ImageOps.posterize(x, 1), 0),
        (views.SENTRY_OPERATIONS["solarize"], lambda x: ImageOps.solarize(x, 17), 0),
        (views.SENTRY_OPERATIONS["solarize_add"], lambda x: ImageOps.solarize(x.point(lambda v: min(v + 7, 255))), 0),
        (views.SENTRY_OPERATIONS["colour"], lambda x: ImageEnhance.Color(x).enhance(0.22), 2),
        (views.SENTRY_OPERATIONS["contrast"], lambda x: ImageEnhance.Contrast(x).enhance(0.22), 2),
        (views.SENTRY_OPERATIONS["brightness"], lambda x: ImageEnhance.Brightness(x).enhance(0.22), 1),
        (views.SENTRY_OPERATIONS["sharpness"], lambda x: ImageEnhance.Sharpness(x).enhance(0.22), 2),
    ],
)
def test_a_fixed_operation_agrees_with_pillows(operation, reference, tolerance):
    for pixels in (PIXELS, torch.randint(256, PIXELS.shape, dtype=torch.uint8)):
        expected = np.array(reference(Image.fromarray(pixels.permute(1, 2, 0).numpy())), dtype=int)
        assert np.abs(operation(pixels).permute(1, 2, 0).numpy() - expected).max() <= tolerance


def slopes(affine_calls):
    return [[round(math.tan(math.radians(degrees)), 9) for degrees in call[3]] for call in affine_calls]


def test_the_ranges_of_augmix(calls):
    def draw(name):
        calls.clear()
        for _ in range(300):
            views.AUGMIX_OPERATIONS[name](PIXELS[:, :2, :2] if name in ("rotate", "solarize") else PIXELS)
        return calls

    assert len(views.AUGMIX_OPERATIONS) == 9
    assert {call[0] for call in draw("rotate")["affine"]} == {-2, -1, 1, 2}
    assert {call[0] for call in draw("solarize")["solarize"]} == set(range(231, 255))
    assert {call[:2] for call in draw("translate_x")["crop"]} == {(0, shift) for shift in range(-2, 3)}
    assert {call[:2] for call in draw("translate_y")["crop"]} == {(shift, 0) for shift in range(-1, 2)}
    for axis, name in enumerate(("shear_x", "shear_y")):
        drawn = slopes(draw(name)["affine"])
        assert_spans([slope[axis] for slope in drawn], -0.03, 0.03)
        assert all(abs(slope[axis]) >= 0.003 and slope[1 - axis] == 0 for slope in drawn)


def test_the_ranges_of_sentry(calls):
    def draw(name):
        calls.clear()
        for _ in range(20):
            views.SENTRY_OPERATIONS[name](PIXELS)
        return calls["affine"]

    assert len(views.SENTRY_OPERATIONS) == 16
    assert {call[0] for call in draw("rotate")} == {-2, 2}
    assert {tuple(slope) for slope in slopes(draw("shear_x") + draw("shear_y"))} == {
        (0.02, 0), (-0.02, 0), (0, 0.02), (0, -0.02)
    }  # fmt: skip
    shifts = {tuple(np.round(call[1], 6)) for call in draw("translate_x") + draw("translate_y")}
    assert shifts == {(2.7, 0), (-2.7, 0), (0, 1.8), (0, -1.8)}
    black = torch.zeros(3, 4, 5, dtype=torch.uint8)
    cut = torch.stack([views.SENTRY_OPERATIONS["cutout"](black) for _ in range(50)])
    assert ((cut == 128).sum((2, 3)) == 9).all() and len(cut.unique(dim=0)) == 6 and not black.any()


def test_geometry_is_bilinear_with_black_fill():
    white = torch.full((3, 100, 100), 255, dtype=torch.uint8)
    assert_identical(views._translate(PIXELS, 2, -1), views._affine(PIXELS, shift=(2, -1)))
    assert views._affine(white, shift=(1.5, 0))[0, 50, :3].tolist() == [0, 128, 255]
    sheared = views._affine(white, shear=(0.03, 0))[0] / 255
    assert [round(100 - sheared[row].sum().item()) for row in (0, 99)] == [0, 3]


def test_a_view_of_augmix_mixes_three_chains_of_one_to_three_operations(monkeypatch, calls):
    used = []
    blacken = {name: lambda x, name=name: used.append(name) or x * 0 for name in views.AUGMIX_OPERATIONS}
    monkeypatch.setattr(views, "AUGMIX_OPERATIONS", blacken)
    white, kept, lengths = torch.full((3, 30, 30), 255, dtype=torch.uint8), [], []
    for _ in range(400):
        before = len(used)
        kept.append(views.augmix(white).mean().item())
        lengths.append(len(used) - before)
    assert set(lengths) == set(range(3, 10)) and set(used) == set(blacken)
    assert_spans(kept, 0, 1)
    assert np.mean(kept) == pytest.approx(0.5, abs=0.05)
    assert_spans([call[2] * call[3] / 900 for call in calls["resized_crop"]], 0.06, 1)


def test_the_weights_of_augmix_add_up_to_one_and_half_the_views_are_mirrored(monkeypatch):
    monkeypatch.setattr(views, "AUGMIX_OPERATIONS", {"nothing": lambda x: x})
    torch.testing.assert_close(views.augmix(torch.full((3, 9, 12), 51, dtype=torch.uint8)), torch.full((3, 9, 12), 0.2))
    ramp = (torch.arange(32) * 8).byte().expand(3, 32, 32)
    assert 160 < sum(views.augmix(ramp)[0, 0].diff().sum() < 0 for _ in range(400)) < 240


def test_a_view_of_sentry_draws_three_operations_with_replacement_for_each_image(monkeypatch):
    monkeypatch.setattr(views, "SENTRY_OPERATIONS", {"a": lambda x: x + 1, "b": lambda x: x + 10})
    drawn = build(deyo.SENTRY).view(torch.zeros(60, 3, 1, 1, dtype=torch.uint8))
    assert drawn.unique().tolist() == [3, 12, 21, 30]


def test_the_ranges_of_cottas_view(calls):
    batch = torch.rand(1, 3, 16, 24)
    for _ in range(200):
        views.jitter(batch, padding="edge", blur_and_noise=True)
    for name, low, high in [
        ("brightness", 0.6, 1.4),
        ("contrast", 0.7, 1.3),
        ("saturation", 0.5, 1.5),
        ("hue", -0.06, 0.06),
        ("gamma", 0.7, 1.3),
    ]:
        assert_spans([call[0] for call in calls[f"adjust_{name}"]], low, high)
    angles, shifts, scales, shears, *_ = zip(*calls["affine"], strict=True)
    assert_spans(angles, -15, 15)
    assert_spans(scales, 0.9, 1.1)
    assert {shift[0] for shift in shifts} == set(range(-3, 4)) and {shift[1] for shift in shifts} == set(range(-2, 3))
    assert not np.any(shears) and all(call == ([12, 8], "edge") for call in calls["pad"])
    assert_spans([call[1][0] for call in calls["gaussian_blur"]], 0.001, 0.5)
    order = np.array(calls["order"]).reshape(200, 8)
    assert len(set(order[:, 0])) == 5 and (order[:, 5:] == ["pad", "affine", "gaussian_blur"]).all()


def test_cotta_and_roid_share_one_draw_over_the_batch_and_only_cotta_adds_noise(calls):
    twins = images(1, (33, 40)).repeat(2, 1, 1, 1) / 2
    roid, cotta = build(deyo.ROID).view(twins), build(deyo.CoTTA).view(twins)
    assert [call[1] for call in calls["pad"]] == ["reflect", "edge"] and len(calls["gaussian_blur"]) == 1
    assert roid.shape == cotta.shape == twins.shape and max(roid.abs().max(), cotta.abs().max()) <= 1
    torch.testing.assert_close(roid[0], roid[1])
    assert ((cotta[0] - cotta[1]) * 0.5).std() / math.sqrt(2) == pytest.approx(0.005, rel=0.1)
    ramp = torch.linspace(0.2, 0.6, 16).expand(1, 3, 16, 16)
    mirrored = [views.jitter(ramp, padding="edge", blur_and_noise=False).diff().sum() < 0 for _ in range(100)]
    assert 35 < sum(mirrored) < 65
