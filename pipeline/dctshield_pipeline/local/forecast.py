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
    Sum,
    Totals,
    decide,
    open_output,
    run_files,
)
from dctshield_transforms.manifests import check_input

_TO_SOLVE, _RENDITIONS = "to solve", "renditions to solve"


def forecast(run: Run, options: PipelineOptions) -> dict[str, Any]:
    """Counts and cost, worked out on this machine whichever runner the options name."""
    check_input(run.manifests)
    counts = _counts(run, options if launch.is_local(options) else launch.pipeline_options([]))
    work, settled, facts = counts["work"], counts["settled"], counts["facts"]
    reasons = {reason: work.reasons[reason] for reason in REASONS}
    to_do, to_solve = sum(reasons.values()), facts.get(_TO_SOLVE, 0)
    speed, renditions = _speed(run), facts.get(_RENDITIONS, 0)
    hours = None if to_solve or renditions else 0.0
    if speed:
        seconds = to_solve * speed["seconds_per_photo"]
        hours = (seconds + renditions * speed["seconds_per_rendition"]) / 3600
    known = settled.as_json()
    return {
        "rows": work.statuses.total() + known["rows"],
        "to_do": to_do,
        "to_solve": to_solve,
        "renditions_to_solve": renditions,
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
                "work": work.rows | "TotalWork" >> beam.CombineGlobally(Sum(Totals)),
                "settled": plan["settled"] | "TotalSettled" >> beam.CombineGlobally(Sum(Totals)),
                "facts": facts | beam.combiners.ToDict(),
            }
            for name, count in counts.items():
                _ = count | f"Keep {name}" >> beam.Map(_keep, Path(folder, name))

        launch.run_locally(build, options)
        return {file.name: pickle.loads(file.read_bytes()) for file in Path(folder).iterdir()}


def _expect_of_work(task: Any, context: Any) -> Iterator[Any]:
    decision = decide(task, context.rules)
    yield from decision.rows
    published = task.record.published if task.record else ()
    for rendition, need in decision.needs.items():
        solves = int(need.may_solve and task.reason != "moved")
        yield TaggedOutput("facts", (_RENDITIONS if rendition else _TO_SOLVE, solves))
        yield TaggedOutput("facts", (need.effect or "", int(rendition in published)))


def _expect_of_amendment(amendment: Any) -> Iterator[tuple[str, int]]:
    if amendment.unpublishes and amendment.cause != Cause.SECOND_NAME:
        yield "removed", len(amendment.before.published)
    elif amendment.cause == Cause.METADATA:
        yield "rewritten", len(amendment.before.published)
    elif amendment.cause == Cause.ORPHAN:
        yield "orphaned", 1


def _keep(count: Any, file: Path) -> None:
    file.write_bytes(pickle.dumps(count))


def _speed(run: Run) -> dict[str, Any] | None:
    for earlier in run_files.finished_runs(open_output(run)):
        totals = earlier["totals"]
        if totals["solved"] and earlier["settings_hash"] == run.recorded_settings.settings_hash:
            more = totals.get("renditions") or {"solved": 0, "solver_seconds": 0}
            photo = (totals["solver_seconds"] - more["solver_seconds"]) / totals["solved"]
            return {
                "seconds_per_photo": photo,
                # Until one has been timed, a rendition is taken to cost as much as a main file.
                "seconds_per_rendition": (
                    more["solver_seconds"] / more["solved"] if more["solved"] else photo
                ),
                "device": ", ".join(totals["devices"]),
                "run_id": earlier["run_id"],
            }
    return None
