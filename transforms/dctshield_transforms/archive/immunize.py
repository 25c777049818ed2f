"""The transform that protects the photos that need it."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from concurrent.futures import Future, as_completed
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.pvalue import AsSingleton
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.shared import Shared

from dctshield_transforms.archive.attempt import attempt
from dctshield_transforms.archive.planning.context import Context
from dctshield_transforms.archive.planning.decisions import Task
from dctshield_transforms.archive.planning.plan import Plan
from dctshield_transforms.archive.process import Worker
from dctshield_transforms.archive.rows import STATUSES, ResultRow
from dctshield_transforms.archive.run import Run
from dctshield_transforms.runtime import progress

beam.coders.registry.register_coder(ResultRow, beam.coders.RowCoder)

_NAMESPACE = "dctshield"
_ROWS = {status: Metrics.counter(_NAMESPACE, f"rows_{status}") for status in STATUSES}
_MODEL_LOADS = Metrics.counter(_NAMESPACE, "model_loads")
_MODEL_LOAD_MS = Metrics.distribution(_NAMESPACE, "model_load_ms")
_SOLVER_MS = Metrics.distribution(_NAMESPACE, "solver_ms")
_STEPS = Metrics.distribution(_NAMESPACE, "steps")


class Immunized(NamedTuple):
    """The two `PCollection[ResultRow]` that `Immunize` gives."""

    #: One row for each input row, failed ones included.
    rows: beam.PCollection
    #: The failed rows once more, for a dead-letter sink.
    failed: beam.PCollection


class Immunize(beam.PTransform):
    """Protects a bounded `PCollection[PhotoRow]` into the run's output, and skips what is done.

    Each photo is stored and recorded as soon as it is finished. A bad photo gives a failed row;
    a fault that would hit every photo fails the job.
    """

    def __init__(self, run: Run) -> None:
        super().__init__()
        self._run = run

    def expand(self, photos: beam.PCollection) -> Any:
        """An `Immunized`. Beam warns of any annotation here that is not one PCollection."""
        plan = photos | "Plan" >> Plan(self._run)
        planned = plan["work"] | "CountWork" >> beam.combiners.Count.Globally()
        witnesses = AsSingleton(plan["witnesses"])
        begun = plan["context"] | "Begin" >> beam.Map(_begin, AsSingleton(planned), witnesses)
        worked = (
            plan["work"]
            | "SpreadWork" >> beam.Reshuffle()
            | "Protect" >> beam.ParDo(_Protect(), AsSingleton(begun), witnesses)
        )
        rows = (
            (plan["settled"], worked)
            | "AllRows" >> beam.Flatten()
            # Waiting for `begun` lets no row out before the output is known to be writable.
            | "Count" >> beam.Map(_counted, AsSingleton(begun)).with_output_types(ResultRow)
        )
        return Immunized(rows, rows | "Failed" >> beam.Filter(lambda row: row.status == "failed"))


def _begin(context: Any, planned: int, witnesses: list[str]) -> Any:
    context.begin(found_photos=bool(witnesses))
    progress.report(context.run.progress_folder, "plan", planned=planned)
    return context


def _counted(row: Any, _: Context) -> ResultRow:
    _ROWS[row.status].inc()
    return row


class _Protect(beam.DoFn):
    """Hands each task to the process's threads, and emits rows as they finish."""

    def __init__(self) -> None:
        self._shared = Shared()

    def start_bundle(self) -> None:
        self._pending: set[Future[Task]] = set()

    def process(self, task: Any, context: Context, witnesses: list[str]) -> Iterator[Any]:
        worker = self._shared.acquire(lambda: Worker(context, witnesses), tag=context.run.id)
        self._worker: Worker = worker
        for future in [future for future in self._pending if future.done()]:
            yield from self._rows(future)
        if context.run.out_of_time:
            yield from task.results()
        else:
            self._pending.add(worker.submit(functools.partial(attempt, task, worker)))

    def finish_bundle(self) -> Iterator[Any]:
        for future in as_completed(list(self._pending)):
            yield from map(GlobalWindows.windowed_value, self._rows(future))

    def _rows(self, future: Future[Task]) -> list[ResultRow]:
        self._pending.remove(future)
        run = self._worker.context.run
        if (fault := future.exception()) and run.progress_folder:
            # A local runner retries no bundle, so nothing is gained by finishing the others.
            self._worker.abandon(str(fault))
        task = future.result()
        # Beam sees metrics only from the bundle's own thread.
        for seconds in self._worker.take_load_seconds():
            _MODEL_LOADS.inc()
            _MODEL_LOAD_MS.update(round(seconds * 1000))
        if task.row.computed_in == run.id and task.row.steps:
            _SOLVER_MS.update(round((task.row.seconds or 0) * 1000))
            _STEPS.update(task.row.steps)
        return task.results()
