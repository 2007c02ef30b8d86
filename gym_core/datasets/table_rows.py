"""Rows from CSV, TSV and workbooks, as spreadsheets save them and people type them. Every value is text."""

import csv
import datetime
import itertools
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from gym_core.datasets import names, values
from gym_core.datasets.read import Lines, Reading
from gym_core.errors import GymError

_SEPARATORS = ",\t;|"
_LINES_TO_SEARCH = 30
_NAME = re.compile(r"[\w -]{1,100}")
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)

Record = tuple[int, list[str]]
"""The cells of a row that is not empty, and the number of the line or row on which it starts."""


class _Header(NamedTuple):
    """A candidate for a table's header. The greatest is the best."""

    known: int
    """How many of its cells are expected names."""
    is_filled: bool
    earliness: int
    """Minus the index of its row."""
    width: int


def read_table(lines: Lines, start: str, columns: Collection[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the rows of CSV text. `start` is the beginning of its first line that is not blank."""
    csv.field_size_limit(max(csv.field_size_limit(), lines.limit))  # The default, 128 KB, is less than some prompts.
    blank = lines.number - start.endswith("\n")
    texts = (text for _, text in lines.whole(start))
    top = list(itertools.islice(texts, _LINES_TO_SEARCH))
    found = {one: _find_header([line.split(one) for line in top], columns) for one in _SEPARATORS}
    separator = max(found, key=found.__getitem__)
    skipped = -found[separator].earliness
    if lines.reading:
        lines.reading.separator = separator
    records = _records(itertools.chain(top[skipped:], texts), separator, blank + skipped, lines)
    for number, row in _rows(records, columns, separator, lines.error, lines.reject):
        # For a run, `shapes` reads such a number by the rest of its column.
        numbers = filter(values.may_have_decimal_comma, row.values()) if separator == ";" and not lines.reading else ()
        if cell := next((one for one in numbers if "," in one), None):
            lines.reject(number, f"'{cell}' may have a decimal comma. Write a decimal point, or a space in a list.")
        else:
            yield f"line {number}", row


def read_workbook(
    path: Path, columns: Collection[str], on_fault: Callable[[str], None] | None, reading: Reading
) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the rows of the one visible sheet that has a table of tasks."""
    from python_calamine import CalamineError, SheetVisibleEnum, load_workbook

    def error(number: int, problem: str) -> GymError:
        return GymError(f"{path}, row {number}: {problem}")

    def reject(number: int, problem: str) -> None:
        if on_fault is None:
            raise error(number, problem)
        on_fault(str(error(number, problem)))

    try:
        with load_workbook(path) as book:
            visible = [one.name for one in book.sheets_metadata if one.visible == SheetVisibleEnum.Visible]
            sheets = {
                name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(False, preserve_errors=True)
                for name in visible
            }
    except CalamineError as cause:
        raise GymError(f"{path} is not a readable workbook ({cause}). Save it again, or as CSV.") from None
    texts = {name: [list(map(_cell_text, cells)) for cells in sheet] for name, sheet in sheets.items() if sheet}
    found = {name: _find_header(sheet[:_LINES_TO_SEARCH], columns) for name, sheet in texts.items()}
    if not found:
        return
    name = max(found, key=found.__getitem__)
    if others := [one for one in found if one != name and found[one].known >= min(found[name].known, 2)]:
        raise GymError(f"{path} has tables on the sheets '{name}' and '{others[0]}'. Hide or delete all but one.")
    if len(found) > 1:
        reading.note(f"the sheet '{name}' as the rows")
    reading.separator, skipped = "", -found[name].earliness
    for column in zip(*sheets[name][skipped:], strict=True):
        if any(type(cell) in (int, float) for cell in column):
            reading.dates_among_numbers.update(str(cell) for cell in column if type(cell) is datetime.date)
    records = ((number, cells) for number, cells in enumerate(texts[name], 1) if number > skipped and any(cells))
    yield from ((f"row {number}", row) for number, row in _rows(records, columns, "", error, reject))


def _cell_text(cell: object) -> str:
    if isinstance(cell, float):  # A spreadsheet keeps 15 digits, and stores 4 as 4.0.
        return f"{Decimal(f'{cell:.15g}'):f}"
    return _trimmed(str(getattr(cell, "value", cell)))  # An error's value is a text such as #N/A.


def _find_header(top: Sequence[Sequence[str]], columns: Collection[str]) -> _Header:
    """Return the first row that names the most expected columns."""
    known = {names.plain(name) for name in (*names.ALL, *columns)}
    best, widest = _Header(0, False, 0, 0), 0
    for index, record in enumerate(top):
        cells = [cell.strip(' "\n\xa0') for cell in record]
        count = len({names.plain(cell) for cell in cells if _NAME.fullmatch(cell) or cell in columns} & known)
        width = sum(map(bool, cells))
        if count == 1:  # It may be a row with the value "answer". A header is wider than the titles above it.
            count = int(width > widest)
        widest = max(widest, width)
        best = max(best, _Header(count, any(cells) and not record[0].startswith("sep="), -index, len(cells)))
    return best


def _rows(
    records: Iterator[Record],
    columns: Collection[str],
    separator: str,
    error: Callable[[int, str], GymError],
    reject: Callable[[int, str], None],
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each record below the first, which is the header, as a row."""
    spellings = {name.casefold(): name for name in ("input", "answer", *columns)}
    number, titles = next(records, (0, []))
    header = [cell if cell in columns else spellings.get(cell.casefold(), cell) for cell in map(str.strip, titles)]
    if twice := next((name for name in header if name and header.count(name) > 1), None):
        raise error(number, f"two columns are called '{twice}'. Rename one.")
    for (number, cells), following in itertools.pairwise(itertools.chain(records, [(0, [])])):
        if problem := _find_problem(header, cells, separator, is_last=not following[1]):
            reject(number, problem)
        elif cells != titles:  # Tables that were joined repeat their header.
            yield number, {name: cell for name, cell in zip(header, cells, strict=False) if name}


def _records(texts: Iterator[str], separator: str, skipped: int, lines: Lines) -> Iterator[Record]:
    """Yield the records that are not empty, each with the line on which it starts."""
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=True, strict=True)
    number = skipped + 1
    try:
        for record in reader:
            if any(cells := [_trimmed(cell) for cell in record]):
                yield number, cells
            number = skipped + reader.line_num + 1
    except csv.Error as error:
        advice = 'Close each quoted value, and write a quote inside one as "".'
        raise lines.error(number, f"the quotes do not match ({error}). {advice}") from None


def _trimmed(cell: str) -> str:
    """Strip the stray spaces around a cell. A cell of several lines keeps them, since it may be indented code."""
    return cell if "\n" in cell and not cell.isspace() else cell.strip()


def _find_problem(header: list[str], cells: list[str], separator: str, is_last: bool) -> str | None:
    if cells == ["```"]:
        return "this is a Markdown code fence. Remove the lines with ```."
    if any(cells[len(header) :]) or any(header[len(cells) :]):
        advice = f" Put quotes around a value that contains {separator!r}." if len(cells) > len(header) else ""
        return f"the row has {len(cells)} values, and the header names {len(header)} columns.{advice}"
    if is_last and _TOTAL.fullmatch(next(filter(None, cells))):
        return "this looks like a row of totals, not a task. Remove it."
    return None
