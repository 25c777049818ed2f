"""Databases, which are not read: how to know one, and how to export a manifest from it."""

from __future__ import annotations

import re

_PIPE = "| dctshield protect - --output URL"
_BIGQUERY = (
    "bq extract --destination_format=PARQUET DATASET.TABLE 'gs://BUCKET/list/*.parquet', "
    "and give that glob"
)
_POSTGRES = f"psql --csv -c 'SELECT … AS uri FROM …' {_PIPE}"
_SQLITE = f"sqlite3 -header -csv FILE 'SELECT … AS uri FROM …' {_PIPE}"
_DUCKDB = f"duckdb -csv FILE 'SELECT … AS uri FROM …' {_PIPE}"
_ANY = "save a query's result as CSV or Parquet"

#: The start of an address or of a file, and the way to a manifest.
_EXPORTS = {
    rb"(bq|bigquery)://": _BIGQUERY,
    rb"postgres(ql)?(\+\w+)?://|PGDMP": _POSTGRES,
    rb"sqlite3?://|SQLite format 3\0": _SQLITE,
    rb"duckdb://|.{8}DUCK.\0": _DUCKDB,
    rb"(mysql|mariadb|mssql|oracle|snowflake|redshift|mongodb)(\+\w+)?://|jdbc:\w+:": _ANY,
    rb"\0\x01\0\0Standard (Jet|ACE) DB": _ANY,
}


def export_advice(start: bytes) -> str | None:
    """What to tell someone who gave a database, from its address or its file's first bytes."""
    way = next((w for pattern, w in _EXPORTS.items() if re.match(pattern, start, re.S)), None)
    return way and f"a database is not read; export a manifest from it: {way}"
