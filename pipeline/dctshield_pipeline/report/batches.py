"""The rows that a report covers, as Arrow batches of the columns that it needs."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dctshield_transforms import locations
from dctshield_transforms.archive import SCHEMA, Ledger, Output, check_version, to_parquet

_COLUMNS = [
    *("manifest_uri", "name", "status", "reason", "error_kind", "error", "schema_version"),
    *("source_uri", "source_sha256", "output_path", "output_sha256", "width", "height"),
    *("preset", "vae", "edit_range", "latent_ratio", "latent_ratios", "psnr", "ssim", "visibility"),
    *("sidecar_uri", "sidecar_sha256", "likeness", "source_likeness", "control_likeness"),
    "renditions",
]
_BATCH_ROWS = 32_768


def run_batches(output: Output, run_id: str) -> Iterator[pa.RecordBatch]:
    """One row for each input row of a run."""
    folder = f"results/run_id={run_id}"
    for name in output.names_in(folder):
        if name.endswith(".parquet"):
            yield from _batches(output.store.read(locations.join(output.uri(folder), name)))


def archive_batches(output: Output) -> Iterator[pa.RecordBatch]:
    """One row a photo, across runs, with those that an unfinished run has recorded."""
    ledger = Ledger(output)
    unfolded = ledger.unfolded_shards()
    tables = {name[:2]: name for name in output.names_in("current") if name.endswith(".parquet")}
    for shard in ledger.shards():
        # A folded shard is one table, which need not pass through Python row by row.
        folded = shard in tables and shard not in unfolded
        data = output.read(f"current/{tables[shard]}") if folded else None
        yield from _batches(data or to_parquet(r.as_row() for r in ledger.read(shard).values()))


def _batches(data: bytes) -> Iterator[pa.RecordBatch]:
    for batch in pq.ParquetFile(pa.BufferReader(data)).iter_batches(_BATCH_ROWS, columns=_COLUMNS):
        check_version(pc.max(batch["schema_version"]).as_py())
        for column in _COLUMNS:
            if column not in batch.schema.names:  # An earlier release wrote this table.
                field = SCHEMA.field(column)
                batch = batch.append_column(field, pa.nulls(len(batch), field.type))
        yield batch.select(_COLUMNS)
