import gzip
import hashlib
import io
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from PIL import Image
from torchvision.datasets import MNIST

from pipeline.data.dataset import Dataset
from pipeline.errors import InputError
from pipeline.packing.kinds import colored_mnist, pack
from tests.pipeline.data.builders import write
from tests.pipeline.data.reading import model, pixels
from tests.shared import shared

DIGITS = np.random.RandomState(0).randint(0, 10, 60_000).astype(np.uint8)


@pytest.fixture(scope="module")
def lookalike(tmp_path_factory):
    """MNIST's shapes, with white squares for digits."""
    folder = tmp_path_factory.mktemp("idx")
    images = colored_mnist.HEADERS["images"] + b"\xff" * (60_000 * 28 * 28)
    write(folder / "train-images-idx3-ubyte.gz", gzip.compress(images, 1))
    write(folder / "train-labels-idx1-ubyte.gz", gzip.compress(colored_mnist.HEADERS["labels"] + DIGITS.tobytes()))
    return folder


def test_labels_colours_and_groups(lookalike):
    contents = colored_mnist.read([str(path) for path in lookalike.iterdir()])
    assert contents.manifest.name == "colored-idx"
    draws = np.random.RandomState(2024).uniform(size=(60_000, 2)).tolist()
    for i, (sample, digit, (label_draw, colour_draw)) in enumerate(zip(contents.samples, DIGITS, draws, strict=True)):
        y = int(digit >= 5)
        noisy = 1 - y if label_draw < 0.25 else y
        red = noisy == 0
        if colour_draw < (0.2 if i < 20_000 else 0.1 if i < 40_000 else 0.9):
            red = not red
        part, label = ("train", noisy) if i < 40_000 else ("test", y)
        assert (sample.part, sample.label, sample.group, sample.rank) == (part, label, 2 * label + red, i)
        if i % 500 == 0:
            assert Image.open(io.BytesIO(sample.image)).getcolors() == [(784, (255, 0, 0) if red else (0, 255, 0))]


def test_without_a_source_it_downloads(lookalike, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=lookalike)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            monkeypatch.setenv("no_proxy", "127.0.0.1")
            monkeypatch.setattr(MNIST, "mirrors", [f"http://127.0.0.1:{server.server_port}/"])
            with pytest.raises(InputError, match=r"could not download MNIST .* give their folder"):
                colored_mnist.read([])  # These files fail torchvision's checksums.
            resources = [(path.name, hashlib.md5(path.read_bytes()).hexdigest()) for path in lookalike.iterdir()]
            monkeypatch.setattr(MNIST, "resources", resources)
            monkeypatch.setattr(MNIST, "_load_data", lambda self: (None, None))
            assert next(iter(colored_mnist.read([]).samples)).key == "00000"
        finally:
            server.shutdown()


def test_a_missing_or_short_file_is_named(lookalike, tmp_path):
    images = lookalike / "train-images-idx3-ubyte.gz"
    with pytest.raises(InputError, match="found no train-labels-idx1-ubyte"):
        pack("colored-mnist", [images], tmp_path / "out")
    for data in (colored_mnist.HEADERS["labels"] + bytes(9), gzip.compress(DIGITS.tobytes())[:-99]):
        with pytest.raises(InputError, match=r"train-labels\.idx1-ubyte is cut short"):
            pack("colored-mnist", [write(tmp_path / "train-labels.idx1-ubyte", data), images], tmp_path / "out")


@pytest.mark.slow
def test_the_real_mnist(real_colored_mnist):
    dataset = Dataset.open(real_colored_mnist)
    train, test = dataset.training_part(), dataset.part("test")
    assert (dataset.name, train.size, test.size, dataset.default_parts()) == ("colored-mnist", 40_000, 20_000, ["test"])
    chosen = dataset.manifest.preprocessing.resolve(model(224, 0.875), {})
    assert (chosen.input_size, chosen.mean, chosen.std) == (28, (0.1307, 0.1307, 0), (0.3081,) * 3)
    raw = np.frombuffer(
        gzip.decompress(shared("data/mnist/train-images-idx3-ubyte.gz").read_bytes()), np.uint8, offset=16
    )
    images = pixels(dataset, test, chosen).numpy()
    assert np.array_equal(images.max(axis=1), raw.reshape(-1, 28, 28)[40_000:])
    assert np.array_equal(images[:, 0].any(axis=(1, 2)), dataset.index(test).groups % 2)
