"""Opening a database and querying it read-only. This file is also the program that runs in the sandbox.

It reads a job as a line of JSON and writes a line once the database is open. Only then does it read the query, so
that a failure to open cannot be the query's fault. It then writes a line with the rows or an error.
"""

import contextlib
import itertools
import json
import resource
import sqlite3
import sys
from collections.abc import Iterator
from typing import Any

_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)


def build(script: str) -> sqlite3.Connection:
    """Create a database in memory by running a script. The script cannot open any file."""
    connection = sqlite3.connect(":memory:")
    connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    connection.executescript(script)
    return connection


def query(connection: sqlite3.Connection, sql: str) -> sqlite3.Cursor:
    connection.text_factory = lambda data: data.decode(errors="replace")
    connection.execute("PRAGMA query_only = ON")
    connection.set_authorizer(_authorize)
    try:
        cursor = connection.execute(sql)
    finally:
        connection.set_authorizer(None)
    if cursor.description is None:
        raise sqlite3.OperationalError("this is not a query")
    return cursor


def _authorize(action: int, table: str | None, *_: str | None) -> int:
    # SQLite asks to update its schema table when it sets up a function such as json_each.
    allowed = action in _READING or (action == sqlite3.SQLITE_UPDATE and table == "sqlite_master")
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def rows_of(cursor: sqlite3.Cursor) -> Iterator[list[Any]]:
    """Yield a query's rows as JSON can hold them: a blob becomes a list that holds its hex digits."""
    for row in cursor:
        yield [[value.hex()] if isinstance(value, bytes) else value for value in row]


def main() -> None:
    job = json.loads(sys.stdin.readline())
    with contextlib.suppress(ValueError, OSError):  # macOS refuses this limit.
        resource.setrlimit(resource.RLIMIT_AS, (job["memory"], job["memory"]))
    connection = build(job["script"]) if job["script"] else sqlite3.connect("file:database?immutable=1", uri=True)
    print("open", flush=True)
    result: Any
    try:
        cursor = query(connection, json.loads(sys.stdin.readline()))
        result = {"columns": len(cursor.description), "rows": list(itertools.islice(rows_of(cursor), job["most"]))}
    except (sqlite3.Error, ValueError, MemoryError) as error:
        result = {"error": (str(error) or "out of memory")[:300]}
    print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
