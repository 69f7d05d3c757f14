import numpy as np

from pipeline.data.decoding import decode
from pipeline.packing.kinds import letters, pack
from tests.pipeline.data.reading import stored


def test_letters_are_framed_and_corrupted_as_the_digits_are(tmp_path, monkeypatch):
    monkeypatch.setattr(letters, "COUNT", 200)
    dataset = pack("letters", [], tmp_path / "out")
    assert (dataset.is_labelled, dataset.default_parts()) == (False, ["noise", "blur", "contrast", "brightness"])
    assert pack("letters", [], tmp_path / "again").parts == dataset.parts
    files = {part.name: stored(dataset, part) for part in dataset.parts}
    assert len(set(files["clean"].values())) == 200
    assert {key[-1] for key in files["clean"]}.isdisjoint("OoDQIilZzSsGbTBgq")

    parts = {name: np.array([decode(data) for data in own.values()], int)[..., 0] for name, own in files.items()}
    clean = parts["clean"]
    for sums in (clean.sum(axis=1), clean.sum(axis=2)):  # MNIST's centre of mass, and its box.
        assert np.abs(sums @ np.arange(28) / sums.sum(axis=1) - 14).max() <= 0.5
        assert np.count_nonzero(sums, axis=1).max() == 20
    assert np.array_equal(parts["brightness"], np.minimum(clean + 150, 255))
    assert np.array_equal(parts["contrast"], 128 + (clean - 128) // 5)
    assert abs(parts["noise"][clean == 0].mean() - 100 / np.sqrt(2 * np.pi)) < 1  # Half of a Gaussian.
    assert (parts["blur"].max(axis=(1, 2)) < clean.max(axis=(1, 2))).all()
