"""An evaluation's rows and summaries as Parquet."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from dctshield.evaluation.rows import FIGURES, Row
from dctshield.evaluation.summary import Summary
from dctshield_transforms.archive import to_parquet

SCHEMA_VERSION = 1

_EXPERIMENT = [
    ("masked", pa.bool_()),
    ("method", pa.string()),
    ("control", pa.bool_()),
    ("purifier", pa.string()),
    ("editor", pa.string()),
]
_FIGURES = [
    *((name, pa.float64()) for name in FIGURES),
    ("not_measured", pa.map_(pa.string(), pa.string())),
    ("schema_version", pa.int32()),
]
_RESULTS = [
    ("source_uri", pa.string()),
    ("manifest_row", pa.int64()),
    ("prompt", pa.string()),
    *_EXPERIMENT,
    *((name, pa.string()) for name in ("status", "error_kind", "error")),
    *_FIGURES,
]


def results_file(rows: Iterable[Row], *, features: bool = False) -> bytes:
    return _file(map(vars, rows), _RESULTS + [("features", pa.binary())] * features)


def summary_file(summaries: Iterable[Summary]) -> bytes:
    records = (
        {key: None if value == "" else value for key, value in vars(summary.experiment).items()}
        | {"photos": summary.photos, "not_measured": summary.not_measured, **summary.figures}
        for summary in summaries
    )
    return _file(records, [*_EXPERIMENT, ("photos", pa.int64()), ("fid", pa.float64()), *_FIGURES])


def read_results(data: bytes) -> list[Row]:
    names = {field.name for field in dataclasses.fields(Row)}
    records = pq.ParquetFile(pa.BufferReader(data)).read().to_pylist(maps_as_pydicts="strict")
    return [Row(**{name: record[name] for name in names & {*record}}) for record in records]


def _file(records: Iterable[dict[str, Any]], columns: list[tuple[str, Any]]) -> bytes:
    versioned = (record | {"schema_version": SCHEMA_VERSION} for record in records)
    return to_parquet(([r.get(name) for name, _ in columns] for r in versioned), pa.schema(columns))
