"""The SQLite file that holds a run's index. It is a cache: it lies in the cache folder, and can always be rebuilt.

A rollout's key is its kind followed by its place. A kind is all that the filters ask about, but for the task and the
text. So the rollouts of one kind are a range of keys, in both tables, in the order in which they are listed. A filter
picks among a few dozen kinds and reads the start of each range, however long the run is.
"""

import contextlib
import hashlib
import logging
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from gym_core.errors import GymError

log = logging.getLogger(__name__)

FORMAT_VERSION = 4
"""Also of what is kept in it: `words.tokens_of`, `transcript.heading` and the overview."""

REPEAT_BITS, PLACE_BITS = 20, 44
"""A place is a task's index followed by a repeat's."""

_TABLES = """
CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value BLOB);
CREATE TABLE IF NOT EXISTS kinds (
    id INTEGER PRIMARY KEY, environment TEXT, outcome TEXT, stop_reason TEXT, cause TEXT, band TEXT,
    count INTEGER DEFAULT 0, lowest REAL, highest REAL,
    UNIQUE (environment, outcome, stop_reason, cause, band)
);
CREATE TABLE IF NOT EXISTS rollouts (
    key INTEGER PRIMARY KEY, place INTEGER UNIQUE, failed INTEGER, start INTEGER, task_id TEXT, reward REAL, name TEXT
);
CREATE TABLE IF NOT EXISTS lines (place INTEGER PRIMARY KEY, line BLOB);
CREATE TABLE IF NOT EXISTS unread (key INTEGER PRIMARY KEY);  -- The rollouts that are not in `words` yet.
CREATE TABLE IF NOT EXISTS copies (start INTEGER PRIMARY KEY);  -- The rows that repeat an earlier scored rollout.
CREATE INDEX IF NOT EXISTS by_name ON rollouts (name);
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5 (text, content='', columnsize=0, tokenize="ascii tokenchars '_'");
"""


def database_file(cache: Path, rollouts: Path) -> Path:
    name = hashlib.sha256(os.fsencode(rollouts.resolve())).hexdigest()[:24]
    return cache / "view" / f"{name}.v{FORMAT_VERSION}.sqlite"


def open_database(cache: Path, rollouts: Path) -> sqlite3.Connection:
    """Its caller sees to it that one thread uses it at a time."""
    file = database_file(cache, rollouts)
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            return _connect(str(file))
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode not in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
                raise
            file.unlink()
            return _connect(str(file))
    except (OSError, sqlite3.DatabaseError) as error:
        if "fts5" in str(error):
            raise GymError("The viewer needs SQLite's FTS5, and this Python was built without it.") from None
        log.warning("Cannot keep an index in %s (%s), so it lasts only until the viewer stops.", file.parent, error)
        return _connect("")


@contextlib.contextmanager
def writing(database: sqlite3.Connection) -> Iterator[None]:
    """A transaction that has the file to itself, since two viewers may show the same run."""
    with database:
        database.execute("BEGIN IMMEDIATE")
        yield


def clear(database: sqlite3.Connection) -> None:
    for table in ("notes", "kinds", "rollouts", "lines", "unread", "copies"):
        database.execute(f"DELETE FROM {table}")
    database.execute("INSERT INTO words (words) VALUES ('delete-all')")


def _connect(name: str) -> sqlite3.Connection:
    database = sqlite3.connect(name, timeout=60, isolation_level=None, check_same_thread=False)
    try:
        database.executescript(_TABLES)
    except sqlite3.Error:
        database.close()
        raise
    return database
