import os

import pytest
from filelock import FileLock

from pipeline.tracking.target import OFFLINE
from tests.shared import shared

os.environ.update(OFFLINE)  # Before any test imports MLflow.


@pytest.fixture(scope="session")
def toys(tmp_path_factory):
    """A dataset with two domains of 60 images and a training split, and a model for it."""
    from tests.pipeline.data import builders
    from tests.pipeline.lab import toy_model

    path = tmp_path_factory.mktemp("toys")
    builders.image_folder(path / "shards", domains=["train", "day", "night"], per_class=20)
    return path / "shards", toy_model(path / "toy.safetensors")


@pytest.fixture
def lab(tmp_path, toys, monkeypatch):
    from tests.pipeline.lab import Lab

    monkeypatch.setenv("MLFLOW_TRACKING_URI", "none")
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.chdir(tmp_path)
    yield (made := Lab(tmp_path, *toys))
    made.close()


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """`made_once(name, make)` gives the path that `make(path)` wrote, also if another pytest-xdist worker called it."""
    base = tmp_path_factory.getbasetemp()

    def once(name, make):
        path = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
        with FileLock(f"{path}.lock"):
            if not path.exists():
                make(path)
        return path

    return once


@pytest.fixture(scope="session")
def empty_database(made_once):
    """The bytes of a new mlflow.db."""
    from pipeline.tracking.client import connect
    from pipeline.tracking.target import Target

    return made_once("empty.db", lambda path: connect(Target(f"sqlite:///{path}", "", path), False, print)).read_bytes()


@pytest.fixture(scope="session")
def real_colored_mnist(made_once):
    from tests.pipeline.lab import deyo

    def pack(path):
        ended = deyo("pack", "colored-mnist", shared("data/mnist"), "--out", path)
        assert ended.code == 0, ended.err

    return made_once("colored-mnist", pack)


@pytest.fixture
def quick_mirror(empty_database, monkeypatch):
    """For tests that need a real mirror, but not a writer process or MLflow's migrations."""
    from tests.pipeline.tracking.stores import mirror_in_this_process

    mirror_in_this_process(monkeypatch, empty_database)
