"""A JSON Lines file that only grows, and that can be taken up again after any crash."""

import contextlib
import logging
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gym_core import jsonio
from gym_core.files import replacing

log = logging.getLogger(__name__)


class Journal:
    """A row is handed to the operating system before `append` returns, so killing the process cannot lose it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o666)
        self.size = os.fstat(self._file).st_size

    def append(self, line: bytes) -> None:
        try:
            written = os.write(self._file, line)
            while written < len(line):
                written += os.write(self._file, line[written:])
        except OSError:
            with contextlib.suppress(OSError):  # On a full disk, leave no half row behind.
                os.ftruncate(self._file, self.size)
            raise
        self.size += written

    def read(self, offset: int, length: int) -> bytes:
        return os.pread(self._file, length, offset)

    @property
    def is_intact(self) -> bool:
        """False if another program has cut the open file short, or added to it."""
        return os.fstat(self._file).st_size == self.size

    @property
    def is_in_place(self) -> bool:
        """False if the path has been removed, or now leads to another file."""
        try:
            return os.path.samestat(os.fstat(self._file), self.path.stat())
        except (FileNotFoundError, NotADirectoryError):
            return False

    def continue_at(self, path: Path) -> None:
        """Copy the open file to this path, and append there from now on."""
        with replacing(path) as copy:
            while chunk := self.read(copy.tell(), 2**20):
                copy.write(chunk)
        old, self._file, self.path = self._file, os.open(path, os.O_RDWR | os.O_APPEND), path
        os.close(old)

    def sync(self) -> None:
        os.fsync(self._file)

    def close(self, durably: bool = True) -> None:
        try:
            if durably:
                self.sync()
        finally:
            os.close(self._file)


def recover(path: Path, unreadable: Path) -> Iterator[dict[str, Any]]:
    """Yield a journal's rows, then mend it. Lines that are no JSON object move to `unreadable`."""
    if not path.exists():
        return
    damage: list[tuple[int, int]] = []
    size, line = 0, b"\n"
    with path.open("rb") as file:
        for line in file:
            if row := _parse(line):
                yield row
            elif line.strip():
                damage.append((size, len(line)))
            size += len(line)
    if damage:
        _set_aside(path, damage, unreadable)
        log.warning("Moved %d torn or damaged line(s) of %s to %s.", len(damage), path, unreadable)
    if not line.endswith(b"\n") and not (damage and sum(damage[-1]) == size):
        with path.open("ab") as file:
            file.write(b"\n")


def _parse(line: bytes) -> dict[str, Any] | None:
    try:
        row = jsonio.loads(line)
    except ValueError:
        return None
    return row if isinstance(row, dict) else None


def _set_aside(path: Path, damage: list[tuple[int, int]], unreadable: Path) -> None:
    with path.open("rb") as file:
        with unreadable.open("ab") as out:
            for start, length in damage:
                file.seek(start)
                out.write(file.read(length).rstrip(b"\n") + b"\n")
        if len(damage) == 1 and not file.read(1):  # The usual case needs no room for a copy.
            os.truncate(path, damage[0][0])
            return
        file.seek(0)
        with replacing(path) as out:
            for start, length in damage:
                while gap := start - file.tell():
                    out.write(file.read(min(gap, 2**20)))
                file.seek(length, os.SEEK_CUR)
            shutil.copyfileobj(file, out)
