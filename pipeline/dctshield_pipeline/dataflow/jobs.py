"""The Beam options of a run's two jobs: the check for work on CPUs, and the work on GPUs."""

from __future__ import annotations

import copy
import dataclasses
import hashlib
import math
import re
from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions

from dctshield import SettingsError
from dctshield_pipeline.dataflow.machines import MAX_HOURS, MAX_WORKERS, DataflowOptions
from dctshield_transforms import Run, locations

#: A further GPU is rented for each this many photos: starting one takes minutes.
PHOTOS_A_WORKER = 500
#: After `--max-hours`, the time to finish the photos in flight and to write the tables.
GRACE_HOURS = 2

_CHECK_MACHINE = {"machine_type": "e2-standard-4", "disk_size_gb": 50}
_WALL_TIME = "max_workflow_runtime_walltime_seconds"
# Where Beam lets a user ask for an accelerator, and how the request begins.
_GPU_REQUESTS = {
    "dataflow_service_options": "worker_accelerator",
    "experiments": "worker_accelerator",
    "resource_hints": "accelerator",
}


def is_dataflow(runner: str | None) -> bool:
    return (runner or "").rpartition(".")[2].lower().removesuffix("runner") == "dataflow"


@dataclasses.dataclass(frozen=True)
class Jobs:
    """A run with its caps, and the user's Beam options. It can be sent to a worker."""

    run: Run
    cloud: DataflowOptions
    #: Beam's options that were given, by name. They win over the defaults of this module.
    given: dict[str, Any]

    @classmethod
    def of(cls, run: Run, options: PipelineOptions, cloud: DataflowOptions) -> Jobs:
        """Raises `SettingsError` for what would otherwise fail only on a rented machine."""
        given = options.get_all_options(drop_default=True)
        if is_dataflow(given.get("runner")):
            _require_place(given)
            _require_remote(run)
            run = _on_gpu(run) if cloud.machine.accelerator else run
        if run.options.max_hours is None:
            capped = dataclasses.replace(run.options, max_hours=MAX_HOURS)
            run = dataclasses.replace(run, options=capped)
        return cls(run, cloud, {"job_name": _name_for(run), **given})

    @property
    def checks_first(self) -> bool:
        return bool(self.cloud.machine.accelerator) and not self.cloud.skip_check

    def check_options(self) -> PipelineOptions:
        """Cheap machines, whatever was asked for the GPU job."""
        values: dict[str, Any] = self._shared() | _CHECK_MACHINE
        for name in ("num_workers", "autoscaling_algorithm", "number_of_worker_harness_threads"):
            values.pop(name, None)
        for name, request in _GPU_REQUESTS.items():
            values[name] = [item for item in values.get(name, []) if not item.startswith(request)]
        if self.cloud.check_image:
            values["sdk_container_image"] = self.cloud.check_image
        return PipelineOptions([], **values)

    def work_options(self, photos: int | None = None) -> PipelineOptions:
        """A fixed number of workers, enough for `photos`; the cap where that is not known."""
        machine, values = self.cloud.machine, self._shared()
        cap = values["max_num_workers"]
        values = {
            "disk_size_gb": machine.disk_size_gb,
            "number_of_worker_harness_threads": machine.threads,
            # Autoscaling follows the CPUs, which say little of a GPU's backlog.
            "autoscaling_algorithm": "NONE",
            "num_workers": min(cap, math.ceil(photos / PHOTOS_A_WORKER)) if photos else cap,
        } | values
        if not self._asks_for_own_gpu():
            values.setdefault("machine_type", machine.machine_type)
            if machine.accelerator:
                _add(values, "dataflow_service_options", "worker_accelerator", machine.accelerator)
        _add(values, "experiments", "no_use_multiple_sdk_containers")
        if self.checks_first:
            # The check is the job that a template launches; this one is submitted for real.
            values.pop("template_location", None)
        if machine.accelerator and "template_location" not in values:
            values["job_name"] += "-gpu"
            if self.cloud.gpu_service_account:
                values["service_account_email"] = self.cloud.gpu_service_account
        return PipelineOptions([], **values)

    def _shared(self) -> dict[str, Any]:
        values = {
            "sdk_location": "container",
            "max_num_workers": self.given.get("num_workers") or MAX_WORKERS,
        } | copy.deepcopy(self.given)
        hours = (self.run.options.max_hours or MAX_HOURS) + GRACE_HOURS
        _add(values, "dataflow_service_options", _WALL_TIME, str(round(hours * 3600)))
        return values

    def _asks_for_own_gpu(self) -> bool:
        return any(
            item.startswith(request)
            for name, request in _GPU_REQUESTS.items()
            for item in self.given.get(name, [])
        )


def _add(values: dict[str, Any], option: str, key: str, value: str | None = None) -> None:
    """Add `key=value` to a repeatable option, unless the user has set that key."""
    items = values.setdefault(option, [])
    if all(item.partition("=")[0] != key for item in items):
        items.append(key if value is None else f"{key}={value}")


def _name_for(run: Run) -> str:
    """Dataflow runs one job of a name at a time, so the same command twice pays once."""
    what = f"{locations.public(run.input or '')} {run.output}"
    return f"dctshield-{hashlib.sha256(what.encode(errors='replace')).hexdigest()[:10]}"


def _require_place(given: dict[str, Any]) -> None:
    """Left to itself, Beam would call gcloud for a region and create a bucket of its own."""
    needed = ("project", "region", "temp_location", "sdk_container_image")
    if missing := [f"--{name}" for name in needed if not given.get(name)]:
        raise SettingsError(f"DataflowRunner needs {', '.join(missing)}")
    if not re.fullmatch(r"gs://[a-z0-9][-_.a-z0-9]+[a-z0-9]/[^\r\n]+", given["temp_location"]):
        raise SettingsError("--temp_location must look like gs://BUCKET/FOLDER")
    if given.get("max_num_workers", 1) < 1:
        raise SettingsError("--max_num_workers must be at least 1")


def _require_remote(run: Run) -> None:
    places = {"INPUT": run.input, "--output": run.output}
    for name, place in (places | {"--images-output": run.options.images_output}).items():
        if place and locations.scheme_of(place) == locations.LOCAL:
            raise SettingsError(f"Dataflow's workers cannot reach {name} on this machine's disk")


def _on_gpu(run: Run) -> Run:
    """`auto` would carry on with the CPU, at a GPU's price, if the driver were missing."""
    device = run.settings.device
    if device == "auto":
        return dataclasses.replace(run, settings=dataclasses.replace(run.settings, device="cuda"))
    if not device.startswith("cuda"):
        raise SettingsError(f"--device {device} would leave the GPUs idle; add --gpu none")
    return run
