"""Protect the photos that a SQL catalogue lists, and keep the failures in a file.

    python examples/catalogue.py shop.sqlite photos/ out/ --max-side 128

The database needs a table `products (sku TEXT, photo TEXT, price REAL, listed INTEGER)`, where
`photo` is a path below the photos' folder. For BigQuery, put
`beam.io.ReadFromBigQuery(query=QUERY, use_standard_sql=True)` in the place of the first two steps:
it gives the same dicts.
"""

import argparse
import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import apache_beam as beam

from dctshield import Settings
from dctshield_transforms import Immunize, PhotoRow, Run, RunOptions, WriteResults

QUERY = "SELECT sku, photo, price FROM products WHERE listed = 1"


def protect(database: Path, photos: Path, output: Path, settings: Settings) -> None:
    # With rows of your own there is no input to take the source root from.
    run = Run(output=str(output), settings=settings, options=RunOptions(source_root=str(photos)))
    # FnApiRunner runs on this machine and, unlike the default runner, downloads nothing.
    with beam.Pipeline("FnApiRunner") as pipeline:
        immunized = (
            pipeline
            | beam.Create([str(database)])
            | beam.FlatMap(query)
            | beam.Map(as_row, photos)
            | Immunize(run)
        )
        _ = immunized.rows | WriteResults(run)
        _ = (
            immunized.failed
            | beam.Map(lambda row: f"{row.extra['sku']}\t{row.error_kind}")
            | beam.io.WriteToText(str(output / "failures.tsv"), shard_name_template="")
        )


def query(database: str) -> Iterator[dict[str, Any]]:
    with contextlib.closing(sqlite3.connect(database)) as connection:
        connection.row_factory = sqlite3.Row
        yield from map(dict, connection.execute(QUERY))


def as_row(product: dict[str, Any], photos: Path) -> PhotoRow:
    """What is in `extra` comes back in the results, as text."""
    source = product["photo"] and str(photos / product["photo"])
    extra = {"sku": product["sku"], "price": product["price"]}
    return PhotoRow("products", None, source, extra=extra)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Protect the photos of a SQLite catalogue.")
    for name in ("database", "photos", "output"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--max-side", type=int)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--vae", default=())
    args = parser.parse_args()
    settings = Settings(max_side=args.max_side, steps=args.steps, vae=args.vae)
    protect(args.database, args.photos, args.output, settings)
