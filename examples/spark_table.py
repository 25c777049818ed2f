"""Protect a Parquet table of photos with Spark, and write the outcomes as another table.

    spark-submit examples/spark_table.py photos.parquet protected.parquet

The input needs the columns `id` and `image`, the latter with each file's bytes. The output has a
row for each input row. Only a row whose `status` is `protected` has an `image`.
"""

import argparse
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_type

from dctshield import PhotoError, Settings, Shield

OUTCOME = [
    ("status", pa.string()),
    ("image", pa.binary()),
    ("format", pa.string()),
    ("latent_ratio", pa.float64()),
    ("error_kind", pa.string()),
    ("error", pa.string()),
]
# Some photos are decoded and written while the device works on others.
THREADS = 4


def protect_table(photos: DataFrame, shield: Shield) -> DataFrame:
    """`shield` travels as its settings, and each Python worker loads the model once."""
    schema = pa.schema([("id", to_arrow_type(photos.schema["id"].dataType)), *OUTCOME])

    def outcome(row: dict[str, Any]) -> dict[str, Any]:
        # Only a bad photo is caught. Any other error fails the task, which Spark tries again.
        try:
            photo = shield.protect(row["image"] or b"")
        except PhotoError as error:
            return {
                "id": row["id"],
                "status": "failed",
                "error_kind": error.kind,
                "error": str(error),
            }
        figures = {"id": row["id"], "latent_ratio": photo.latent_ratio}
        if photo.weak:
            return {**figures, "status": "weak"}
        return {**figures, "status": "protected", "image": photo.data, "format": photo.format}

    def protect(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        with ThreadPoolExecutor(THREADS) as pool:
            for batch in batches:
                yield pa.RecordBatch.from_pylist(list(pool.map(outcome, batch.to_pylist())), schema)

    return photos.select("id", "image").mapInArrow(protect, from_arrow_schema(schema))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Protect a table of photos with Spark.")
    parser.add_argument("input")
    parser.add_argument("output")
    parser.add_argument("--max-side", type=int)
    parser.add_argument("--max-ratio", type=float)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--vae", default=())
    options = vars(parser.parse_args())
    source, output = options.pop("input"), options.pop("output")
    spark = SparkSession.builder.appName("dctshield").getOrCreate()
    # Spark's batches of thousands of rows are meant for small values, and photos would fill memory.
    spark.conf.set("spark.sql.parquet.columnarReaderBatchSize", 32)
    spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", 32)
    shield = Shield(Settings(**options), lazy=True)
    protect_table(spark.read.parquet(source), shield).write.parquet(output)
    spark.stop()
