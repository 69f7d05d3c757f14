import numpy as np
import pytest

from pipeline.errors import InputError
from pipeline.packing.kinds import pack
from tests.pipeline.data import builders
from tests.pipeline.data.reading import model, pixels

IMAGES = np.random.RandomState(0).randint(0, 256, (20, 32, 32, 3), np.uint8)


def arrays(folder, labels=(9, 0, 3, 3)):
    folder.mkdir()
    np.save(folder / "labels.npy", np.tile(labels, 5).astype(np.uint8))
    np.save(folder / "fog.npy", IMAGES)
    np.save(folder / "spatter.npy", IMAGES[::-1])
    return folder


def test_rows_keep_their_order_and_pixels(tmp_path):
    source = builders.archive(arrays(tmp_path / "in"), tmp_path / "CIFAR-10-C.tar", "CIFAR-10-C")
    dataset = pack("cifar-c", [source], tmp_path / "out")
    assert (dataset.name, dataset.model_outputs, dataset.default_parts()) == ("cifar10-c", 10, ["fog"])
    native = dataset.manifest.preprocessing.resolve(model(32, 0.875), {})
    for severity in range(1, 6):
        part = dataset.part("fog", severity)
        assert np.array_equal(
            pixels(dataset, part, native).permute(0, 2, 3, 1), IMAGES[4 * severity - 4 : 4 * severity]
        )
        assert (dataset.index(part).labels.tolist(), part.full_size) == ([9, 0, 3, 3], 10_000)
    assert dataset.manifest.preprocessing.resolve(model(224, 0.875), {}) == model(224, 1.0)


def test_cifar_100_from_single_files(tmp_path):
    folder = arrays(tmp_path / "in", (99, 0, 3, 3))
    dataset = pack("cifar-c", [folder / "fog.npy", folder / "labels.npy"], tmp_path / "out", severities=[5])
    assert (dataset.name, dataset.model_outputs, list(map(str, dataset.parts))) == (
        "cifar100-c",
        100,
        ["fog at severity 5"],
    )


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("fog.npy", lambda path: path.write_bytes(path.read_bytes()[:-1]), r"fog\.npy is cut short"),
        ("fog.npy", lambda path: path.write_bytes(b"<html>"), r"fog\.npy is not a \.npy array"),
        ("fog.npy", lambda path: np.save(path, IMAGES / 255), r"fog\.npy holds float64"),
        ("fog.npy", lambda path: np.save(path, np.asfortranarray(IMAGES)), "Fortran order"),
        ("fog.npy", lambda path: np.save(path, IMAGES[:15]), r"15 images, but labels\.npy has 20"),
        ("labels.npy", lambda path: np.save(path, np.array([{}], dtype=object)), "not a list of whole numbers"),
        ("labels.npy", lambda path: np.save(path, [0, -1, 2, 3]), r"labels\.npy has the label -1"),
        ("labels.npy", lambda path: path.unlink(), r"found no labels\.npy"),
    ],
)
def test_a_bad_array_is_named(tmp_path, name, change, message):
    change(arrays(tmp_path / "in") / name)
    with pytest.raises(InputError, match=message):
        pack("cifar-c", [tmp_path / "in"], tmp_path / "out")
