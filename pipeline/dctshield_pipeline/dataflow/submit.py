"""Submitting a run's jobs, one after the other."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import (
    GoogleCloudOptions,
    PipelineOptions,
    StandardOptions,
)

from dctshield import SettingsError
from dctshield_pipeline import exits, job
from dctshield_pipeline.dataflow import check
from dctshield_pipeline.dataflow.jobs import Jobs, is_dataflow
from dctshield_pipeline.dataflow.machines import DataflowOptions
from dctshield_pipeline.dataflow.notice import announce
from dctshield_transforms import Run, RunError
from dctshield_transforms.archive import open_output

_log = logging.getLogger(__name__)


class _StillRunningError(Exception):
    """Dataflow has an active job of that name."""


def is_wanted(options: PipelineOptions, cloud: DataflowOptions) -> bool:
    """Whether the command line asks for Dataflow. Its options go with no other runner."""
    wanted = is_dataflow(options.view_as(StandardOptions).runner)
    if not wanted and cloud != DataflowOptions():
        raise SettingsError(
            "--gpu and the other Dataflow options need --runner DataflowRunner; "
            "--device chooses a GPU of this machine"
        )
    return wanted


def protect(run: Run, options: PipelineOptions, cloud: DataflowOptions) -> dict[str, Any]:
    """Run to the end and return the run file's content, or nothing if told not to wait."""
    jobs = Jobs.of(run, options, cloud)
    try:
        if jobs.given.get("dry_run"):
            _rehearse(jobs)
        elif jobs.given.get("template_location") or jobs.given.get("no_wait_until_finish"):
            start(jobs)
        else:
            return _see_through(jobs)
    except _StillRunningError as error:
        raise RunError(str(error)) from None
    return {}


def start(jobs: Jobs) -> None:
    """Submit the first job and leave. If that is the check, it submits the second itself."""
    if not jobs.checks_first:
        _submit_work(jobs)
        return
    _submit_check(jobs, lambda photos: photos | "RentGpus" >> beam.Map(hand_over, jobs))


def hand_over(photos: int, jobs: Any) -> None:
    """Submit the GPU job from a worker of the check. A retried bundle submits no second one."""
    try:
        _submit_work(jobs, photos)
    except _StillRunningError as error:
        _log.warning("%s; %d photos are left to it, or to the next run.", error, photos)


def _see_through(jobs: Jobs) -> dict[str, Any]:
    run, photos = jobs.run, None
    run_file = f"runs/{run.id}.json"
    if jobs.checks_first:
        checked = _submit_check(jobs)
        _wait(checked)
        if quiet := open_output(run).read_json(run_file):
            return quiet
        photos = check.photos_to_do(checked)
    _wait(_submit_work(jobs, photos))
    summary = open_output(run).read_json(run_file)
    if summary is None:
        raise RunError("the job was stopped; finished photos are kept, so run again to go on")
    return summary


def _rehearse(jobs: Jobs) -> None:
    if jobs.checks_first:
        _submit_check(jobs)
    _submit_work(jobs)


def _submit_check(jobs: Jobs, then: Callable[[beam.PCollection], Any] = lambda _: None) -> Any:
    _pipeline(jobs.work_options())  # A mistake in these must not wait for the check to end.
    return _submit(jobs.check_options(), lambda pipeline: then(check.build(pipeline, jobs.run)))


def _submit_work(jobs: Jobs, photos: int | None = None) -> Any:
    return _submit(
        jobs.work_options(photos),
        lambda pipeline: job.build(pipeline, jobs.run) | "Announce" >> beam.Map(announce),
    )


def _submit(options: PipelineOptions, build: Callable[[beam.Pipeline], Any]) -> Any:
    try:
        from apache_beam.runners.dataflow.internal.apiclient import DataflowJobAlreadyExistsError
        from google.api_core.exceptions import Conflict, GoogleAPICallError
    except ImportError:
        raise SettingsError("DataflowRunner needs dctshield's extra `dataflow`") from None
    pipeline = _pipeline(options)
    build(pipeline)
    where = options.view_as(GoogleCloudOptions)
    try:
        result = pipeline.run()
    except (DataflowJobAlreadyExistsError, Conflict):
        raise _StillRunningError(f"the job {where.job_name} is still running") from None
    except GoogleAPICallError as error:
        raise RunError(f"Google Cloud refused the job {where.job_name}: {error}") from None
    if getattr(result, "has_job", False):
        link = f"https://console.cloud.google.com/dataflow/jobs/{where.region}/{result.job_id()}"
        print(f"{where.job_name}: {link}?project={where.project}", file=sys.stderr, flush=True)
    elif (values := options.get_all_options(drop_default=True)).get("dry_run"):
        print(f"{where.job_name}: not submitted. {_described(values)}", file=sys.stderr)
    return result


def _pipeline(options: PipelineOptions) -> beam.Pipeline:
    try:
        return beam.Pipeline(options=options)
    except ValueError as error:  # Beam's verdict on its own options.
        raise SettingsError(" ".join(str(error).split())) from None


def _described(values: dict[str, Any]) -> str:
    workers = values.get("num_workers") or f"Up to {values['max_num_workers']}"
    machine = values.get("machine_type", "default machines")
    services = ", ".join(values["dataflow_service_options"])
    return f"{workers} × {machine} with {values['sdk_container_image']}; {services}"


def _wait(result: Any) -> None:
    from apache_beam.runners.dataflow.dataflow_runner import DataflowRuntimeException

    try:
        result.wait_until_finish()
    except KeyboardInterrupt:
        print("Interrupted. The job goes on; its console page can stop it.", file=sys.stderr)
        raise
    except DataflowRuntimeException as error:
        status, cause = exits.explain(error) or (exits.BROKEN, " ".join(str(error).split()))
        raise (SettingsError if status == exits.USAGE else RunError)(cause) from None
