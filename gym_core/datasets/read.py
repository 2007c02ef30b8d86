"""Reading a file of rows, one at a time."""

import gzip
import importlib.util
import os
import zlib
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, TextIO

from gym_core.datasets.json_rows import read_json
from gym_core.datasets.lines import Lines
from gym_core.datasets.table_rows import read_table
from gym_core.errors import GymError

Row = dict[str, Any]
Placed = tuple[str, Row]
"""A row and its place, such as "line 3"."""


def read_rows(path: str | os.PathLike[str]) -> Iterator[Row]:
    """Stream the rows of a JSON Lines, JSON array, CSV, TSV or Parquet file. All but Parquet may be gzipped.

    A row may have any size. A fault raises `GymError`, which names the file and the line.
    """
    return (row for _, row in read_placed(Path(path), is_limited=False))


def read_placed(
    path: Path, columns: Collection[str] = (), on_fault: Callable[[str], None] | None = None, *, is_limited: bool = True
) -> Iterator[Placed]:
    """`columns` are names that a table is expected to have: they find its header, and fix their spelling in it.

    With `on_fault`, a row that cannot be read is reported to it and passed over, where the next can still be found.
    `is_limited` applies the size limit of a user's task file.
    """
    suffix = format_suffix(path.name).removesuffix(".gz")
    try:
        if suffix == ".parquet":
            yield from _read_parquet(path)
            return
        if suffix in (".xls", ".xlsx", ".ods", ".numbers"):
            raise GymError(f"{path} is a spreadsheet. Save it as CSV (UTF-8).")
        if suffix in (".7z", ".bz2", ".tar", ".tgz", ".xz", ".zip", ".zst"):
            raise GymError(f"{path} is an archive. Unpack it, or compress the task file with gzip.")
        with _open_text(path) as file:
            lines = Lines(file, path, on_fault, is_limited)
            yield from read_table(lines, columns) if suffix in (".csv", ".tsv") else read_json(lines)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise GymError(f"{path} is not a whole gzip file ({error}). Fetch it again, or drop the .gz.") from None
    except OSError as error:
        raise GymError(f"Cannot read {path}: {error.strerror or error}.") from None


def format_suffix(name: str) -> str:
    """The part of a file's name that says how to read it, such as `.jsonl.gz`."""
    plain = name.lower().removesuffix(".gz")
    return Path(plain).suffix + name.lower().removeprefix(plain)


def require_reader(name: str) -> None:
    """Raise `GymError` if a file with this name needs a package that is not installed."""
    if format_suffix(name).removesuffix(".gz") == ".parquet" and not importlib.util.find_spec("pyarrow"):
        raise GymError(f'Reading {name} needs pyarrow. Install it with: pip install "gym-core[parquet]"')


def _open_text(path: Path) -> TextIO:
    if path.suffix.lower() == ".gz":
        return gzip.open(path, "rt", encoding="utf-8-sig")
    return path.open(encoding="utf-8-sig")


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
    """Parquet gives a nested object every key that any row has, with nulls for those that it lacked."""
    if isinstance(value, dict):
        return {key: _without_nulls(child) for key, child in value.items() if child is not None}
    return [_without_nulls(child) for child in value] if isinstance(value, list) else value
