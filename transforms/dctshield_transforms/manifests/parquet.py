"""Parquet, whose row groups can be read apart."""

from __future__ import annotations

from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from dctshield_transforms.manifests.cells import as_text
from dctshield_transforms.manifests.text_row import TextRow, check_columns

_BATCH_ROWS = 1024


def count_row_groups(file: BinaryIO, uri_column: str) -> int:
    """Reads the footer alone."""
    return _open(file, uri_column).num_row_groups


def read_row_group(file: BinaryIO, uri_column: str, group: int) -> Iterator[tuple[int, TextRow]]:
    """A group's records, each with its number in the whole file. Nulls are left out."""
    table = _open(file, uri_column)
    number = sum(table.metadata.row_group(earlier).num_rows for earlier in range(group))
    for batch in table.iter_batches(_BATCH_ROWS, row_groups=[group], use_threads=False):
        names = batch.schema.names
        for values in zip(*map(_as_text, batch.columns), strict=True):
            number += 1
            fields = {n: v for n, v in zip(names, values, strict=True) if v is not None}
            yield number, TextRow(f"row {number}", fields)


def _open(file: BinaryIO, uri_column: str) -> pq.ParquetFile:
    table = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    check_columns(table.schema_arrow.names, uri_column, "its schema")
    return table


def _as_text(column: pa.Array) -> list[str | None]:
    if pa.types.is_temporal(column.type):  # Python's own types would lose nanoseconds.
        column = column.cast(pa.string())
    return [None if value is None else as_text(value) for value in column.to_pylist()]
