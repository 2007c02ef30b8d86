"""Writing rollouts in the order of their tasks, however they arrive, in bounded memory."""

import itertools
import operator
import os
import shutil
import tempfile
from array import array
from pathlib import Path
from typing import BinaryIO

from gym_core import jsonio
from gym_core.store.rows import ROLLOUT_INDEX, TASK_INDEX, Row

WINDOW_BYTES = 2**22


class Sorter:
    """A run's rows are nearly in order, so waiting in a window puts most files right. Others take a second pass."""

    def __init__(self, file: BinaryIO) -> None:
        """`file` is new, and has a name."""
        self._file = file
        self._waiting: list[tuple[int, bytes]] = []
        self._waiting_bytes = 0
        self._keys = array("q")
        self._starts = array("q", [0])

    def add(self, row: Row) -> None:
        line = jsonio.dump_line(row)
        self._waiting.append(((row[TASK_INDEX] << 32) + row[ROLLOUT_INDEX], line))
        self._waiting_bytes += len(line)
        if self._waiting_bytes > 2 * WINDOW_BYTES:
            self._release(len(self._waiting) // 2 + 1)

    def finish(self) -> None:
        self._release(len(self._waiting))
        if all(map(operator.le, self._keys, self._keys[1:])):
            return
        file, path, starts = self._file, Path(self._file.name), self._starts
        file.flush()
        with tempfile.TemporaryFile(dir=path.parent) as copy:  # The usual place for temporary files may be memory.
            with path.open("rb") as written:
                shutil.copyfileobj(written, copy, 2**20)
            copy.flush()
            file.seek(0)
            order = sorted(range(len(self._keys)), key=self._keys.__getitem__)
            file.writelines(os.pread(copy.fileno(), starts[row + 1] - starts[row], starts[row]) for row in order)

    def _release(self, count: int) -> None:
        self._waiting.sort()
        lines = [line for _, line in self._waiting[:count]]
        self._keys.extend([key for key, _ in self._waiting[:count]])
        self._starts.extend(itertools.accumulate(map(len, lines), initial=self._starts.pop()))
        self._waiting_bytes -= self._file.write(b"".join(lines))
        del self._waiting[:count]
