"""The graph that looks for work before any GPU is rented."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics, MetricsFilter
from apache_beam.pvalue import AsList, AsSingleton

from dctshield_pipeline.dataflow.notice import announce
from dctshield_transforms import ReadManifests, Run, WriteResults
from dctshield_transforms.archive import Plan, Review, Sweep, begin

_TO_DO = "photos_to_do"


def build(pipeline: beam.Pipeline, run: Run) -> beam.PCollection:
    """Gives the number of photos that need work, having written nothing.

    Removing a file counts as work, since the check's account may not change the public files. If
    there is no work it gives nothing, and finishes the run itself, table and run file included.
    """
    plan = pipeline | ReadManifests(run.manifests) | Plan(run)
    amendments, counts = (plan["ends"], plan["context"]) | Review()
    count = (
        (plan["work"], amendments | "OnFiles" >> beam.Filter(lambda one: one.touches_files))
        | "Work" >> beam.Flatten()
        | "CountWork" >> beam.combiners.Count.Globally()
    )
    if_quiet = plan["context"] | "Begin" >> beam.FlatMap(_begin_if_quiet, AsSingleton(count))
    quiet = AsList((amendments, counts, if_quiet) | Sweep())
    rows = plan["settled"] | "IfQuiet" >> beam.Filter(lambda _, swept: any(swept), quiet)
    _ = rows | WriteResults(run, skip_empty=True) | "Announce" >> beam.Map(announce)
    return count | "IfWork" >> beam.FlatMap(_if_work, quiet)


def photos_to_do(result: Any) -> int | None:
    """What a finished check counted, if the runner reports it."""
    counters = result.metrics().query(MetricsFilter().with_name(_TO_DO))["counters"]
    return max((counter.result for counter in counters), default=None)


def _begin_if_quiet(context: Any, count: int) -> Iterator[Any]:
    if not count:
        yield begin(context)


def _if_work(count: int, quiet: list[bool]) -> Iterator[int]:
    """Waiting for `quiet` lets no count out, and so rents no GPU, if the guard stops the run."""
    Metrics.counter("dctshield", _TO_DO).inc(count)
    if not quiet:
        yield count
