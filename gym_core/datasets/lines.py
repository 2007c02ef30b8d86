"""The text of a task file, with a count of lines for error messages."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TextIO

from gym_core.errors import GymError

MAX_ROW_CHARS = 64 * 2**20


class Lines:
    """Lines end at LF, CRLF or CR only, never at U+2028 or U+0085."""

    def __init__(self, file: TextIO, path: Path, on_fault: Callable[[str], None] | None = None) -> None:
        self.path = path
        self.number = 0
        """How many whole lines have been read."""
        self._file = file
        self._on_fault = on_fault

    def read(self, most: int = MAX_ROW_CHARS + 1) -> str:
        """The rest of the line, or its next `most` characters. Empty at the end of the file."""
        try:
            text = self._file.readline(most)
        except UnicodeDecodeError as error:
            line = self.number + 1 + error.object[: error.start].count(b"\n")
            raise self.error(line, "this is not UTF-8 text. Save the file as UTF-8.") from None
        self.number += text.endswith("\n")
        return text

    def whole(self, start: str = "") -> Iterator[tuple[int, str]]:
        """The remaining lines with their numbers. `start` is what the last `read` gave."""
        number = self.number + (not start.endswith("\n"))
        line = start if start.endswith("\n") else start + self.read()
        while line:
            if len(line) > MAX_ROW_CHARS:
                raise self.too_long(number)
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
        return self.error(number, f"the row is longer than the limit of {MAX_ROW_CHARS >> 20} MB.")
