"""One delivery of an S3 or GCS inventory, as its `manifest.json` describes it.

A store delivers a new inventory each day or week, and leaves the earlier ones beside it. Reading
two would bring back the photos that were deleted between them.
"""

from __future__ import annotations

import json
import posixpath
import re
from typing import Any, BinaryIO, NamedTuple

from dctshield_transforms import locations
from dctshield_transforms.manifests.input import InputError

ADVICE = "give the manifest.json of the newest delivery, which names its files and their columns"

_MAX_BYTES = 2**26
_START = re.compile(rb'[^\[{]*\{.*"(sourceBucket|fileSchema|report_config|shard_count)"\s*:', re.S)
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_S3_MANIFEST = re.compile(r"(.*)/(\d{4}-\d\d-\d\dT\d\d-\d\dZ)/manifest\.json\Z")
_GCS_FILE = re.compile(rf"/({_UUID})_(\d{{4}}-\d\d-\d\dT[^/]+)_(?:\d+\.\w+|manifest\.json)\Z")
_S3_DATA = re.compile(r"/data/[^/]+\.(csv(\.gz)?|parquet)\Z")
_S3_SYMLINK = re.compile(r"/hive/dt=[-\d]+/symlink\.txt\Z")


class Layout(NamedTuple):
    """How the CSV files of a delivery are written."""

    columns: tuple[str, ...]
    delimiter: str = ","
    has_header: bool = False
    #: Whether object names are percent-encoded, as S3's are.
    encoded: bool = False


class Delivery(NamedTuple):
    #: The bucket whose objects are listed, such as `s3://photos`. Empty if it is not stated.
    bucket: str
    files: list[str]
    #: None for Parquet files, which name their own columns.
    layout: Layout | None


def read_delivery(file: BinaryIO, uri: str) -> Delivery | None:
    """The delivery that an opened file describes, or None if it is no inventory's manifest."""
    if _S3_SYMLINK.search(uri):
        raise InputError(f"Hive's list of an inventory's files is not read; {ADVICE}")
    fields = _fields(file)
    try:
        if "fileFormat" in fields and "files" in fields:
            return _of_s3(fields, uri)
        return _of_gcs(fields, uri) if "report_shards_file_names" in fields else None
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"an inventory's manifest, is not complete: {error!r}") from None


def named_delivery(uri: str) -> tuple[str, str] | None:
    """The inventory that a file belongs to, and its delivery's date, if its name shows them."""
    found = _S3_MANIFEST.match(uri) or _GCS_FILE.search(uri)
    return (found[1], found[2]) if found else None


def may_be_s3_data(uri: str) -> bool:
    """Whether the file lies where S3 puts the files of all deliveries, under random names."""
    return bool(_S3_DATA.search(uri))


def _fields(file: BinaryIO) -> dict[str, Any]:
    start = file.read(1024)
    try:
        fields = json.loads(start + file.read(_MAX_BYTES)) if _START.match(start) else {}
    except (ValueError, RecursionError):  # JSON Lines may have columns of these names.
        fields = {}
    file.seek(0)
    return fields if isinstance(fields, dict) else {}


def _of_s3(fields: dict[str, Any], uri: str) -> Delivery:
    kind, keys = fields["fileFormat"], [file["key"] for file in fields["files"]]
    if kind.lower() not in ("csv", "parquet"):
        raise InputError(f"an inventory in {kind} is not read; have S3 deliver CSV or Parquet")
    if locations.scheme_of(uri) == "s3":
        files = [f"s3://{locations.split(uri)[1]}/{key}" for key in keys]
    else:  # A copy of the inventory's folder.
        folder = locations.parent(locations.parent(uri))
        files = [locations.join(folder, "data", posixpath.basename(key)) for key in keys]
    layout = None
    if kind.lower() == "csv":
        layout = Layout(tuple(map(str.strip, fields["fileSchema"].split(","))), encoded=True)
    return Delivery(f"s3://{fields['sourceBucket']}", files, layout)


def _of_gcs(fields: dict[str, Any], uri: str) -> Delivery:
    names, config = fields["report_shards_file_names"], fields["report_config"]
    if len(names) != int(fields.get("shard_count", len(names))):
        raise InputError(f"it counts {fields['shard_count']} shards, but names {len(names)}")
    files = [locations.join(locations.parent(uri), posixpath.basename(name)) for name in names]
    report, layout = config["objectMetadataReportOptions"], None
    if "parquetOptions" not in config:
        options = config.get("csvOptions", {})
        delimiter, has_header = options.get("delimiter") or ",", bool(options.get("headerRequired"))
        layout = Layout(tuple(report["metadataFields"]), delimiter[0], has_header)
    bucket = report.get("storageFilters", {}).get("bucket")
    return Delivery(f"gs://{bucket}" if bucket else "", files, layout)
