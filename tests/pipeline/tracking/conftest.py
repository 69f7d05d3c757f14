import os
import sqlite3
from contextlib import closing

import pytest

from pipeline.tracking.target import OFFLINE

os.environ.update(OFFLINE)  # Before any test imports MLflow.


@pytest.fixture(autouse=True)
def no_store_from_the_environment(monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    """The bytes of a new mlflow.db, made once."""
    from pipeline.tracking.client import connect
    from pipeline.tracking.target import Target

    path = tmp_path_factory.mktemp("empty") / "mlflow.db"
    connect(Target(f"sqlite:///{path}", "", path), own=False)
    with closing(sqlite3.connect(path)) as connection:
        return connection.serialize()
