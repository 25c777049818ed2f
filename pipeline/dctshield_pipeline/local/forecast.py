"""What a run would do: the planning half of its graph, and a cost from measured speed."""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.pvalue import AsSingleton, TaggedOutput

from dctshield_pipeline.local import launch
from dctshield_transforms import ReadManifests, Run
from dctshield_transforms.archive import (
    EFFECTS,
    REASONS,
    Cause,
    Plan,
    Review,
    SumRows,
    decide,
    open_output,
    run_files,
)
from dctshield_transforms.manifests import check_input

_TO_SOLVE = "to solve"


def forecast(run: Run, options: PipelineOptions) -> dict[str, Any]:
    """Counts and cost, worked out on this machine whichever runner the options name."""
    check_input(run.manifests)
    counts = _counts(run, options if launch.is_local(options) else launch.pipeline_options([]))
    work, settled, facts = counts["work"], counts["settled"], counts["facts"]
    reasons = {reason: work.reasons[reason] for reason in REASONS}
    to_do, to_solve = sum(reasons.values()), facts.get(_TO_SOLVE, 0)
    speed = _speed(run)
    hours = to_solve * speed["seconds_per_photo"] / 3600 if speed else None if to_solve else 0.0
    known = settled.as_json()
    return {
        "rows": work.statuses.total() + known["rows"],
        "to_do": to_do,
        "to_solve": to_solve,
        **{effect: facts.get(effect, 0) for effect in (*EFFECTS, "orphaned")},
        "new": reasons["new"],
        "changed": reasons["changed"],
        "reasons": reasons,
        "duplicates": work.reasons["duplicate"],
        **{key: known[key] for key in ("unchanged", "weak", "failed", "skipped", "deferred")},
        **{key: known[key] for key in ("outdated", "paused", "left_out")},
        "failures": known["failures"],
        "estimated_gpu_hours": hours,
        "speed": speed,
    }


def _counts(run: Run, options: PipelineOptions) -> dict[str, Any]:
    """The totals of the rows that need `work` and of those `settled`, and other `facts`."""
    with tempfile.TemporaryDirectory(prefix="dctshield-") as folder:

        def build(pipeline: beam.Pipeline) -> None:
            plan = pipeline | ReadManifests(run.manifests) | Plan(run)
            amendments, _ = (plan["ends"], plan["context"]) | Review()
            expect = beam.FlatMap(_expect_of_work, AsSingleton(plan["context"]))
            work = plan["work"] | expect.with_outputs("facts", main="rows")
            facts = (
                (work.facts, amendments | beam.FlatMap(_expect_of_amendment))
                | beam.Flatten()
                | beam.CombinePerKey(sum)
            )
            counts = {
                "work": work.rows | "TotalWork" >> beam.CombineGlobally(SumRows()),
                "settled": plan["settled"] | "TotalSettled" >> beam.CombineGlobally(SumRows()),
                "facts": facts | beam.combiners.ToDict(),
            }
            for name, count in counts.items():
                _ = count | f"Keep {name}" >> beam.Map(_keep, Path(folder, name))

        launch.run_locally(build, options)
        return {file.name: pickle.loads(file.read_bytes()) for file in Path(folder).iterdir()}


def _expect_of_work(task: Any, context: Any) -> Iterator[Any]:
    decision = decide(task, context.rules)
    yield from decision.rows
    yield TaggedOutput("facts", (_TO_SOLVE, int(decision.may_solve and task.reason != "moved")))
    yield TaggedOutput("facts", (decision.effect or "", 1))


def _expect_of_amendment(amendment: Any) -> Iterator[tuple[str, int]]:
    if amendment.unpublishes and amendment.cause != Cause.SECOND_NAME:
        yield "removed", 1
    elif amendment.cause in (Cause.METADATA, Cause.ORPHAN):
        yield "rewritten" if amendment.cause == Cause.METADATA else "orphaned", 1


def _keep(count: Any, file: Path) -> None:
    file.write_bytes(pickle.dumps(count))


def _speed(run: Run) -> dict[str, Any] | None:
    for earlier in run_files.finished_runs(open_output(run)):
        totals = earlier["totals"]
        if totals["solved"] and earlier["settings_hash"] == run.settings.settings_hash:
            return {
                "seconds_per_photo": totals["solver_seconds"] / totals["solved"],
                "device": ", ".join(totals["devices"]),
                "run_id": earlier["run_id"],
            }
    return None
