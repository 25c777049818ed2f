"""The transform that makes an output agree with its input, its settings and its takedowns."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.pvalue import AsList, AsSingleton, TaggedOutput
from apache_beam.transforms.window import GlobalWindows

from dctshield import SettingsError
from dctshield_transforms.archive.apply import files
from dctshield_transforms.archive.apply.attempt import Outcome, Worker, attempt
from dctshield_transforms.archive.apply.sweep import sweep
from dctshield_transforms.archive.model.rows import SCHEMA_VERSION, STATUSES, File, ResultRow
from dctshield_transforms.archive.model.run import Run
from dctshield_transforms.archive.model.task import DEFERRED, REMOVED, Cause
from dctshield_transforms.archive.model.totals import was_solved
from dctshield_transforms.archive.plan import guard
from dctshield_transforms.archive.plan.context import Context
from dctshield_transforms.archive.plan.observe import Plan
from dctshield_transforms.archive.plan.review import Review
from dctshield_transforms.archive.state import purges, run_files
from dctshield_transforms.archive.state.ledger import Ledger, shard_of
from dctshield_transforms.archive.state.output import Output
from dctshield_transforms.runtime.bundles import NAMESPACE, OverlappingDoFn, record_solve
from dctshield_transforms.runtime.faults import RunError, fatal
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

    Each photo is stored and recorded as soon as it is finished. Files that must not stay public
    are removed after the last photo, and then the rows come out. A bad photo gives a failed row;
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
        context = plan["context"] | "Begin" >> beam.Map(begin, AsSingleton(planned))
        work = beam.ParDo(_Work(photos.pipeline), AsSingleton(context))
        worked = (
            plan["work"]
            | "SpreadWork" >> beam.Reshuffle()
            | "Protect" >> work.with_outputs("ends", main="rows")
        )
        ends = (plan["ends"], worked.ends) | "Ends" >> beam.Flatten()
        amendments, counts = (ends, context) | "Review" >> Review()
        swept = (amendments, counts, context) | "Sweep" >> Sweep()
        rows = (
            (plan["settled"], worked.rows)
            | "AllRows" >> beam.Flatten()
            | "Count" >> beam.Map(_counted, AsList(swept)).with_output_types(ResultRow)
        )
        return Immunized(rows, rows | "Failed" >> beam.Filter(lambda row: row.status == "failed"))


class Sweep(beam.PTransform):
    """Makes a run's amendments and folds the ledger. It gives one element once that is done.

    It takes the two outputs of `Review`, and the context. Given no context, it does nothing.
    """

    def expand(self, inputs: Any) -> beam.PCollection:
        amendments, counts, contexts = inputs
        # The counts come after the last photo, and so after the last record has been stored.
        due = counts | "Due" >> beam.FlatMap(_due_shards, AsList(contexts))
        swept = (
            (amendments | "Key" >> beam.Map(_by_shard), due)
            | "Shards" >> beam.Flatten()
            | "GroupByShard" >> beam.GroupByKey()
            | "Amend" >> beam.FlatMap(_sweep_shard, AsList(contexts))
        )
        return contexts | "End" >> beam.Map(_end, AsList(swept), AsSingleton(counts))


def begin(context: Any, planned: int = 0) -> Any:
    """Make a run's first writes. An input that led to no photo does not fix the source root."""
    run, output = context.run, context.output
    recorded = Output.open(output.url, output.store)
    root = recorded.source_root
    if root not in (None, *output.roots) and not run.options.source_root:
        raise RunError(f"another run has just started this output from {root}; run again")
    with fatal("cannot write to the output"):
        if recorded.schema_version < SCHEMA_VERSION:
            Ledger(output, context.adopted).upgrade()
        elif (root or context.census.sample_sources) and recorded != output:
            output.record()
        context.takedowns.learn(context.taken_down)
        run_files.mark_running(output, run)
    report_planned(run.progress_folder, planned)
    return context


def _by_shard(amendment: Any) -> tuple[str, Any]:
    return shard_of(amendment.name), amendment


def _due_shards(_: Any, contexts: list[Context]) -> Iterator[tuple[str, Any]]:
    for ledger in (Ledger(context.output) for context in contexts):
        yield from ((shard, None) for shard in {*ledger.unfolded_shards(), *ledger.old_shards()})


def _sweep_shard(group: tuple[str, Iterable[Any]], contexts: list[Context]) -> Iterator[Any]:
    shard, amendments = group
    return (sweep(c.output, shard, filter(None, amendments), c.run.id) for c in contexts)


def _end(context: Any, swept: list[Any], counts: Any) -> bool:
    run, output, no_photos = context.run, context.output, counts[Cause.NO_PHOTO]
    if not counts[DEFERRED]:
        files.clear_set_aside(output)
    done = collections.Counter(removed=counts[REMOVED], to_purge=purges.gather(output, run.id))
    cause = None
    if faults := [fault for shard in swept for fault in shard.faults]:
        cause = f"{len(faults):,} files could not be removed or rewritten; run again: {faults[0]}"
    elif guard.are_too_many(no_photos, run, context.census):
        cause = (
            f"the sources of {no_photos:,} published files are no longer photos, which looks like "
            "a fault of their store, such as a sign-in page or empty files. None of those files "
            "was removed. If the sources are really meant to be so, add --all-gone"
        )
    if cause:
        run_files.mark_stopped(output, run, cause)
        raise RunError(cause)
    run_files.note_sweep(output, run, sum((s.counts for s in swept), done))
    return True


def _counted(row: Any, after_the_sweep: Any) -> ResultRow:
    _ROWS[row.status].inc()
    return row


class _Work(OverlappingDoFn):
    """Fetches, protects and stores in one step, so that storage overlaps the solver."""

    _worker: Worker | None = None

    def process(self, task: Any, context: Context) -> Iterator[Any]:
        if self._worker is None:
            self._worker = Worker(self.runtime, context)
            self._run, self.protector = context.run, self._worker.protector
        yield from self.finished()
        self.submit(functools.partial(attempt, task, self._worker))

    def outputs(self, outcome: Outcome, _: list[Any]) -> Iterator[Any]:
        rows, ends = outcome
        made: list[ResultRow | File] = [rows[0], *rows[0].renditions]
        if solved := [file for file in made if was_solved(file)]:
            record_solve(sum(f.seconds or 0 for f in solved), sum(f.steps or 0 for f in solved))
        yield from map(GlobalWindows.windowed_value, rows)
        yield from (TaggedOutput("ends", GlobalWindows.windowed_value(end)) for end in ends)

    def on_fault(self, fault: BaseException) -> None:
        if worker := self._worker:
            run_files.mark_stopped(worker.context.output, self._run, str(fault) or repr(fault))
        super().on_fault(fault)
        if self._run.launched_locally:
            # A local runner retries no bundle, so nothing is gained by finishing the others.
            self.protector.abandon(str(fault))
