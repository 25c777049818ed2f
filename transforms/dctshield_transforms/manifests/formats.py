"""Opens a manifest and hands it to its format's reader."""

from __future__ import annotations

import codecs
import contextlib
import gzip
import itertools
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import BinaryIO, Literal, cast

import pyarrow as pa

from dctshield.errors import PhotoError
from dctshield.photos.formats.signatures import ARCHIVE, identify
from dctshield_transforms import locations
from dctshield_transforms.manifests import (
    delimited,
    deliveries,
    inventories,
    json_rows,
    kinds,
    listings,
    parquet,
)
from dctshield_transforms.manifests.cells import IMAGE_BYTES_ADVICE, is_file_content
from dctshield_transforms.manifests.databases import export_advice
from dctshield_transforms.manifests.input import STDIN, URI, Input, InputError
from dctshield_transforms.manifests.lines import (
    FENCE,
    Line,
    as_text_file,
    read_lines,
    without_fence,
)
from dctshield_transforms.manifests.text_row import (
    HEAD_LINES,
    TextRow,
    check_columns,
    column_key,
    photo_column,
)
from dctshield_transforms.manifests.workbook import read_sheet

Format = Literal["parquet", "workbook", "text", "photo"]

# A manifest whose first rows, this many, all hold a photo in place of its location is refused.
_ROWS_OF_IMAGES = 10
_ARRAY = re.compile(rf'(?:{FENCE.pattern})?\s*\[\s*[{{"\]]')


@contextlib.contextmanager
def opened(source: Input, uri: str) -> Iterator[BinaryIO]:
    """The manifest's bytes, unzipped. Any fault of its content becomes an `InputError`."""
    try:
        with source.store.open(source.stdin_copy if uri == STDIN else uri) as file:
            zipped = file.read(2) == b"\x1f\x8b"
            file.seek(0)
            yield cast(BinaryIO, gzip.GzipFile(fileobj=file)) if zipped else file
    except InputError as error:
        raise InputError(f"{locations.public(uri)}, {error}") from None
    except (EOFError, OSError, UnicodeError, zlib.error, pa.ArrowException) as error:
        raise InputError(f"{locations.public(uri)} is damaged or cut short: {error}") from None


def format_of(file: BinaryIO, uri: str) -> Format:
    """What an opened file holds, from its first bytes and its name."""
    start = file.read(1024)
    file.seek(0)
    suffix = kinds.suffix_of(uri)
    if start.startswith(b"PAR1") or suffix in (".parquet", ".pq"):
        return "parquet"
    zipped = start.startswith(b"PK\x03\x04")
    if start.startswith(b"\xd0\xcf\x11\xe0") or (zipped and _is_workbook(file, suffix)):
        return "workbook"
    if re.match(ARCHIVE, start, re.S) and re.search(rb"[\0-\x08]", start):
        raise InputError(
            "an archive, is not read; unpack it, and give the folder or the manifest that it holds"
        )
    if advice := export_advice(start):
        raise InputError(advice)
    if (
        b"\0" not in start
        or start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        or suffix in kinds.MANIFEST_SUFFIXES
    ):
        return "text"
    if uri == STDIN or not _is_photo(start):
        raise InputError("neither a manifest nor a photo; export its table as CSV or Parquet")
    return "photo"


def read_records(
    file: BinaryIO, uri: str, source: Input, found: Format, layout: deliveries.Layout | None = None
) -> Iterator[TextRow]:
    """The records of a workbook or of any text. An inventory's file comes with its `layout`."""
    records = _records(file, uri, source, found, layout)
    head: list[TextRow] = []
    for record in itertools.islice(records, _ROWS_OF_IMAGES):
        head.append(record)
        if not _holds_its_photo(record, source.uri_column):
            break
    else:
        if head:
            raise InputError(f"{head[0].place}: {source.uri_column} {IMAGE_BYTES_ADVICE}")
    yield from head
    yield from records


def is_s3_inventory(source: Input, uri: str) -> bool:
    """Whether the file at `uri` is one that S3's inventory wrote."""
    with contextlib.suppress(InputError), opened(source, uri) as file:
        if format_of(file, uri) == "parquet":
            return parquet.column_names(file)[:2] == ["bucket", "key"]
        with as_text_file(file, source.encoding) as text:
            return inventories.is_s3_csv(list(itertools.islice(read_lines(text), HEAD_LINES)), uri)
    return False  # Reading the file will say what is wrong with it.


def _records(
    file: BinaryIO, uri: str, source: Input, found: Format, layout: deliveries.Layout | None
) -> Iterator[TextRow]:
    if found == "workbook":
        yield from _from_lines(read_sheet(file, source.uri_column), uri, source.uri_column)
        return
    with as_text_file(file, source.encoding) as text:
        is_array = _ARRAY.match(text.read(1024).removeprefix("\ufeff"))
        text.seek(0)
        if layout:
            yield from inventories.read_csv(read_lines(text), layout)
        elif is_array:
            yield from json_rows.read_array(text, source.uri_column)
        else:
            yield from _from_lines(without_fence(read_lines(text)), uri, source.uri_column)


def _holds_its_photo(record: TextRow, uri_column: str) -> bool:
    wanted = photo_column(record.fields, uri_column)
    return any(column_key(k) == wanted and is_file_content(v) for k, v in record.fields.items())


def _from_lines(every: Iterator[Line], uri: str, uri_column: str) -> Iterator[TextRow]:
    rest = itertools.dropwhile(lambda line: not line[1].strip(), every)
    head = list(itertools.islice(rest, HEAD_LINES))
    if not head:
        return
    lines = itertools.chain(head, rest)
    suffix, first = kinds.suffix_of(uri), head[0][1].strip()
    if suffix in kinds.JSON_SUFFIXES or first.startswith('{"'):
        yield from json_rows.read_json_lines(lines, uri_column)
    elif listings.is_listing(head):
        yield from listings.read_listing(lines, uri_column)
    elif header := delimited.find_header(head, uri_column):
        yield from delimited.read_table(lines, header, uri_column)
    elif inventories.is_s3_csv(head, uri):
        yield from inventories.read_csv(lines, inventories.layout_of_s3_csv(first))
    elif deliveries.named_delivery(uri):
        raise InputError(f"an inventory's file, has no header; {deliveries.ADVICE}")
    else:
        guess = delimited.likeliest_header(head)
        if uri_column != URI or not _is_list(first, suffix):
            check_columns(guess.names, uri_column, f"line {guess.first_line}")
        yield from listings.read_list(lines, uri_column)


def _is_list(first: str, suffix: str) -> bool:
    """Whether a first line that is no header is a location, rather than a table's other columns."""
    photo, divided = kinds.has_photo_suffix(first.strip('"')), bool(set(first) & set(",;\t|"))
    if suffix in (*kinds.TABLE_SUFFIXES, *kinds.WORKBOOK_SUFFIXES):
        return photo and not divided
    return not divided or ("\t" not in first and (photo or first.startswith(("#", "http"))))


def _is_workbook(file: BinaryIO, suffix: str) -> bool:
    """Whether a zip file is a workbook, by its name or else by what it holds."""
    if suffix in kinds.WORKBOOK_SUFFIXES:
        return True
    try:
        return not {"[Content_Types].xml", "mimetype"}.isdisjoint(zipfile.ZipFile(file).namelist())
    except zipfile.BadZipFile:
        return False
    finally:
        file.seek(0)


def _is_photo(start: bytes) -> bool:
    try:
        return bool(identify(start))
    except PhotoError:
        return False
