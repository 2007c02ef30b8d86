"""CSV in which no text is a formula to a spreadsheet, or a control sequence to a terminal."""

import csv
import re
from pathlib import Path
from typing import Any

from gym_core import Exporter, StoredRun
from gym_plugins.exporters.tables.columns import columns_of, rows_of

_FORMULA = re.compile(r"[\t\r\n]|[\s\ufeff]*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"[+-][0-9]+(\.[0-9]+)?")
_HUGE = re.compile(r"\s*[+-]?[0-9]{19,}\s*")  # A spreadsheet would round it, and `datasets` refuse the file.
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


class Csv(Exporter):
    suffix = ".csv"

    def export(self, run: StoredRun, path: Path) -> dict[str, Any]:
        columns, count = columns_of(run), 0
        # Without the byte-order mark, Excel does not take the file for UTF-8.
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
            writer.writerow(map(escaped, columns))
            for row in rows_of(run, columns):
                writer.writerow(escaped(cell) if isinstance(cell, str) else cell for cell in row)
                count += 1
        return {"rows": count, "columns": len(columns)}


def escaped(text: str) -> str:
    """Return a text that no spreadsheet misreads. Control characters get JSON's escapes, so JSON keeps its meaning."""
    text = _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
    is_misread = _HUGE.fullmatch(text) or (_FORMULA.match(text) and not _NUMBER.fullmatch(text))
    return f"'{text}" if is_misread else text
