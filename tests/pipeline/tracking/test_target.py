import pytest

from pipeline.tracking.mirror import Mirror
from pipeline.tracking.target import Target, TrackingError, without_password
from tests.pipeline.synthetic import make_folder, make_stream


@pytest.fixture
def folder(tmp_path):
    return make_folder(tmp_path, [make_stream()])


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("https://ann:s3cret@lab.test:5000/mlflow", "https://ann@lab.test:5000/mlflow"),
        ("https://:s3cret@lab.test", "https://@lab.test"),
        ("postgresql://ann@uni:s3@c/r:et@lab.test/db", "postgresql://ann@uni@lab.test/db"),
        ("postgresql://lab.test/db?user=ann&password=s3cret", "postgresql://lab.test/db?user=ann"),
        ("postgresql://lab.test/db?password=s3@cret&user=ann", "postgresql://lab.test/db?user=ann"),
        ("ann:s3cret@lab.test", "ann@lab.test"),
        ("http://lab.test:5000/a@b", None),
        ("http://ann@lab.test:5000", None),
        ("http://[::1]:5000", None),
        ("sqlite:////home/a:b@c/mlflow.db", None),
        ("none", None),
    ],
)
def test_without_password(uri, shown):
    assert without_password(uri) == (shown or uri)


def test_errors_lose_the_password_in_every_spelling(folder):
    target = Target.of(folder, "http://ann:p%40ss@lab.test", None)
    assert target.redact(f"{target.uri} refused p@ss (p%40ss)") == "http://ann@lab.test refused *** (***)"


def test_the_option_beats_the_environment_which_beats_the_run_folder(folder, monkeypatch):
    assert Target.of(folder, None, None) == Target(
        f"sqlite:///{folder.path}/mlflow.db", "synthetic", folder.path / "mlflow.db"
    )
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://lab.test")
    assert Target.of(folder, None, "mine") == Target("http://lab.test", "mine", None)
    assert Target.of(folder, "none", None) is None
    monkeypatch.chdir(folder.path)
    assert Target.of(folder, "sqlite:///lab.db", None).database == folder.path / "lab.db"


@pytest.mark.parametrize("uri", ["localhost:5000", "./mlruns", "file:///mlruns", "ann:s3cret@lab.test"])
def test_a_malformed_uri_is_refused_at_once(folder, uri):
    with pytest.raises(TrackingError, match="http://HOST:PORT") as error:
        Target.of(folder, uri, None)
    assert "s3cret" not in str(error.value)


def test_only_a_mirrored_run_has_a_ui_command(folder):
    for uri in (None, "http://lab.test"):
        assert Mirror(folder, Target.of(folder, uri, None)).ui_command == f"deyo ui {folder.path}"
    assert Mirror(folder, Target.of(folder, "none", None)).ui_command is None
