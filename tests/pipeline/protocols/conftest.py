import pytest

from tests.pipeline.data import builders


@pytest.fixture(scope="session")
def strangers(tmp_path_factory):
    """25 unlabelled images of the toys' size."""
    path = tmp_path_factory.mktemp("strangers")
    builders.class_folders(path / "strangers", classes=list("abcde"), per_class=5, seed=9)
    return builders.pack("unlabelled", [path / "strangers"], path / "shards/strangers").location
