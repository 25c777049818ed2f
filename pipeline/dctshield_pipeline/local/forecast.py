"""What a run would do: the planning half of its graph, and a cost from measured speed."""

from __future__ import annotations

import pickle
import tempfile
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from dctshield_pipeline.local import launch
from dctshield_transforms import ReadManifests, Run
from dctshield_transforms.archive import run_files
from dctshield_transforms.archive.planning.context import open_output
from dctshield_transforms.archive.planning.decisions import REASONS
from dctshield_transforms.archive.planning.plan import Plan
from dctshield_transforms.archive.results import SumRows
from dctshield_transforms.archive.totals import Totals
from dctshield_transforms.manifests import check_input


def forecast(run: Run, options: PipelineOptions) -> dict[str, Any]:
    """Counts and cost, worked out on this machine whichever runner the options name."""
    check_input(run.manifests)
    work, settled = _totals(
        run, options if launch.is_local(options) else launch.pipeline_options([])
    )
    reasons = {reason: work.reasons[reason] for reason in REASONS}
    to_do = sum(reasons.values())
    to_solve = to_do - reasons["moved"]
    speed = _speed(run)
    hours = to_solve * speed["seconds_per_photo"] / 3600 if speed else None if to_solve else 0.0
    known = settled.as_json()
    return {
        "rows": work.statuses.total() + known["rows"],
        "to_do": to_do,
        "new": reasons["new"],
        "changed": reasons["changed"],
        "reasons": reasons,
        "duplicates": work.reasons["duplicate"],
        **{key: known[key] for key in ("unchanged", "weak", "failed", "skipped", "deferred")},
        "outdated": known["outdated"],
        "failures": known["failures"],
        "estimated_gpu_hours": hours,
        "speed": speed,
    }


def _totals(run: Run, options: PipelineOptions) -> list[Totals]:
    """Of the rows that need work, and of the others."""
    with tempfile.TemporaryDirectory(prefix="dctshield-") as folder:
        files = [Path(folder, "Work"), Path(folder, "Settled")]

        def build(pipeline: beam.Pipeline) -> None:
            plan = pipeline | ReadManifests(run.manifests) | Plan(run)
            work = plan["work"] | beam.FlatMap(lambda task: task.results())
            for rows, file in zip((work, plan["settled"]), files, strict=True):
                total = rows | f"Total{file.name}" >> beam.CombineGlobally(SumRows())
                _ = total | f"Keep{file.name}" >> beam.Map(_keep, file)

        launch.run_locally(build, options)
        return [pickle.loads(file.read_bytes()) for file in files]


def _keep(totals: Any, file: Path) -> None:
    file.write_bytes(pickle.dumps(totals))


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
