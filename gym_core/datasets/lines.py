"""The text of a task file, with a count of lines for error messages."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TextIO

from gym_core.errors import GymError

MAX_ROW_CHARS = 64 * 2**20
"""For a user's task file, where a longer row most likely means that the file is not what it seems."""


class Lines:
    """Lines end at LF, CRLF or CR only, never at U+2028 or U+0085."""

    def __init__(self, file: TextIO, path: Path, on_fault: Callable[[str], None] | None, is_limited: bool) -> None:
        self.path = path
        self.limit = MAX_ROW_CHARS if is_limited else sys.maxsize - 1
        self.number = 0
        """How many whole lines have been read."""
        self._file = file
        self._on_fault = on_fault

    def read(self, most: int | None = None) -> str:
        """The rest of the line, or its next `most` characters. Empty at the end of the file."""
        try:
            text = self._file.readline(most or self.limit + 1)
        except UnicodeDecodeError as error:
            line = self.number + 1 + error.object[: error.start].count(b"\n")
            raise self.error(line, "this is not UTF-8 text. Save the file as UTF-8.") from None
        self.number += text.endswith("\n")
        return text

    def whole(self, start: str = "", exempt: tuple[str, ...] = ()) -> Iterator[tuple[int, str]]:
        """The remaining lines with their numbers. `start` is what the last `read` gave.

        A line that begins with one of `exempt` may pass the limit.
        """
        number = self.number + (not start.endswith("\n"))
        line = start if start.endswith("\n") else start + self.read()
        while line:
            if len(line) > self.limit:
                if not line.startswith(exempt):
                    raise self.too_long(number)
                line += "" if line.endswith("\n") else self.read(sys.maxsize)
            yield number, line
            number, line = number + 1, self.read()

    def error(self, number: int, problem: str) -> GymError:
        return GymError(f"{self.path}, line {number}: {problem}")

    def reject(self, number: int, problem: str) -> None:
        """For a fault of one row, after which the others can still be read. Raises, unless there is an `on_fault`."""
        if self._on_fault is None:
            raise self.error(number, problem) from None
        self._on_fault(str(self.error(number, problem)))

    def too_long(self, number: int) -> GymError:
        return self.error(number, f"the row is longer than the limit of {self.limit >> 20} MB.")
