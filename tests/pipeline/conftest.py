import pytest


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
