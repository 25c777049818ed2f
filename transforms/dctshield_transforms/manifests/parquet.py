"""Parquet, whose row groups can be read apart."""

from __future__ import annotations

from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from dctshield_transforms.manifests.cells import IMAGE_BYTES_ADVICE, as_text, is_text
from dctshield_transforms.manifests.input import InputError
from dctshield_transforms.manifests.text_row import (
    OPTIONAL_COLUMNS,
    TextRow,
    check_columns,
    column_key,
    photo_column,
)

_BATCH_ROWS = 1024
_NOT_TEXT = object()
_BINARY = {"binary", "large_binary", "binary_view", "fixed_size_binary"}


def column_names(file: BinaryIO) -> list[str]:
    return pq.read_schema(file).names


def count_row_groups(file: BinaryIO, uri_column: str) -> int:
    """Reads the footer, and the first value of any column of locations that is stored as bytes."""
    table, columns = _open(file, uri_column)
    for name in columns:
        if _holds_bytes(table.schema_arrow.field(name).type):
            batch = next(table.iter_batches(1, columns=[name], use_threads=False), None)
            if batch and _as_text(batch[0]) == [_NOT_TEXT]:
                raise InputError(f"its column {name!r} {IMAGE_BYTES_ADVICE}")
    return table.num_row_groups


def read_row_group(file: BinaryIO, uri_column: str, group: int) -> Iterator[tuple[int, TextRow]]:
    """A group's records, each with its number in the whole file. Nulls are left out."""
    table, columns = _open(file, uri_column)
    number = sum(table.metadata.row_group(earlier).num_rows for earlier in range(group))
    for batch in table.iter_batches(_BATCH_ROWS, [group], columns, use_threads=False):
        names = batch.schema.names
        for values in zip(*map(_as_text, batch.columns), strict=True):
            number += 1
            cells = list(zip(names, values, strict=True))
            fields = {name: value for name, value in cells if isinstance(value, str)}
            binary = next((name for name, value in cells if value is _NOT_TEXT), None)
            yield number, TextRow(f"row {number}", fields, binary and f"{binary} is not text")


def _open(file: BinaryIO, uri_column: str) -> tuple[pq.ParquetFile, list[str]]:
    """The file, and the columns to read. Binary ones are left unread, unless they have a role."""
    table = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    names = table.schema_arrow.names
    binary = [field.name for field in table.schema_arrow if _holds_bytes(field.type)]
    photos = photo_column(names, uri_column)
    try:
        check_columns(names, uri_column, "its schema")
    except InputError as error:
        if photos or not binary:
            raise
        raise InputError(f"{error}. The column {binary[0]!r} {IMAGE_BYTES_ADVICE}") from None
    roles = {photos, "bucket", *map(column_key, OPTIONAL_COLUMNS)}
    return table, [name for name in names if name not in binary or column_key(name) in roles]


def _holds_bytes(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.BaseExtensionType):
        return kind != pa.uuid() and _holds_bytes(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return _holds_bytes(kind.value_type)
    inner = (kind.field(index).type for index in range(kind.num_fields))
    return str(kind).partition("[")[0] in _BINARY or any(map(_holds_bytes, inner))


def _as_text(column: pa.Array) -> list[object]:
    """Each value as text, None for a null, or `_NOT_TEXT`."""
    if pa.types.is_temporal(column.type):  # Python's own types would lose nanoseconds.
        column = column.cast(pa.string())
    convert = _from_bytes if _holds_bytes(column.type) else as_text
    return [None if value is None else convert(value) for value in column.to_pylist()]


def _from_bytes(value: object) -> object:
    return value.decode() if isinstance(value, bytes) and is_text(value) else _NOT_TEXT
