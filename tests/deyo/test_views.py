"""Each augmentation and its range. The conformance traces replace these draws with fixed ones."""

import collections
import math

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps
from torchvision.transforms.v2 import functional as tv

import deyo
from deyo import views
from deyo.augment import operations
from deyo.augment.operations import Affine
from deyo.views import Operation
from tests.deyo.support import assert_identical, build, images

PIXELS = ((images(1, (60, 90))[0] + 1) * 110 + 10).byte()


@pytest.fixture(autouse=True)
def fixed_draws():
    with deyo.seeded(0):
        yield


@pytest.fixture
def calls(monkeypatch):
    """Record the arguments of the operations, which still run."""
    seen = collections.defaultdict(list)

    def watch(module, name):
        operation = getattr(module, name)

        def watched(x, *args, **kwargs):
            seen[name].append((*args, *kwargs.values()))
            seen["order"].append(name)
            return operation(x, *args, **kwargs)

        monkeypatch.setattr(module, name, watched)

    adjustments = [f"adjust_{name}" for name in ("brightness", "contrast", "saturation", "hue", "gamma")]
    for name in ["resized_crop", "pad", "gaussian_blur", *adjustments]:
        watch(tv, name)
    watch(operations, "warp")
    return seen


def applied(operation, pixels):
    return operation.apply(pixels[None], *zip(operation.draw(*pixels.shape[-2:])))[0]


def drawn(operation, times=300):
    """Each of the operation's arguments, drawn many times."""
    return list(zip(*(operation.draw(*PIXELS.shape[-2:]) for _ in range(times)), strict=True))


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
        assert np.abs(applied(operation, pixels).permute(1, 2, 0).numpy() - expected).max() <= tolerance


def test_the_ranges_of_augmix():
    augmix = views.AUGMIX_OPERATIONS
    assert len(augmix) == 9
    assert set(*drawn(augmix["rotate"])) == {Affine(angle) for angle in range(-2, 3)}
    assert set(*drawn(augmix["solarize"])) == set(range(231, 255))
    assert [*map(set, drawn(augmix["translate_x"]))] == [set(range(-2, 3)), {0}]
    assert [*map(set, drawn(augmix["translate_y"]))] == [{0}, set(range(-1, 2))]
    for axis, name in enumerate(("shear_x", "shear_y")):
        (maps,) = drawn(augmix[name])
        assert_spans([affine.shear[axis] for affine in maps], -0.03, 0.03)
        assert all(abs(affine.shear[axis]) >= 0.003 and affine.shear[1 - axis] == 0 for affine in maps)


def test_the_ranges_of_sentry():
    def draw(*names):
        return {affine for name in names for affine in drawn(views.SENTRY_OPERATIONS[name], 20)[0]}

    assert len(views.SENTRY_OPERATIONS) == 16
    assert draw("rotate") == {Affine(-2), Affine(2)}
    assert {affine.shear for affine in draw("shear_x", "shear_y")} == {(0.02, 0), (-0.02, 0), (0, 0.02), (0, -0.02)}
    shifts = {tuple(np.round(affine.shift, 6)) for affine in draw("translate_x", "translate_y")}
    assert shifts == {(2.7, 0), (-2.7, 0), (0, 1.8), (0, -1.8)}
    black = torch.zeros(3, 4, 5, dtype=torch.uint8)
    cut = torch.stack([applied(views.SENTRY_OPERATIONS["cutout"], black) for _ in range(50)])
    assert ((cut == 128).sum((2, 3)) == 9).all() and len(cut.unique(dim=0)) == 6 and not black.any()


def test_geometry_is_bilinear_with_black_fill():
    white = torch.full((3, 100, 100), 255, dtype=torch.uint8)
    assert_identical(operations.translate(PIXELS[None], [2], [-1])[0], operations.warp(PIXELS, [Affine(shift=(2, -1))]))
    assert operations.warp(white, [Affine(shift=(1.5, 0))])[0, 50, :3].tolist() == [0, 128, 255]
    sheared = operations.warp(white, [Affine(shear=(0.03, 0))])[0] / 255
    assert [round(100 - sheared[row].sum().item()) for row in (0, 99)] == [0, 3]


def torchvisions_warp(image, affine):
    degrees = [math.degrees(math.atan(slope)) for slope in affine.shear]
    centre = [0, 0] if any(degrees) else None
    return tv.affine(image, affine.angle, affine.shift, affine.scale, degrees, Image.BILINEAR, center=centre)


@pytest.mark.parametrize(
    ("operation", "reference", "arguments"),
    [
        (operations.warp, torchvisions_warp, [[Affine(-7, (3, 1), 0.9), Affine(shear=(0, 0.02)), Affine()]]),
        (operations.translate, lambda x, right, down: tv.crop(x, -down, -right, 37, 53), [[2, 0, -1], [0, -3, 1]]),
        (operations.solarize, tv.solarize, [[17, 128, 231]]),
        (operations.autocontrast, tv.autocontrast, []),
        (lambda x: operations.soften(x, 0.22), lambda x: tv.adjust_sharpness(x, 0.22), []),
    ],
)
def test_a_batched_operation_gives_each_image_torchvisions_bits(operation, reference, arguments):
    pixels = torch.randint(20, 240, (3, 3, 37, 53), dtype=torch.uint8)
    pixels[1, 2] = 77
    assert_identical(list(operation(pixels, *arguments)), list(map(reference, pixels, *arguments)))


def test_views_made_as_a_batch_are_those_made_one_by_one():
    pixels = torch.randint(20, 240, (40, 3, 37, 53), dtype=torch.uint8)
    memo, sentry = build(deyo.MEMO, views=24), build(deyo.SENTRY)
    with deyo.seeded(1):
        together = memo.views(pixels[0]), sentry.view(pixels)
    with deyo.seeded(1):
        alone = [views.augmix(pixels[0]) for _ in range(24)], [views.rand_augment(image) for image in pixels]
    assert_identical(together, [torch.stack(group) for group in alone])


def test_a_view_of_augmix_mixes_three_chains_of_one_to_three_operations(monkeypatch, calls):
    used = []
    blacken = {
        name: Operation(torch.zeros_like, lambda h, w, name=name: used.append(name) or [])
        for name in views.AUGMIX_OPERATIONS
    }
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
    monkeypatch.setattr(views, "AUGMIX_OPERATIONS", {"nothing": Operation(lambda x: x)})
    torch.testing.assert_close(views.augmix(torch.full((3, 9, 12), 51, dtype=torch.uint8)), torch.full((3, 9, 12), 0.2))
    ramp = (torch.arange(32) * 8).byte().expand(3, 32, 32)
    assert 160 < sum(views.augmix(ramp)[0, 0].diff().sum() < 0 for _ in range(400)) < 240


def test_a_view_of_sentry_draws_three_operations_with_replacement_for_each_image(monkeypatch):
    monkeypatch.setattr(views, "SENTRY_OPERATIONS", {"a": Operation(lambda x: x + 1), "b": Operation(lambda x: x + 10)})
    sums = build(deyo.SENTRY).view(torch.zeros(60, 3, 1, 1, dtype=torch.uint8))
    assert sums.unique().tolist() == [3, 12, 21, 30]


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
    angles, shifts, scales, shears = zip(*(maps[0] for (maps,) in calls["warp"]), strict=True)
    assert_spans(angles, -15, 15)
    assert_spans(scales, 0.9, 1.1)
    assert {shift[0] for shift in shifts} == set(range(-3, 4)) and {shift[1] for shift in shifts} == set(range(-2, 3))
    assert not np.any(shears) and all(call == ([12, 8], "edge") for call in calls["pad"])
    assert_spans([call[1][0] for call in calls["gaussian_blur"]], 0.001, 0.5)
    order = np.array(calls["order"]).reshape(200, 8)
    assert len(set(order[:, 0])) == 5 and (order[:, 5:] == ["pad", "warp", "gaussian_blur"]).all()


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
