"""The transform that protects the photos that need it."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.pvalue import AsSingleton
from apache_beam.transforms.window import GlobalWindows

from dctshield import SettingsError
from dctshield_transforms.archive import run_files
from dctshield_transforms.archive.attempt import attempt
from dctshield_transforms.archive.planning.context import Context
from dctshield_transforms.archive.planning.plan import Plan
from dctshield_transforms.archive.rows import STATUSES, ResultRow
from dctshield_transforms.archive.run import Run
from dctshield_transforms.archive.totals import was_solved
from dctshield_transforms.archive.worker import Worker
from dctshield_transforms.runtime.bundles import NAMESPACE, OverlappingDoFn, record_solve
from dctshield_transforms.runtime.progress import report_planned

beam.coders.registry.register_coder(ResultRow, beam.coders.RowCoder)

_ROWS = {status: Metrics.counter(NAMESPACE, f"rows_{status}") for status in STATUSES}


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
        if not photos.is_bounded or not photos.windowing.is_default():
            raise SettingsError(
                "Immunize compares a whole input with an archive, so it takes neither an unbounded "
                "nor a windowed PCollection; use Protect for those"
            )
        plan = photos | "Plan" >> Plan(self._run)
        planned = plan["work"] | "CountWork" >> beam.combiners.Count.Globally()
        sample_sources = AsSingleton(plan["sample_sources"])
        begun = plan["context"] | "Begin" >> beam.Map(_begin, AsSingleton(planned), sample_sources)
        worked = (
            plan["work"]
            | "SpreadWork" >> beam.Reshuffle()
            | "Protect" >> beam.ParDo(_Publish(photos.pipeline), AsSingleton(begun), sample_sources)
        )
        rows = (
            (plan["settled"], worked)
            | "AllRows" >> beam.Flatten()
            # Waiting for `begun` lets no row out before the output is known to be writable.
            | "Count" >> beam.Map(_counted, AsSingleton(begun)).with_output_types(ResultRow)
        )
        return Immunized(rows, rows | "Failed" >> beam.Filter(lambda row: row.status == "failed"))


def _begin(context: Any, planned: int, sample_sources: list[str]) -> Any:
    context.begin(found_photos=bool(sample_sources))
    report_planned(context.run.progress_folder, planned)
    return context


def _counted(row: Any, _: Context) -> ResultRow:
    _ROWS[row.status].inc()
    return row


class _Publish(OverlappingDoFn):
    """Fetches, protects and stores in one step, so that storage overlaps the solver."""

    _worker: Worker | None = None

    def process(self, task: Any, context: Context, sample_sources: list[str]) -> Iterator[Any]:
        if self._worker is None:
            self._worker = Worker(self.runtime, context, sample_sources)
            self._run, self.protector = context.run, self._worker.protector
        yield from self.finished()
        if context.run.out_of_time:
            yield from task.results(task.row())
        else:
            self.submit(functools.partial(attempt, task, self._worker))

    def outputs(self, rows: list[ResultRow], _: list[Any]) -> Iterator[Any]:
        if was_solved(rows[0]):
            record_solve(rows[0].seconds or 0, rows[0].steps or 0)
        return map(GlobalWindows.windowed_value, rows)

    def on_fault(self, fault: BaseException) -> None:
        if worker := self._worker:
            run_files.mark_stopped(worker.context.output, self._run, str(fault) or repr(fault))
        super().on_fault(fault)
        if self._run.launched_locally:
            # A local runner retries no bundle, so nothing is gained by finishing the others.
            self.protector.abandon(str(fault))
