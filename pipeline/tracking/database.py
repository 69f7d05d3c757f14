"""Looking after an MLflow SQLite file: MLflow's own way to create one is slow, and a kill leaves it unusable."""

import itertools
import os
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

OWN = "mlflow.db"  # A run folder's own store.
OWNER = "deyo_run"  # The tag that holds the id of a run's folder.
ARTIFACTS = "mlflow-artifacts"  # Beside the database.
BUSY_SECONDS = 20


def create(path: Path, migrate: Callable[[sqlite3.Connection], None]) -> None:
    """Run MLflow's migrations in memory, where none waits for the disk, and put the result in place whole."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    with closing(sqlite3.connect(":memory:")) as memory:
        migrate(memory)
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(memory.serialize())
            if not path.exists():  # Drivers of other run folders may share the file, and one may have been faster.
                for suffix in ("-journal", "-wal", "-shm"):  # SQLite would replay these into the new database.
                    path.with_name(path.name + suffix).unlink(missing_ok=True)
                partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def is_damaged(path: Path) -> bool:
    try:
        with closing(sqlite3.connect(path, timeout=BUSY_SECONDS)) as connection:
            if connection.execute("PRAGMA quick_check").fetchall() != [("ok",)]:
                return True
            # MLflow adds its default experiment last, so a database without any was never finished.
            return not connection.execute("SELECT count(*) FROM experiments").fetchone()[0]
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return True
        raise  # Locked or unreadable says nothing of its content.


def schema(path: Path) -> str | None:
    """The revision of MLflow's tables, which changes with MLflow's releases."""
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(path, timeout=BUSY_SECONDS)) as connection:
        return next((str(row[0]) for row in connection.execute("SELECT version_num FROM alembic_version")), None)
    return None


def set_aside(path: Path, suffix: str) -> Path:
    """Rename the file, and keep any that was set aside earlier."""
    names = itertools.chain([suffix], (f"{suffix}-{number}" for number in itertools.count(2)))
    return path.replace(next(kept for name in names if not (kept := Path(f"{path}.{name}")).exists()))


def follow_move(path: Path) -> None:
    """MLflow stores where artifacts lie as absolute paths, and has no call that changes them."""
    with closing(sqlite3.connect(path, timeout=BUSY_SECONDS)) as connection, connection:
        for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
            for row, stored in connection.execute(f"SELECT rowid, {column} FROM {table}").fetchall():
                _, ours, rest = (stored or "").rpartition(f"/{ARTIFACTS}/")
                if ours and (moved := f"{artifact_root(path)}/{rest}") != stored:
                    connection.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", (moved, row))


def change_owner(path: Path, old: str, new: str) -> None:
    """Let a folder whose id has changed keep the runs in its own database."""
    if path.exists():
        with suppress(sqlite3.Error), closing(sqlite3.connect(path, timeout=BUSY_SECONDS)) as connection, connection:
            connection.execute("UPDATE tags SET value = ? WHERE key = ? AND value = ?", (new, OWNER, old))


def artifact_root(path: Path) -> str:
    return path.with_name(ARTIFACTS).as_uri()
