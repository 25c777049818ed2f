"""The transform that ends a run: its table, the sweep and fold of `current/`, and the run file."""

from __future__ import annotations

import functools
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
from dctshield_transforms.archive.withdrawal import Sweep

ROWS_A_FILE = 250_000


class SumRows(beam.CombineFn):
    """Results rows to `Totals`."""

    def create_accumulator(self) -> Any:
        return Totals()

    def add_input(self, totals: Any, row: Any) -> Any:
        return totals.add(row)

    def merge_accumulators(self, parts: Iterable[Any]) -> Any:
        return functools.reduce(Totals.merge, parts, Totals())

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
        sweep = opened | "OpenSweep" >> beam.Map(_open_sweep, run)
        tables = (
            rows
            | "ChooseFile" >> beam.Map(_in_file, AsSingleton(totals))
            | "GroupByFile" >> beam.GroupByKey()
            | "WriteTable" >> beam.Map(_write_table, output, run.id)
        )
        removed = (
            (rows | "Notes" >> beam.FlatMap(_notes), sweep | "Due" >> beam.FlatMap(_due_shards))
            | "Shards" >> beam.Flatten()
            | "GroupByShard" >> beam.GroupByKey()
            | "Fold" >> beam.Map(_fold, AsSingleton(sweep))
        )
        return totals | "WriteRunFile" >> beam.Map(
            _finish, AsSingleton(sweep), run, AsList(removed), AsList(tables)
        )


def _in_file(row: Any, totals: Totals) -> tuple[int, ResultRow]:
    files = -(-totals.statuses.total() // ROWS_A_FILE)
    return zlib.crc32(f"{row.source_uri} {row.manifest_row}".encode()) % files, row


def _write_table(group: tuple[int, Iterable[ResultRow]], output: Output, run_id: str) -> int:
    number, rows = group
    # A retried bundle writes the same rows under the same name.
    output.write(f"results/run_id={run_id}/part-{number:05}.parquet", to_parquet(rows))
    return number


def _open_sweep(output: Any, run: Run) -> Any:
    return Sweep.open(output, run.source_store)


def _notes(row: Any) -> Iterator[tuple[str, Any]]:
    if ledger.needs_noting(row):
        yield ledger.shard_of(row.name), ResultRow(*row)


def _due_shards(sweep: Any) -> Iterator[tuple[str, Any]]:
    book = ledger.Ledger(sweep.output)
    return (
        (shard, None) for shard in {*book.unfolded_shards(), *book.old_shards(), *sweep.shards()}
    )


def _fold(group: tuple[str, Iterable[Any]], sweep: Sweep) -> int:
    shard, rows = group
    return sweep.fold(shard, filter(None, rows))


def _finish(totals: Any, sweep: Sweep, run: Run, removed: list[int], tables: list[int]) -> Any:
    totals = Totals().merge(totals)
    totals.sums["removed"] += sum(removed) + sweep.finish()
    return run_files.finish(sweep.output, run, totals)
