"""Parquet, written one row group at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from gym_core import Exporter, StoredRun
from gym_plugins.exporters.tables.columns import columns_of, rows_of

_TYPES = {"bool": "bool", "int": "int64", "float": "double", "text": "string", "json": "string"}
_BATCH_BYTES = 16_000_000
_CELL_BYTES = 50


class Parquet(Exporter):
    suffix = ".parquet"

    def export(self, run: StoredRun, path: Path) -> dict[str, Any]:
        columns, count = columns_of(run), 0
        schema = pyarrow.schema([(name, pyarrow.type_for_alias(_TYPES[kind])) for name, kind in columns.items()])
        with pyarrow.parquet.ParquetWriter(path, schema, compression="zstd") as writer:
            for batch in _batches(rows_of(run, columns)):
                writer.write_batch(pyarrow.record_batch(list(zip(*batch, strict=True)), schema=schema))
                count += len(batch)
        return {"rows": count, "columns": len(columns)}


def _batches(rows: Iterator[list[Any]]) -> Iterator[list[list[Any]]]:
    """Group rows by size and not by count, since one transcript can be a thousand times as long as another."""
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += _CELL_BYTES * len(row) + sum(len(cell) for cell in row if isinstance(cell, str))
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
