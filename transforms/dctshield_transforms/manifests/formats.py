"""Opens a manifest and hands it to its format's reader."""

from __future__ import annotations

import codecs
import contextlib
import gzip
import itertools
import re
import zlib
from collections.abc import Iterator
from typing import BinaryIO, Literal, cast

import pyarrow as pa

from dctshield.errors import PhotoError
from dctshield.photos.formats.signatures import identify
from dctshield_transforms import locations
from dctshield_transforms.manifests import delimited, inventories, json_rows, kinds, listings
from dctshield_transforms.manifests.databases import export_advice
from dctshield_transforms.manifests.input import STDIN, URI, Input, InputError
from dctshield_transforms.manifests.lines import Line, as_text_file, read_lines
from dctshield_transforms.manifests.text_row import HEAD_LINES, TextRow, check_columns
from dctshield_transforms.manifests.workbook import read_sheet

Format = Literal["parquet", "workbook", "text", "photo"]

_ARRAY = re.compile(r'\s*\[\s*[{"\]]')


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
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return "workbook"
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


def read_records(file: BinaryIO, uri: str, source: Input, found: Format) -> Iterator[TextRow]:
    """The records of a workbook or of any text."""
    if found == "workbook":
        yield from _from_lines(read_sheet(file, source.uri_column), uri, source.uri_column)
        return
    with as_text_file(file, source.encoding) as text:
        is_array = _ARRAY.match(text.read(1024).removeprefix("\ufeff"))
        text.seek(0)
        if is_array:
            yield from json_rows.read_array(text, source.uri_column)
        else:
            yield from _from_lines(read_lines(text), uri, source.uri_column)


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
        yield from inventories.read_s3_csv(lines, first)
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


def _is_photo(start: bytes) -> bool:
    try:
        return bool(identify(start))
    except PhotoError:
        return False
