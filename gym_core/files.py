"""Whole files: writing one so that it appears at once or not at all, and hashing one."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO


@contextmanager
def replacing(path: Path, durably: bool = True) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block has ended well and, `durably`, its bytes are on disk."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        with draft.open("wb") as file:
            yield file
            if durably:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, value: Any, durably: bool = True) -> None:
    """Indented, for people to read."""
    with replacing(path, durably) as file:
        file.write(json.dumps(value, indent=2).encode() + b"\n")


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
