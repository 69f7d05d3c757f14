import sqlite3
from contextlib import closing

import pytest

from pipeline.tracking import database


def migrate(connection):
    connection.executescript("CREATE TABLE experiments (id); INSERT INTO experiments VALUES (0);")


def test_nothing_is_on_the_disk_until_the_database_is_whole(tmp_path):
    def interrupted(connection):
        migrate(connection)
        assert not list(tmp_path.iterdir())
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        database.create(tmp_path / "mlflow.db", interrupted)
    assert not list(tmp_path.iterdir())


def test_the_journal_of_a_deleted_database_is_not_replayed(tmp_path):
    (tmp_path / "mlflow.db-journal").write_bytes(b"old")
    database.create(tmp_path / "mlflow.db", migrate)
    assert [path.name for path in tmp_path.iterdir()] == ["mlflow.db"]
    assert not database.is_damaged(tmp_path / "mlflow.db")


def test_a_database_that_someone_else_made_meanwhile_is_kept(tmp_path):
    path = tmp_path / "lab.db"
    database.create(path, lambda connection: (migrate(connection), path.write_bytes(b"theirs")))
    assert path.read_bytes() == b"theirs"


def test_a_busy_database_is_not_taken_for_damaged(tmp_path, monkeypatch):
    database.create(path := tmp_path / "mlflow.db", migrate)
    monkeypatch.setattr(database, "BUSY_SECONDS", 0)
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(sqlite3.OperationalError, match="locked"):
            database.is_damaged(path)
