"""Writing a file so that it appears whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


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
