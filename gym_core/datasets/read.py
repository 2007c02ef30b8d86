"""Reading a file of rows, one at a time. The content tells JSON Lines from one JSON array, whatever the file's name."""

import gzip
import importlib.util
import io
import itertools
import json
import logging
import os
import re
import sys
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from gym_core import jsonio
from gym_core.errors import GymError
from gym_core.store.files import IMAGE_REFERENCE, image_reader
from gym_core.store.rows import PARAMS, Row, is_stamped

log = logging.getLogger(__name__)

_IMAGE_REFERENCE = IMAGE_REFERENCE.decode()
MAX_ROW_CHARS = 64 * 2**20
"""The longest row in a user's task file. A longer one most likely means that the file has another format."""

MOST_SHOWN = 20
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SAMPLE_ROWS = 1000
_CHUNK = 2**16
_SPACE = re.compile(r"\s*")
_OPEN_OBJECT = re.compile(r'\s*\{\s*(?:"[^"]*"\s*:.*[,\[{]\s*)?', re.DOTALL)
"""Matches the first line of an object that goes on in the next."""
_LISTS_OF_ROWS = ("data", "rows", "tasks", "examples", "questions", "problems", "items", "records", "samples")
_FIRST_FIELDS = (PARAMS, "task_id")
_OUR_BEGINNINGS = tuple(f'{{"{name}":' for name in _FIRST_FIELDS)
"""How the long rows that we write begin. Only such a line is read past the limit, to look for our stamp on it."""
Placed = tuple[str, Row]
"""A row and its place, such as "line 3"."""


class Reading:
    """A user's tasks, in a file or in memory, and what had to be decided in order to read them."""

    def __init__(self, tasks: Path | Iterable[Any], columns: Collection[str] = ()) -> None:
        self.separator: str | None = None
        """A table's separator, which is "" for a workbook. It is None for rows whose values have types."""
        self.dates_among_numbers: set[str] = set()
        """The dates in a workbook's columns that have numbers too."""
        self._tasks = tasks
        self._columns = columns
        self._notes: dict[str, None] = {}
        self._reported = 0

    def note(self, decision: str) -> None:
        self._notes[decision] = None

    def report(self, name: str) -> None:
        """Say in one line how the tasks were read, if there is anything new to say."""
        if len(self._notes) > self._reported:
            self._reported = len(self._notes)
            log.info("Read %s with %s.", name, ", ".join(self._notes))

    def sample(self) -> list[Row]:
        """Return the first rows, or none if they can be read only once."""
        rows: list[Row] = []
        if isinstance(self._tasks, Sequence):
            rows += (dict(row) for row in self._tasks[:_SAMPLE_ROWS] if isinstance(row, Mapping))
        elif isinstance(self._tasks, Path) and self._tasks.is_file():
            with suppress(GymError):  # The run reports a fault when it comes to it.
                again = read_placed(self._tasks, self._columns, lambda fault: None, reading=Reading(self._tasks))
                rows.extend(row for _, row in itertools.islice(again, _SAMPLE_ROWS))
        return rows


def read_rows(path: str | os.PathLike[str]) -> Iterator[Row]:
    """Stream the rows of a JSON Lines, JSON array, CSV, TSV, workbook or Parquet file. Text may be gzipped.

    A row may have any size. A fault raises `GymError`, which names the file and the line.
    """
    return (row for _, row in read_placed(Path(path), is_limited=False))


def read_placed(
    path: Path,
    columns: Collection[str] = (),
    on_fault: Callable[[str], None] | None = None,
    *,
    is_limited: bool = True,
    reading: Reading | None = None,
) -> Iterator[Placed]:
    """Yield each row of a file with its place. `is_limited` applies the size limit of a user's task file.

    `columns` are names that a table is expected to have: they find its header, and fix their spelling in it. With
    `on_fault`, a row that cannot be read is reported to it and skipped, if the next can still be found. With `reading`,
    the file holds tasks, which may then be a list inside one JSON object.
    """
    suffix = format_suffix(path.name).removesuffix(".gz")
    try:
        if suffix == ".parquet":
            yield from _read_parquet(path)
            return
        if suffix in WORKBOOKS:
            from gym_core.datasets.table_rows import read_workbook

            yield from read_workbook(path, columns, on_fault, reading or Reading(path))
            return
        if suffix == ".numbers":
            raise GymError(f"{path} is a file of Apple's Numbers. Export it as Excel or CSV.")
        if suffix in (".7z", ".bz2", ".tar", ".tgz", ".xz", ".zip", ".zst"):
            raise GymError(f"{path} is an archive. Unpack it, or compress the task file with gzip.")
        with _open_text(path) as file:
            lines = Lines(file, path, on_fault, is_limited, reading)
            while (start := lines.read(_CHUNK)).isspace():
                pass
            if suffix in (".csv", ".tsv") or (suffix in (".txt", ".tab") and start.lstrip()[:1] not in "[{`"):
                from gym_core.datasets.table_rows import read_table

                yield from read_table(lines, start, columns)
            else:
                yield from read_json(lines, start)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise GymError(f"{path} is not a whole gzip file ({error}). Fetch it again, or drop the .gz.") from None
    except OSError as error:
        raise GymError(f"Cannot read {path}: {error.strerror or error}.") from None


def format_suffix(name: str) -> str:
    """Return the part of a file's name that says how to read it, such as `.jsonl.gz`."""
    plain = name.lower().removesuffix(".gz")
    return Path(plain).suffix + name.lower().removeprefix(plain)


def require_reader(name: str) -> None:
    """Raise `GymError` if a file with this name needs a package that is not installed."""
    if format_suffix(name).removesuffix(".gz") == ".parquet" and not importlib.util.find_spec("pyarrow"):
        raise GymError(f'Reading {name} needs pyarrow. Install it with: pip install "gym-core[parquet]"')


def task_line(row: dict[str, Any]) -> bytes:
    """Return a stamped row as a line that `read_json` takes at any length."""
    line = jsonio.dump_line(row)
    if len(line) <= MAX_ROW_CHARS:
        return line
    return jsonio.dump_line({name: row[name] for name in _FIRST_FIELDS if name in row} | row)


class Faults:
    """Counts the faulty rows of a file and keeps the first few, for a check that goes on after a fault."""

    def __init__(self) -> None:
        self.count = 0
        self.first: list[str] = []

    def add(self, message: str) -> None:
        self.count += 1
        if self.count <= MOST_SHOWN:
            self.first.append(message)

    def lines(self) -> list[str]:
        if self.count > MOST_SHOWN:
            return [*self.first, f"and {self.count - MOST_SHOWN:,} more"]
        return list(self.first)

    @staticmethod
    def sentence(file: object, place: str, error: Exception) -> str:
        return f"{file}, {place}: {error}{'' if str(error).endswith(('.', '?')) else '.'}"


class Lines:
    """The numbered lines of a text file. They end at LF, CRLF or CR only, never at U+2028 or U+0085."""

    def __init__(
        self,
        file: TextIO,
        path: Path,
        on_fault: Callable[[str], None] | None,
        is_limited: bool,
        reading: Reading | None,
    ) -> None:
        self.path = path
        self.reading = reading
        self.limit = MAX_ROW_CHARS if is_limited else sys.maxsize - 1
        self.number = 0
        """How many whole lines have been read."""
        self._file = file
        self._on_fault = on_fault
        self._is_utf_8: bool | None = None
        """The first line that is not ASCII decides this."""

    def read(self, most: int | None = None) -> str:
        """Return the rest of the line, or its next `most` characters. At the end of the file, return ""."""
        try:
            text = self._file.readline(most or self.limit + 1)
            if not text.isascii():
                text = self._decoded(text)
        except UnicodeError:
            raise self.error(self.number + 1, "this is not UTF-8 text. Save the file as UTF-8.") from None
        self.number += text.endswith("\n")
        return text

    def _decoded(self, text: str) -> str:
        """Return a line that was read as UTF-8, with its bad bytes escaped, in the file's true encoding."""
        if self._is_utf_8 is not False:
            try:
                text.encode()
            except UnicodeError:
                if self._is_utf_8:
                    raise
            else:
                self._is_utf_8 = True
                return text
        from gym_core.encoding import from_windows_1252

        text = from_windows_1252(text.encode(errors="surrogateescape"))
        if self._is_utf_8 is None and self.reading:
            word = next(one for one in re.split(r'[ \t\n,;"]', text) if not one.isascii())
            self.reading.note(f"its text as Windows-1252 (as in {word[:30]!r})")
        self._is_utf_8 = False
        return text

    def whole(self, start: str = "", exempt: tuple[str, ...] = ()) -> Iterator[tuple[int, str]]:
        """Yield the remaining lines with their numbers. `start` is what the last `read` returned.

        A line that begins with one of `exempt` may pass the limit.
        """
        number = self.number + (not start.endswith("\n"))
        line = start if start.endswith("\n") else start + self.read()
        while line:
            if len(line) > self.limit:
                if not line.startswith(exempt):
                    raise self.too_long(number)
                if not line.endswith("\n"):
                    line += self.read(sys.maxsize)
            yield number, line
            number, line = number + 1, self.read()

    def error(self, number: int, problem: str) -> GymError:
        return GymError(f"{self.path}, line {number}: {problem}")

    def reject(self, number: int, problem: str) -> None:
        """Report a fault of one row to `on_fault`, so that reading can go on. Without an `on_fault`, raise it."""
        if self._on_fault is None:
            raise self.error(number, problem) from None
        self._on_fault(str(self.error(number, problem)))

    def too_long(self, number: int) -> GymError:
        return self.error(number, f"the row is longer than the limit of {self.limit >> 20} MB.")


def read_json(lines: Lines, start: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the rows of JSON text. `start` is the beginning of its first line that is not blank."""
    if lines.reading and start.lstrip().startswith("{"):
        yield from _read_object(lines, start, lines.reading)
    elif start.lstrip().startswith("["):
        yield from _objects(lines, _Array(lines, start).values())
    else:
        yield from _objects(lines, _one_per_line(lines, lines.whole(start, _OUR_BEGINNINGS)))


def _read_object(lines: Lines, start: str, reading: Reading) -> Iterator[Placed]:
    """Yield the rows of a file that is JSON Lines, or one object around a list of rows, such as `{"data": [...]}`."""
    numbered = lines.whole(start, _OUR_BEGINNINGS)
    top = [next(numbered)]
    whole: dict[str, Any] | None = None
    is_spread = bool(_OPEN_OBJECT.fullmatch(top[0][1])) and not top[0][1].rstrip().endswith("},")
    if is_spread:
        size = 0
        for number, line in numbered:
            top.append((number, line))
            if (size := size + len(line)) > lines.limit:
                raise lines.too_long(top[0][0])
    elif format_suffix(lines.path.name).removesuffix(".gz") not in (".jsonl", ".ndjson"):
        top += itertools.islice((one for one in numbered if one[1].strip()), 1)
    else:  # The only line of such a file is a row, whatever it holds.
        whole = {}
    try:
        whole = jsonio.loads("".join(line for _, line in top)) if whole is None else whole
    except ValueError as error:
        if is_spread and isinstance(error, json.JSONDecodeError) and error.msg != "Extra data":
            raise lines.error(top[0][0] + error.lineno - 1, _diagnose(error.doc[error.pos :][:80], error)) from None
    keys = _lists_of_rows(whole, is_spread) if whole else []
    if not (whole and keys):
        yield from _objects(lines, _one_per_line(lines, itertools.chain(top, numbered)))
        return
    if len(keys) > 1:
        raise GymError(f"{lines.path} has rows in both '{keys[0]}' and '{keys[1]}'. Keep one list in each file.")
    reading.note(f"the list in '{keys[0]}' as the rows")
    yield from ((f"row {number}", row) for number, row in enumerate(whole[keys[0]], 1))


def _lists_of_rows(whole: dict[str, Any], is_spread: bool) -> list[str]:
    """Return the keys of an object's lists of rows. It has none if it is a task itself."""
    from gym_core.datasets import names

    keys = [key for key, one in whole.items() if isinstance(one, list) and {type(row) for row in one} == {dict}]
    usual = [key for key in keys if key.casefold() in _LISTS_OF_ROWS]
    if names.Columns(whole).find([PARAMS, *names.CONVERSATIONS, *names.QUESTIONS, *names.REFERENCES]):
        return []
    return usual or (keys if is_spread else [])


def _objects(lines: Lines, values: Iterable[tuple[int, Any]]) -> Iterator[Placed]:
    for number, value in values:
        if isinstance(value, dict):
            yield f"line {number}", value
        else:
            lines.reject(number, 'a row should be a JSON object, such as {"input": "...", "answer": "..."}.')


def _one_per_line(lines: Lines, numbered: Iterable[tuple[int, str]]) -> Iterator[tuple[int, Any]]:
    images = None
    for number, line in numbered:
        # Files that were joined with `cat` have a byte-order mark at the start of each.
        if text := line.lstrip("\ufeff").strip():
            if _IMAGE_REFERENCE in text:  # The file is one of a run's. A task cannot be played without its image.
                images = images or image_reader(lines.path)
                text = images.restore(text.encode(), required=lines.reading is not None).decode()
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
    if error.msg.startswith("Invalid \\"):
        return (
            f"the backslash at column {offset + error.colno} is not valid JSON. Write each backslash twice: \\\\sqrt."
        )
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :].lstrip()
    if after == "," or (before.endswith(",") and after.startswith(("}", "]"))):
        return "JSON allows no comma after the last item. Remove it."
    return f"not valid JSON: {error.msg.removesuffix(' at')} at column {offset + error.colno}."


class _Array:
    """Reads the elements of a JSON array while holding little more than one of them.

    Each is decoded by the standard library, so it has the same value as on a line of its own, and an error has a line
    and a column. ijson gives no lines, and refuses NaN and a last comma.
    """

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


@contextmanager
def _open_text(path: Path) -> Iterator[TextIO]:
    """Open a file as UTF-8, UTF-16 or UTF-32. In UTF-8, bad bytes are escaped, for `Lines` to decode."""
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        encoding = json.detect_encoding(file.peek(4)[:4])
        with io.TextIOWrapper(file, encoding, "surrogateescape" if encoding.startswith("utf-8") else "strict") as text:
            yield text


def _read_parquet(path: Path) -> Iterator[Placed]:
    require_reader(str(path))
    import pyarrow
    import pyarrow.parquet

    try:
        batches = pyarrow.parquet.ParquetFile(path).iter_batches(batch_size=256)
        for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
            yield f"row {number}", {name: _without_nulls(value) for name, value in row.items()}
    except pyarrow.ArrowException as error:
        raise GymError(f"{path} is not a readable Parquet file: {error}") from None


def _without_nulls(value: Any) -> Any:
    """Remove the nulls with which Parquet gives a nested object every key that any row has."""
    if isinstance(value, dict):
        return {key: _without_nulls(child) for key, child in value.items() if child is not None}
    return [_without_nulls(child) for child in value] if isinstance(value, list) else value
