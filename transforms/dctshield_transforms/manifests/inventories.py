"""Inventory reports of GCS and S3, which name an object by a bucket and a key."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from urllib.parse import unquote_plus

from dctshield_transforms import locations
from dctshield_transforms.manifests import delimited
from dctshield_transforms.manifests.deliveries import Layout
from dctshield_transforms.manifests.input import URI
from dctshield_transforms.manifests.lines import Line
from dctshield_transforms.manifests.text_row import KEY_COLUMNS, TextRow, column_key, photo_column

_BUCKET = r"[a-z0-9][-_.a-z0-9]+[a-z0-9]"
_S3_ROW = re.compile(rf'"({_BUCKET})"(,"[^"]*")+\s*')
_S3_FILE = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\.csv(\.gz)?")
_S3_FOLDER = re.compile(r"/([^/]+)/[^/]+/data/[^/]+\Z")


def located(record: TextRow, uri_column: str) -> TextRow:
    """An inventory's record with its object's URL in `uri_column`. Any other, as it is."""
    names = {column_key(name): name for name in record.fields}
    if "bucket" not in names or (column := photo_column(names, uri_column)) not in KEY_COLUMNS:
        return record
    values = {key: record.fields[name] for key, name in names.items()}
    bucket = re.fullmatch(rf"(?:(gs|s3)://)?({_BUCKET})/?", values["bucket"].strip())
    key, fields = values[column], dict(record.fields)
    del fields[names[column]]
    if not key or locations.scheme_of(key) != locations.LOCAL:
        return record._replace(fields=fields | {uri_column: key})
    if not bucket:
        return record._replace(problem=record.problem or f"{values['bucket']!r} is not a bucket")
    fields[uri_column] = f"{bucket[1] or KEY_COLUMNS[column]}://{bucket[2]}/{key}"
    gone = values.get("timedeleted") or values.get("isdeletemarker", "").lower() == "true"
    superseded = values.get("islatest", "").lower() == "false"
    return record._replace(fields=fields, listed=True, old_version=bool(gone or superseded))


def is_s3_csv(head: list[Line], uri: str) -> bool:
    """S3 writes no header. Its file is known by its rows, and by its name or its folder."""
    buckets = {(found := _S3_ROW.fullmatch(line)) and found[1] for _, line in head}
    if len(buckets) != 1 or None in buckets:
        return False
    delivered = _S3_FOLDER.search(uri)
    return bool(
        _S3_FILE.fullmatch(locations.name_of(uri)) or (delivered and delivered[1] in buckets)
    )


def layout_of_s3_csv(first: str) -> Layout:
    """The columns of a file that was given without its manifest, judged by its first line.

    If the inventory lists all versions, three columns about the version follow the key.
    """
    cells = first.strip()[1:-1].split('","')
    names = ["bucket", "key"]
    if len(cells) >= 5 and {*cells[3:5]} <= {"true", "false"}:
        names += ["version_id", "is_latest", "is_delete_marker"]
    return Layout((*names, *[""] * (len(cells) - len(names))), encoded=True)


def read_csv(lines: Iterator[Line], layout: Layout) -> Iterator[TextRow]:
    """The records of one of an inventory's CSV files."""
    names = list(layout.columns)
    if layout.has_header and (first := next(lines, None)):
        names = next(csv.reader([first[1]], delimiter=layout.delimiter))
    header = delimited.Header(0, 0, names, {"delimiter": layout.delimiter})
    key = next((name for name in names if column_key(name) == "key"), "")
    for record in delimited.read_table(lines, header, URI):
        if layout.encoded and key in record.fields:
            record.fields[key] = unquote_plus(record.fields[key])
        yield record
