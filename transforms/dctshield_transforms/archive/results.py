"""The transform that ends a run: its table, the fold into `current/`, and the run file."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton

from dctshield_transforms.archive import ledger, run_files
from dctshield_transforms.archive.output import Output
from dctshield_transforms.archive.planning.context import open_output
from dctshield_transforms.archive.rows import ResultRow, to_parquet
from dctshield_transforms.archive.run import Run
from dctshield_transforms.archive.totals import Totals

ROWS_A_FILE = 250_000


class SumRows(beam.CombineFn):
    """Results rows to `Totals`."""

    def create_accumulator(self) -> Any:
        return Totals()

    def add_input(self, totals: Any, row: Any) -> Any:
        return totals.add(row)

    def merge_accumulators(self, parts: Iterable[Any]) -> Any:
        merged = Totals()
        for part in parts:
            merged.merge(part)
        return merged

    def extract_output(self, totals: Any) -> Any:
        return totals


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
        totals = rows | "Total" >> beam.CombineGlobally(SumRows()).with_defaults(
            not self._skip_empty
        )
        # Following the totals, this comes after the last record was written.
        opened = totals | "OpenOutput" >> beam.Map(lambda _: open_output(run))
        output = AsSingleton(opened)
        tables = (
            rows
            | "ChooseFile" >> beam.Map(_in_file, AsSingleton(totals))
            | "GroupByFile" >> beam.GroupByKey()
            | "WriteTable" >> beam.Map(_write_table, output, run.id)
        )
        folds = (
            (rows | "News" >> beam.FlatMap(_news), opened | "Unfolded" >> beam.FlatMap(_unfolded))
            | "Shards" >> beam.Flatten()
            | "GroupByShard" >> beam.GroupByKey()
            | "Fold" >> beam.Map(_fold, output)
        )
        return totals | "WriteRunFile" >> beam.Map(
            _finish, output, run, AsList(tables), AsList(folds)
        )


def _in_file(row: Any, totals: Totals) -> tuple[int, ResultRow]:
    files = -(-totals.statuses.total() // ROWS_A_FILE)
    return zlib.crc32(f"{row.source_uri} {row.manifest_row}".encode()) % files, row


def _write_table(group: tuple[int, Iterable[ResultRow]], output: Output, run_id: str) -> int:
    number, rows = group
    # A retried bundle writes the same rows under the same name.
    output.write(f"results/run_id={run_id}/part-{number:05}.parquet", to_parquet(rows))
    return number


def _news(row: Any) -> Iterator[tuple[str, Any]]:
    if ledger.needs_noting(row):
        yield ledger.shard_of(row.name), ResultRow(*row)


def _unfolded(output: Any) -> Iterator[tuple[str, Any]]:
    return ((shard, None) for shard in ledger.Ledger(output).unfolded_shards())


def _fold(group: tuple[str, Iterable[Any]], output: Output) -> str:
    shard, news = group
    ledger.Ledger(output).fold(shard, lambda rows: ledger.note(rows, filter(None, news)))
    return shard


def _finish(totals: Any, output: Output, run: Run, *stored: list[Any]) -> Any:
    return run_files.finish(output, run, totals)
