"""A Databricks store, with a local database in its place."""

import pytest

from pipeline.store.folder import RunFolder
from tests.pipeline.lab import deyo
from tests.pipeline.tracking.stores import assert_mirrored, client_of, mirror_in_this_process


@pytest.fixture
def workspace(tmp_path, monkeypatch, empty_database):
    mirror_in_this_process(monkeypatch, empty_database)
    (tmp_path / "workspace.db").write_bytes(empty_database)
    uri = f"sqlite:///{tmp_path}/workspace.db"
    monkeypatch.setattr("pipeline.tracking.client.MlflowClient", lambda _: client_of(uri))
    return uri


@pytest.mark.parametrize(
    ("uri", "flags"),
    [
        ("databricks", []),
        ("databricks://lab", ["--experiment", "Users/ann/tta"]),
        ("databricks", ["--experiment", "/"]),
    ],
)
def test_an_absolute_experiment_is_asked_for_before_anything_runs(lab, workspace, uri, flags):
    assert "--experiment /Users/" in lab.refusal("--tracking-uri", uri, *flags)


def test_sync_asks_too_and_an_absolute_experiment_is_mirrored_to(lab, workspace, monkeypatch):
    lab.run("--tracking-uri", "none")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks")
    refused = deyo("sync", lab.out)
    assert (refused.code, "--experiment /Users/" in refused.err, "later" in refused.err) == (2, True, False)
    lab.run("--experiment", "/Users/ann/tta")
    assert_mirrored(RunFolder(lab.out), workspace, "/Users/ann/tta")
