"""The transform that ends a run: it writes the run's table, and then its run file."""

from __future__ import annotations

import dataclasses
import zlib
from collections.abc import Iterable
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton

from dctshield_transforms.archive.model import changes
from dctshield_transforms.archive.model.rows import ResultRow, to_parquet
from dctshield_transforms.archive.model.run import Run
from dctshield_transforms.archive.model.totals import Totals
from dctshield_transforms.archive.plan.joins import Sum
from dctshield_transforms.archive.state import run_files
from dctshield_transforms.archive.state.output import open_output

ROWS_A_FILE = 250_000


class WriteResults(beam.PTransform):
    """Writes the rows of `Immunize`. Gives the run file's content, once all is stored.

    With `skip_empty`, it writes and gives nothing if no row comes.
    """

    def __init__(self, run: Run, *, skip_empty: bool = False) -> None:
        super().__init__()
        self._run = run
        self._skip_empty = skip_empty

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        run = self._run
        totals = rows | "Total" >> beam.CombineGlobally(Sum(Totals)).with_defaults(
            not self._skip_empty
        )
        tables = (
            rows
            | "ChooseFile" >> beam.Map(_in_file, AsSingleton(totals))
            | "GroupByFile" >> beam.GroupByKey()
            | "WriteTable" >> beam.Map(_write_table, run)
        )
        return totals | "WriteRunFile" >> beam.Map(_finish, run, AsList(tables))


def _in_file(row: Any, totals: Totals) -> tuple[int, ResultRow]:
    files = -(-totals.statuses.total() // ROWS_A_FILE)
    return zlib.crc32(f"{row.source_uri} {row.manifest_row}".encode()) % files, row


def _write_table(group: tuple[int, Iterable[ResultRow]], run: Run) -> int:
    number, rows = group
    # A retried bundle writes the same rows under the same name.
    open_output(run).write(f"results/run_id={run.id}/part-{number:05}.parquet", to_parquet(rows))
    return number


def _finish(totals: Any, run: Run, after_the_tables: list[int]) -> Any:
    settings = changes.storable(dataclasses.asdict(run.settings))
    return run_files.finish(open_output(run), run, settings, totals.as_json())
