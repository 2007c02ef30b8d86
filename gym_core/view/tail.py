"""Following a JSON Lines file of a run that may still be writing it."""

import hashlib
import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path

from gym_core.store.files import read_lines
from gym_core.store.rows import StoredRow
from gym_core.store.stored import StoredRun, check_torn_line, foreign_line

_SAMPLE = 4096


@dataclass
class Tail:
    """How far a file has been read, and what tells whether it is still that file."""

    offset: int = 0
    lines: int = 0
    seen: str = ""
    """The file's `stamp` when its end was last reached."""
    sample: str = ""
    """A hash of the first and the last bytes that were read."""

    def is_stale(self, file: Path) -> bool:
        """Whether the file was replaced or rewritten, and did not just grow."""
        if not self.offset or (now := stamp(file)) == self.seen:
            return False
        # A write that leaves the size as it was has changed something in place.
        rewritten = now.rpartition(":")[0] == self.seen.rpartition(":")[0]
        return rewritten or self._sample(file) != self.sample

    def rows(self, run: StoredRun, file: Path, end: float = math.inf) -> Generator[tuple[int, StoredRow], None, None]:
        """The new rows before `end`, with their offsets. A line that is still being written is left for later."""
        before, self.seen = stamp(file), ""
        try:
            if before:
                yield from self._read(run, file, end)
            self.seen = before
        finally:
            self.sample = self._sample(file)

    def _read(self, run: StoredRun, file: Path, end: float) -> Iterator[tuple[int, StoredRow]]:
        for offset, line, row in read_lines(file, self.offset):
            if offset >= end:
                return
            number, is_whole = self.lines + 1, line.endswith(b"\n")
            if isinstance(row, ValueError):
                may_become_a_row = not is_whole and (offset or b'{"'.startswith(line[:2]))
                if line.strip() and not may_become_a_row:
                    check_torn_line(file, number, line)
                if not is_whole:
                    return
            elif row is None or not _is_rollout(row, scored=file == run.path):
                raise foreign_line(file, number)
            self.offset, self.lines = offset + len(line), self.lines + is_whole
            if isinstance(row, StoredRow):
                yield offset, row

    def _sample(self, file: Path) -> str:
        try:
            with file.open("rb") as data:
                first = data.read(min(self.offset, _SAMPLE))
                data.seek(max(0, self.offset - _SAMPLE))
                last = data.read(min(self.offset, _SAMPLE))
            return f"{file.stat().st_ino}:{hashlib.sha256(first + last).hexdigest()}"
        except FileNotFoundError:
            return ""


def stamp(file: Path) -> str:
    """Changes whenever the file does. Empty if there is none."""
    try:
        status = file.stat()
    except FileNotFoundError:
        return ""
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"


def size_of(file: Path) -> int:
    return file.stat().st_size if file.is_file() else 0


def _is_rollout(row: StoredRow, scored: bool) -> bool:
    return row.has_key and (isinstance(row.get("reward"), int | float) if scored else row.is_failure)
