import numpy as np

from pipeline.packing.kinds import pack
from tests.pipeline.data.reading import model


def test_digits(tmp_path):
    dataset = pack("digits", [], tmp_path / "out")
    assert dataset.default_parts() == ["noise", "blur", "contrast", "brightness"]
    train, *tests = (dataset.index(part) for part in dataset.parts)
    assert dataset.training_part() == dataset.parts[0]
    for test in tests:
        assert np.array_equal(test.keys, tests[0].keys)
        assert len(set(test.keys) | set(train.keys)) == 2 * len(test) == 5000
        assert (np.bincount(test.labels) + np.bincount(train.labels)).tolist() == [500] * 10
    chosen = dataset.manifest.preprocessing.resolve(model(224, 0.875), {})
    assert (chosen.input_size, chosen.mean, chosen.std) == (28, (0.5,) * 3, (0.5,) * 3)
    # The quickstart's figures and stream ids hold only while every machine packs these very images.
    assert dataset.parts[5].name == "clean"
    assert [part.digest[:8] for part in dataset.parts[:5]] == [
        "4255ca2a",
        "0b2ef423",
        "61d7966d",
        "77ada3ee",
        "33e42855",
    ]
