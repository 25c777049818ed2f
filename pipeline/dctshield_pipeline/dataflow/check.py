"""The graph that looks for work before any GPU is rented."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics, MetricsFilter
from apache_beam.pvalue import AsSingleton

from dctshield_pipeline.dataflow.notice import announce
from dctshield_transforms import ReadManifests, Run, WriteResults
from dctshield_transforms.archive import Plan

_TO_DO = "photos_to_do"


def build(pipeline: beam.Pipeline, run: Run) -> beam.PCollection:
    """Gives the number of photos that need work, having written nothing.

    If there are none it gives nothing, and finishes the run itself, table and run file included.
    """
    plan = pipeline | ReadManifests(run.manifests) | Plan(run)
    count = plan["work"] | "CountWork" >> beam.combiners.Count.Globally()
    sample_sources = AsSingleton(plan["sample_sources"])
    quiet = plan["context"] | "Begin" >> beam.Map(
        _begin_if_quiet, AsSingleton(count), sample_sources
    )
    rows = plan["settled"] | "IfQuiet" >> beam.Filter(lambda _, keep: keep, AsSingleton(quiet))
    _ = rows | WriteResults(run, skip_empty=True) | "Announce" >> beam.Map(announce)
    return count | "IfWork" >> beam.FlatMap(_if_work, AsSingleton(quiet))


def photos_to_do(result: Any) -> int | None:
    """What a finished check counted, if the runner reports it."""
    counters = result.metrics().query(MetricsFilter().with_name(_TO_DO))["counters"]
    return max((counter.result for counter in counters), default=None)


def _begin_if_quiet(context: Any, count: int, sample_sources: list[str]) -> bool:
    if not count:
        context.begin(found_photos=bool(sample_sources))
    return not count


def _if_work(count: int, quiet: bool) -> Iterator[int]:
    """Waiting for `quiet` lets no count out, and so rents no GPU, if the guard stops the run."""
    Metrics.counter("dctshield", _TO_DO).inc(count)
    if not quiet:
        yield count
