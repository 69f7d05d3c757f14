"""Looking after an SQLite store, for which MLflow's client has no calls. All use of its private API is here."""

import functools
import itertools
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

OWN = "mlflow.db"  # A run folder's own store.
OWNER = "deyo_run"  # The tag that holds the id of a run's folder.
ARTIFACTS = "mlflow-artifacts"  # Beside the database.
BUSY_SECONDS = 20


def prepare(path: Path | None, own: bool, tell: Callable[[str], None]) -> None:
    """Call before MLflow opens a database. `path` is None for a database server. An `own` file may be rebuilt."""
    import sqlalchemy
    from mlflow.store.db import utils
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    utils.MAX_RETRY_COUNT = 1  # A database server that is down would take 100 s to say so.
    if path and own and path.exists():
        if is_damaged(path):
            tell(f"{path} is damaged, so it is rebuilt. The old file is {_set_aside(path, 'damaged')}.")
        elif _schema(path) != utils._get_latest_schema_revision():
            kept = _set_aside(path, "old")
            tell(f"{path} was written by another version of MLflow, so it is rebuilt. The old file is {kept}.")
    if path and not path.exists():
        create(path, blank())
    if path and own:
        _follow_move(path)
        for engine in SqlAlchemyStore._engine_map.values():  # Their connections may lead to a replaced file.
            engine.dispose()
        sqlalchemy.event.listen(sqlalchemy.Engine, "connect", _write_quickly)


def web_app(uri: str) -> Any:
    """What `mlflow server` serves for this store, as an ASGI application. It runs no jobs."""
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    from mlflow.server.fastapi_app import app
    from mlflow.server.handlers import initialize_backend_stores

    initialize_backend_stores(uri, uri, "mlflow-artifacts:/")
    return app


@functools.cache
def blank() -> bytes:
    """A new database, built in memory. MLflow builds it on the disk, which is slow, and a kill leaves it unusable."""
    from mlflow.store.db.utils import _initialize_tables
    from sqlalchemy import StaticPool, create_engine

    with closing(sqlite3.connect(":memory:")) as memory:
        _initialize_tables(create_engine("sqlite://", creator=lambda: memory, poolclass=StaticPool))
        return memory.serialize()


def create(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_bytes(content)
        if not path.exists():  # Drivers of other run folders may share the file, and one may have been faster.
            for suffix in ("-journal", "-wal", "-shm"):  # SQLite would replay these into the new database.
                path.with_name(path.name + suffix).unlink(missing_ok=True)
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def is_damaged(path: Path) -> bool:
    try:
        with _opened(path) as connection:
            sound = connection.execute("PRAGMA quick_check").fetchall() == [("ok",)]
            # MLflow adds its default experiment last, so a database without any was never finished.
            return not (sound and connection.execute("SELECT count(*) FROM experiments, alembic_version").fetchone()[0])
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return True
        raise  # A file that is locked or unreadable may well be sound.


def change_owner(path: Path, old: str, new: str) -> None:
    """Let a folder whose id has changed keep the runs in its own database."""
    if path.exists():
        with suppress(sqlite3.Error), _opened(path) as connection:
            connection.execute("UPDATE tags SET value = ? WHERE key = ? AND value = ?", (new, OWNER, old))


def artifact_root(path: Path) -> str:
    return path.with_name(ARTIFACTS).as_uri()


@contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(path, timeout=BUSY_SECONDS)) as connection, connection:
        yield connection


def _schema(path: Path) -> str:
    with _opened(path) as connection:
        return str(connection.execute("SELECT max(version_num) FROM alembic_version").fetchone()[0])


def _set_aside(path: Path, suffix: str) -> Path:
    """Rename the file, and keep any that was set aside earlier."""
    names = itertools.chain([suffix], (f"{suffix}-{number}" for number in itertools.count(2)))
    return path.replace(next(kept for name in names if not (kept := Path(f"{path}.{name}")).exists()))


def _follow_move(path: Path) -> None:
    """MLflow stores the artifacts' absolute paths, and has no call that changes them."""
    with _opened(path) as connection:
        for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
            for row, stored in connection.execute(f"SELECT rowid, {column} FROM {table}").fetchall():
                _, ours, rest = (stored or "").rpartition(f"/{ARTIFACTS}/")
                if ours and (moved := f"{artifact_root(path)}/{rest}") != stored:
                    connection.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", (moved, row))


def _write_quickly(connection: sqlite3.Connection, _: object) -> None:
    """Do not wait for the disk. That is safe against a kill, and a file that a power cut damages is rebuilt."""
    connection.execute("PRAGMA synchronous = OFF")
