"""Rows from CSV and TSV, as spreadsheets save them and people type them. Every value is text."""

import csv
import itertools
import re
from collections.abc import Collection, Iterator

from gym_core.datasets.read import Lines

_SEPARATORS = ",\t;|"
_LINES_TO_SEARCH = 30
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+")
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)


def read_table(lines: Lines, columns: Collection[str]) -> Iterator[tuple[str, dict[str, str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), lines.limit))  # The default, 128 KB, is less than some prompts.
    spellings = {name.casefold(): name for name in ("input", "answer", *columns)}
    texts = (text for _, text in lines.whole())
    top = list(itertools.islice(texts, _LINES_TO_SEARCH))
    skipped, separator = _find_header(top, spellings)
    records = _records(itertools.chain(top[skipped:], texts), separator, skipped, lines)
    number, cells = next(records, (0, []))
    header = [cell if cell in columns else spellings.get(cell.casefold(), cell) for cell in map(str.strip, cells)]
    if twice := next((name for name in header if name and header.count(name) > 1), None):
        raise lines.error(number, f"two columns are called '{twice}'. Rename one.")
    for (number, cells), following in itertools.pairwise(itertools.chain(records, [(0, [])])):
        if problem := _find_problem(header, cells, separator, is_last=not following[1]):
            lines.reject(number, problem)
        else:
            yield f"line {number}", {name: cell for name, cell in zip(header, cells, strict=False) if name}


def _find_header(top: list[str], known: Collection[str]) -> tuple[int, str]:
    """Return the index and the separator of the first line that names the most expected columns."""

    def cells_of(line: str, separator: str) -> list[str]:
        return [cell.strip(' "\n\xa0').casefold() for cell in line.split(separator)]

    def merit(choice: tuple[int, str]) -> tuple[int, bool, int, int]:
        index, separator = choice
        cells = cells_of(top[index], separator)
        names = len(set(cells) & set(known))
        if names == 1:  # It may be a row with the value "answer". A header is wider than the titles above it.
            *above, width = (sum(map(bool, cells_of(line, separator))) for line in top[: index + 1])
            names = int(width > max(above, default=0))
        return names, any(cells) and not top[index].startswith("sep="), -index, len(cells)

    return max(itertools.product(range(len(top)), _SEPARATORS), key=merit, default=(0, ","))


def _records(texts: Iterator[str], separator: str, skipped: int, lines: Lines) -> Iterator[tuple[int, list[str]]]:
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
    if separator == ";" and (number := next(filter(_DECIMAL_COMMA.fullmatch, cells), None)):
        return (
            f"'{number}' may have a decimal comma. Write a decimal point, no thousands separator, or a space in a list."
        )
    return None
