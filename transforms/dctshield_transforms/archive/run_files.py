"""`runs/<id>.json` for a run that finished, and `running/<id>.json` for one that has not."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import os
import platform
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from dctshield_transforms import locations
from dctshield_transforms.archive import changes
from dctshield_transforms.archive.output import Output
from dctshield_transforms.archive.run import Run
from dctshield_transforms.archive.totals import Totals
from dctshield_transforms.storage import StorageError

HEARTBEAT_SECONDS = 120
#: A run that has been silent for this long has died. Renting a GPU worker can take a while.
SILENCE_SECONDS = 1800

_PACKAGES = ("dctshield", "apache-beam", "torch", "diffusers", "pillow")


def mark_running(output: Output, run: Run, **more: Any) -> None:
    """Say that the run is alive or, given an `error` or `interrupted`, that it has stopped."""
    marker = {
        "run_id": run.id,
        "started_at": _iso(run.started),
        "heartbeat": time.time(),
        "host": socket.gethostname(),
        "pid": os.getpid(),
        "progress_folder": run.progress_folder,
    }
    output.write_json(f"running/{run.id}.json", marker | more)


def mark_stopped(output: Output, run: Run, error: str | None) -> None:
    """After an error or else an interruption. If the runner tries again, a heartbeat undoes it."""
    why: dict[str, Any] = {"error": run.redact(error)} if error else {"interrupted": True}
    with contextlib.suppress(StorageError):
        mark_running(output, run, **why)


def unfinished(output: Output) -> list[dict[str, Any]]:
    """The runs without a run file, oldest first: `running`, `interrupted` or `died`."""
    return [
        {
            "run_id": marker["run_id"],
            "state": _state(marker),
            "started_at": marker["started_at"],
            "last_seen_at": _iso(marker["heartbeat"]),
            "error": marker.get("error"),
        }
        for marker in _markers(output)
    ]


def finish(output: Output, run: Run, totals: Totals) -> dict[str, Any]:
    """Write the run file, and clear up after this run and the earlier ones that have stopped."""
    finished = time.time()
    summary = {
        "run_id": run.id,
        "started_at": _iso(run.started),
        "finished_at": _iso(finished),
        "seconds": finished - run.started,
        "input": run.input and locations.public(run.manifests.location),
        "output": output.url,
        "images": output.uri("images"),
        "source_root": output.source_root,
        "settings": changes.storable(dataclasses.asdict(run.settings)),
        "settings_hash": run.settings.settings_hash,
        "options": run.options.public(),
        "versions": _versions(),
        "totals": totals.as_json(),
    }
    for marker in _markers(output):
        if marker["run_id"] < run.id and _state(marker) != "running":
            _remove_progress(marker)
            output.delete(f"running/{marker['run_id']}.json")
    output.write_json(f"runs/{run.id}.json", summary)
    output.delete(f"running/{run.id}.json")
    return summary


def finished_runs(output: Output) -> Iterator[dict[str, Any]]:
    """The run files, newest first, each read only when it is asked for."""
    names = reversed(_json_files(output, "runs"))
    return filter(None, (output.read_json(f"runs/{name}") for name in names))


def _json_files(output: Output, folder: str) -> list[str]:
    return [name for name in output.names_in(folder) if name.endswith(".json")]


def _markers(output: Output) -> Iterator[dict[str, Any]]:
    for name in _json_files(output, "running"):
        marker = output.read_json(f"running/{name}")
        if marker and output.read(f"runs/{name}") is None:
            yield marker


def _remove_progress(marker: dict[str, Any]) -> None:
    """A launcher that was killed could not remove its temporary folder."""
    folder = Path(marker.get("progress_folder") or "")
    ours = folder.parent == Path(tempfile.gettempdir()) and folder.name.startswith("dctshield-")
    if ours and marker["host"] == socket.gethostname():
        shutil.rmtree(folder, ignore_errors=True)


def _state(marker: dict[str, Any]) -> str:
    if marker.get("interrupted"):
        return "interrupted"
    heard = time.time() - marker["heartbeat"] < SILENCE_SECONDS
    if "error" in marker:
        alive = False
    elif marker.get("host") != socket.gethostname():
        alive = heard
    else:
        # A notebook or a service lives on after its pipeline, so there the process proves nothing.
        alive = _has_process(marker) and (heard or bool(marker.get("progress_folder")))
    return "running" if alive else "died"


def _has_process(marker: dict[str, Any]) -> bool:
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
