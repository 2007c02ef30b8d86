"""A JSON Lines file that `datasets` can load, however long it is."""

import json
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from gym_core import GymError

_HEAD_BYTES = 5_000_000


def write_rows(rows: Iterable[dict[str, Any]], path: Path, left_out: Counter[str]) -> dict[str, Any]:
    """Write the rows, with those that show a new key or type, such as the first with a tool call, at the top.

    `datasets` takes a file's schema from its first 10 MB, and refuses a later row with another key or type.
    """
    count, shapes = 0, set[tuple[str, type]]()
    with path.open("wb") as head, tempfile.TemporaryFile() as rest:
        for row in rows:
            new = set(_shapes(row)) - shapes if head.tell() < _HEAD_BYTES else set()
            shapes |= new
            file = head if new else rest
            file.write(encoded(row) + b"\n")
            count += 1
        rest.seek(0)
        shutil.copyfileobj(rest, head)
    if not count:
        reasons = ", ".join(f"{number} {reason}" for reason, number in left_out.items())
        raise GymError(f"No rollout is fit to export. Left out: {reasons or 'none'}.")
    return {"rows": count, "left_out": dict(left_out)}


def encoded(value: Any) -> bytes:
    """Return a value as JSON. Half of a surrogate pair, which no tokenizer takes, becomes a question mark."""
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")


def _shapes(value: Any, path: str = "") -> Iterator[tuple[str, type]]:
    yield path, type(value)
    if isinstance(value, dict):
        for key, child in value.items():
            yield from _shapes(child, f"{path}.{key}")
    elif isinstance(value, list):
        for child in value:
            yield from _shapes(child, f"{path}[]")
