"""`runs/<id>.json` for a run that finished, and `running/<id>.json` for one that has not."""

from __future__ import annotations

import dataclasses
import datetime
import math
import os
import platform
import socket
import time
from collections.abc import Iterator
from importlib import metadata
from typing import Any

import psutil

from dctshield_transforms import locations
from dctshield_transforms.archive.output import Output
from dctshield_transforms.archive.run import Run
from dctshield_transforms.archive.totals import Totals

HEARTBEAT_SECONDS = 120
#: A run that has been silent for this long has died. Renting a GPU worker can take a while.
SILENCE_SECONDS = 1800

_PACKAGES = ("dctshield", "apache-beam", "torch", "diffusers", "pillow")


def mark_running(output: Output, run: Run, **more: Any) -> None:
    """Say that the run is alive or, given an `error`, that it broke."""
    marker = {"run_id": run.id, "started_at": _iso(run.started), "heartbeat": time.time(), **more}
    if run.launched_locally:
        marker |= {"host": socket.gethostname(), "pid": os.getpid()}
    output.write_json(f"running/{run.id}.json", marker)


def unfinished(output: Output) -> list[dict[str, Any]]:
    """The runs without a run file, oldest first, each with the `state` running or died."""
    found = []
    for name in _json_files(output, "running"):
        marker = output.read_json(f"running/{name}")
        if marker and output.read(f"runs/{name}") is None:
            found.append(
                {
                    "run_id": marker["run_id"],
                    "state": "running" if _is_alive(marker) else "died",
                    "started_at": marker["started_at"],
                    "last_seen_at": _iso(marker["heartbeat"]),
                    "error": marker.get("error"),
                }
            )
    return found


def finish(output: Output, run: Run, totals: Totals) -> dict[str, Any]:
    """Write the run file, and forget this run's marker and those of earlier runs that died."""
    settings = dataclasses.asdict(run.settings)
    settings["target"] = run.settings.target and locations.public(run.settings.target)
    if settings["max_ratio"] == math.inf:  # JSON has no infinity.
        settings["max_ratio"] = "inf"
    finished = time.time()
    summary = {
        "run_id": run.id,
        "started_at": _iso(run.started),
        "finished_at": _iso(finished),
        "seconds": finished - run.started,
        "input": run.input and locations.public(locations.canonical(run.input)),
        "output": output.url,
        "images": output.uri("images"),
        "source_root": output.source_root,
        "settings": settings,
        "settings_hash": run.settings.settings_hash,
        "options": run.options.public(),
        "versions": _versions(),
        "totals": totals.as_json(),
    }
    for other in unfinished(output):
        if other["state"] == "died" and other["run_id"] < run.id:
            output.delete(f"running/{other['run_id']}.json")
    output.write_json(f"runs/{run.id}.json", summary)
    output.delete(f"running/{run.id}.json")
    return summary


def finished_runs(output: Output) -> Iterator[dict[str, Any]]:
    """The run files, newest first, each read only when it is asked for."""
    names = reversed(_json_files(output, "runs"))
    return filter(None, (output.read_json(f"runs/{name}") for name in names))


def _json_files(output: Output, folder: str) -> list[str]:
    return [name for name in output.names_in(folder) if name.endswith(".json")]


def _is_alive(marker: dict[str, Any]) -> bool:
    if "error" in marker:
        return False
    if marker.get("host") != socket.gethostname():
        return bool(time.time() - marker["heartbeat"] < SILENCE_SECONDS)
    try:
        process = psutil.Process(marker["pid"])
        reused = process.create_time() > marker["heartbeat"] + 1
        return not reused and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        for found in metadata.distributions(name=package):
            versions.setdefault(package, found.version)
    return versions


def _iso(seconds: float) -> str:
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).isoformat(timespec="seconds")
