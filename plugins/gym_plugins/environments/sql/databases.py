"""Opening a task's databases in the main process. Only the task's SQL runs here, never the model's."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from gym_plugins.environments.sql.runner import build

_SUFFIXES = (".sqlite", ".sqlite3", ".db")


def file_of(database: str) -> Path | None:
    """Return the path of a database that is given as a file, or None if it is given as a SQL script."""
    return Path(database).expanduser() if database.endswith(_SUFFIXES) and "\n" not in database else None


def schema_of(database: str) -> str:
    with connect(database) as connection:
        rows = connection.execute(
            "SELECT sql FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
        )
        return "\n".join(f"{sql};" for (sql,) in rows)


@contextlib.contextmanager
def connect(database: str) -> Iterator[sqlite3.Connection]:
    """Open a database. Raises `ValueError` if it cannot be used."""
    path = file_of(database)
    if path:
        log = Path(f"{path.resolve()}-wal")
        if log.is_file() and log.stat().st_size:
            raise ValueError(
                f"'database' {path} has changes in {log.name}, which queries would not see. "
                "Close what has it open, or run PRAGMA wal_checkpoint(TRUNCATE) on it"
            )
    try:
        connection = (
            sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro&immutable=1", uri=True) if path else build(database)
        )
        connection.execute("SELECT 1 FROM sqlite_master")
    except sqlite3.Error as error:
        problem = f"{path} cannot be opened" if path else "does not run"
        raise ValueError(f"'database' {problem}: {error}") from None
    with contextlib.closing(connection):
        yield connection
