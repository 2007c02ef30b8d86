"""Opening and checking a task's databases in the main process. Only the task's SQL runs here, never the model's."""

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

from gym_plugins.environments.sql.runner import build, query

_SUFFIXES = (".sqlite", ".sqlite3", ".db")
_MAX_STEPS = 200_000_000


def file_of(database: str) -> Path | None:
    """Return the path of a database that is given as a file, or None if it is given as a SQL script."""
    return Path(database).expanduser() if database.endswith(_SUFFIXES) and "\n" not in database else None


def schema_of(database: str) -> str:
    with _connect(database) as connection:
        rows = connection.execute(
            "SELECT sql FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
        )
        return "\n".join(f"{sql};" for (sql,) in rows)


def check_reference(databases: Sequence[str], reference: str) -> None:
    """Raise `ValueError` for a reference query that does not run or gives no rows. On a file, it is only compiled."""
    has_rows = False
    for database in databases:
        with _connect(database) as connection:
            try:
                cursor = query(connection, f"EXPLAIN {reference}" if file_of(database) else reference)
                has_rows |= cursor.fetchone() is not None
            except sqlite3.Error as error:
                raise ValueError(f"'answer' should be one query that runs on the database: {error}") from None
    if not has_rows:
        raise ValueError("'answer' gives no rows, so any query that finds nothing would pass")


@contextlib.contextmanager
def _connect(database: str) -> Iterator[sqlite3.Connection]:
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
        connection.set_progress_handler(lambda: 1, _MAX_STEPS)
        yield connection
