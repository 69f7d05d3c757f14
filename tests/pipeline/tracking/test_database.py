import re
import sqlite3
from contextlib import closing

import pytest

from pipeline.tracking import database
from tests.shared import ROOT


def test_mlflow_still_has_the_private_names_and_columns_that_we_use(empty_database):
    """If an upgrade of MLflow fails this, mend pipeline/tracking/database.py."""
    from mlflow.store.db import utils
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    assert "MAX_RETRY_COUNT" in utils.create_sqlalchemy_engine_with_retry.__code__.co_names
    assert "_engine_map" in SqlAlchemyStore._get_or_create_engine.__code__.co_names
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.deserialize(empty_database)  # `_initialize_tables` made it.
        assert connection.execute("SELECT artifact_location, artifact_uri, key, value FROM experiments, runs, tags")
        assert connection.execute("SELECT count(*) FROM experiments").fetchone() == (1,)
        revision = connection.execute("SELECT version_num FROM alembic_version").fetchall()
    assert revision == [(utils._get_latest_schema_revision(),)]


def test_no_other_file_reaches_into_mlflow():
    pattern = re.compile(r"(?:from|import) mlflow\.(?!entities\b)|import sqlite3")
    users = [path for path in (ROOT / "pipeline").rglob("*.py") if pattern.search(path.read_text())]
    assert users == [ROOT / "pipeline/tracking/database.py"]


def test_nothing_is_on_the_disk_until_the_database_is_whole(tmp_path, monkeypatch):
    def interrupted(engine):
        with engine.begin() as connection:
            connection.exec_driver_sql("CREATE TABLE experiments (id)")
        assert not list(tmp_path.iterdir())
        raise KeyboardInterrupt

    monkeypatch.setattr("mlflow.store.db.utils._initialize_tables", interrupted)
    database.blank.cache_clear()
    with pytest.raises(KeyboardInterrupt):
        database.prepare(tmp_path / "mlflow.db", True, print)
    assert not list(tmp_path.iterdir())


def test_the_journal_of_a_deleted_database_is_not_replayed(tmp_path, empty_database):
    (tmp_path / "mlflow.db-journal").write_bytes(b"old")
    database.create(tmp_path / "mlflow.db", empty_database)
    assert [path.name for path in tmp_path.iterdir()] == ["mlflow.db"]
    assert not database.is_damaged(tmp_path / "mlflow.db")


def test_a_database_that_someone_else_made_meanwhile_is_kept(tmp_path, monkeypatch):
    path = tmp_path / "lab.db"
    monkeypatch.setattr(database, "blank", lambda: path.write_bytes(b"theirs") and b"ours")
    database.prepare(path, False, print)
    assert path.read_bytes() == b"theirs"


def test_a_busy_database_is_not_taken_for_damaged(tmp_path, monkeypatch, empty_database):
    database.create(path := tmp_path / "mlflow.db", empty_database)
    monkeypatch.setattr(database, "BUSY_SECONDS", 0)
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(sqlite3.OperationalError, match="locked"):
            database.is_damaged(path)
