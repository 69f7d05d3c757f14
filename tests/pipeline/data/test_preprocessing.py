import json
from dataclasses import asdict, replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from timm.data import create_transform
from torchvision import transforms

from pipeline.data.preprocessing import INTERPOLATIONS, Preprocessing, PreprocessingRule
from pipeline.errors import InputError
from tests.pipeline.data.builders import picture
from tests.pipeline.data.reading import model


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.tuples(st.integers(8, 90), st.integers(8, 90)),
    st.integers(8, 48),
    st.sampled_from([0.875, 0.9, 0.95, 1.0]),
    st.sampled_from(list(INTERPOLATIONS)),
    st.sampled_from(["shorter", "both"]),
)
def test_pixels_equal_torchvisions(size, input_size, crop_pct, interpolation, resize):
    image, side = picture(0, size=size), int(input_size / crop_pct)
    resized = transforms.Resize(
        side if resize == "shorter" else (side, side), transforms.InterpolationMode(interpolation)
    )
    expected = transforms.CenterCrop(input_size)(resized(image))
    assert np.array_equal(replace(model(input_size, crop_pct, interpolation), resize=resize).apply(image), expected)


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.tuples(st.integers(16, 90), st.integers(16, 90)),
    st.tuples(st.integers(16, 48), st.integers(16, 48)),
    st.sampled_from([0.875, 0.95, 1.0]),
    st.sampled_from([("center", "shorter"), ("squash", "both"), ("border", "longer")]),
)
def test_pixels_equal_timms(size, shape, crop_pct, modes):
    image, fed = picture(0, size=size), replace(model(shape, crop_pct, "bicubic"), resize=modes[1])
    theirs = create_transform(shape, interpolation="bicubic", crop_pct=crop_pct, crop_mode=modes[0], normalize=False)
    assert np.array_equal(fed.apply(image), theirs(image).permute(1, 2, 0))


def test_cropping_alone_never_pads():
    crop = replace(model(32), resize="none")
    assert np.array_equal(crop.apply(picture(0, size=36)), np.asarray(picture(0, size=36))[2:-2, 2:-2])
    assert np.array_equal(crop.apply(picture(0, size=16)), model(32).apply(picture(0, size=16)))


def test_the_user_wins_over_the_benchmark_and_that_over_the_model():
    rule = PreprocessingRule({"input_size": 28, "mean": [0.5] * 3, "crop_pct": 1})
    chosen = rule.resolve(model(224, 0.9, "bicubic"), {"input_size": 64})
    assert chosen == replace(model(64, 1.0, "bicubic"), mean=(0.5, 0.5, 0.5))


def test_settings_without_effect_leave_no_trace():
    rule = PreprocessingRule({"crop_pct": 1.0}, image_size=224)
    assert rule.resolve(model(224, 0.95, "bicubic"), {}) == rule.resolve(model(224), {"crop_pct": 0.875})
    assert rule.resolve(model(384, 0.95, "bicubic"), {}) == model(384, 1.0, "bicubic")


def test_survives_json():
    assert Preprocessing(**json.loads(json.dumps(asdict(model())))) == model()


def test_unknown_interpolation():
    with pytest.raises(InputError, match="Did you mean 'bicubic'"):
        model(interpolation="bicubik")
