"""Rows from JSON Lines, or from one JSON array. The content decides which, whatever the file is called."""

import json
import re
from collections.abc import Iterator
from typing import Any

from gym_core import jsonio
from gym_core.datasets.lines import MAX_ROW_CHARS, Lines
from gym_core.datasets.rows import PARAMS, is_stamped

_CHUNK = 2**16
_SPACE = re.compile(r"\s*")
_FIRST_FIELDS = (PARAMS, "task_id")
_OUR_BEGINNINGS = tuple(f'{{"{name}":' for name in _FIRST_FIELDS)
"""How the long rows that we write begin. Only such a line is read past the limit, to look for our stamp on it."""


def task_line(row: dict[str, Any]) -> bytes:
    """Return a stamped row as a line that `read_json` takes at any length."""
    line = jsonio.dump_line(row)
    if len(line) <= MAX_ROW_CHARS:
        return line
    return jsonio.dump_line({name: row[name] for name in _FIRST_FIELDS if name in row} | row)


def read_json(lines: Lines) -> Iterator[tuple[str, dict[str, Any]]]:
    while (start := lines.read(_CHUNK)).isspace():
        pass
    values = _Array(lines, start).values() if start.lstrip().startswith("[") else _one_per_line(lines, start)
    for number, value in values:
        if isinstance(value, dict):
            yield f"line {number}", value
        else:
            lines.reject(number, 'a row should be a JSON object, such as {"input": "...", "answer": "..."}.')


def _one_per_line(lines: Lines, start: str) -> Iterator[tuple[int, Any]]:
    for number, line in lines.whole(start, _OUR_BEGINNINGS):
        # Files that were joined with `cat` have a byte-order mark at the start of each.
        if text := line.lstrip("\ufeff").strip():
            try:
                value = jsonio.loads(text)
            except ValueError as error:
                lines.reject(number, _diagnose(text, error, line.index(text[0])))
                continue
            if len(line) > lines.limit and not is_stamped(value):
                raise lines.too_long(number)
            yield number, value


def _diagnose(text: str, error: ValueError, offset: int = 0) -> str:
    if text.startswith("```"):
        return "this is a Markdown code fence. Remove the lines with ```."
    if text.startswith(("//", "#", "/*")):
        return "JSON has no comments. Remove this one."
    if text == "{":
        return "an object is spread over several lines. Put each row on one line, or all rows in a JSON array."
    if not isinstance(error, json.JSONDecodeError):
        return f"{error}."
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :].lstrip()
    if after == "," or (before.endswith(",") and after.startswith(("}", "]"))):
        return "JSON allows no comma after the last item. Remove it."
    return f"not valid JSON: {error.msg.removesuffix(' at')} at column {offset + error.colno}."


class _Array:
    """Reads the elements of an array while holding little more than one of them."""

    def __init__(self, lines: Lines, start: str) -> None:
        self._lines = lines
        self._text = start
        self._at = 0
        self._line = lines.number + (not start.endswith("\n"))
        self._dropped = 0
        """The characters before `_text` on its first line."""
        self._decoder = json.JSONDecoder()

    def values(self) -> Iterator[tuple[int, Any]]:
        self._take("[")
        while self._peek() != "]":
            yield self._line, self._value()
            if self._peek() != "]":
                self._take(",")
        self._take("]")
        if self._peek():
            raise self._lines.error(self._line, "there is more after the array. Each row should be a JSON object.")

    def _take(self, char: str) -> None:
        if (found := self._peek()) != char:
            problem = "a comma or ] should come here." if found else "the file ends before its array does."
            raise self._lines.error(self._line, f"not valid JSON: {problem}")
        self._advance(self._at + 1)

    def _peek(self) -> str:
        while True:
            space = _SPACE.match(self._text, self._at)
            self._advance(space.end() if space else self._at)
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _value(self) -> Any:
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                # A value that is only cut off fails near the end of the text, or at the start of its last string.
                cut_off = error.pos >= len(self._text) - 16 or error.msg.startswith("Unterminated")
                if cut_off and self._read_more():
                    continue
                number = self._line + error.doc.count("\n", self._at, error.pos)
                offset = self._dropped if error.lineno == 1 else 0
                raise self._lines.error(number, _diagnose(error.doc[error.pos :][:80], error, offset)) from None
            except (RecursionError, ValueError):
                raise self._lines.error(self._line, "the JSON is nested too deeply, or has a huge number.") from None
            if end - self._at > self._lines.limit:
                raise self._lines.too_long(self._line)
            self._advance(end)
            return value

    def _advance(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        """Double the unread text, so that a long element is parsed only a few times."""
        unread = len(self._text) - self._at
        if unread > self._lines.limit:
            raise self._lines.too_long(self._line)
        wanted = max(_CHUNK, unread)
        chunks = []
        while wanted > 0 and (chunk := self._lines.read(wanted)):
            chunks.append(chunk)
            wanted -= len(chunk)
        if chunks:
            newline = self._text.rfind("\n", 0, self._at)
            self._dropped = self._dropped + self._at if newline < 0 else self._at - newline - 1
            self._text, self._at = self._text[self._at :] + "".join(chunks), 0
        return bool(chunks)
