"""`runs/<id>.json` for a run that finished, and `running/<id>.json` for one that has not."""

from __future__ import annotations

import contextlib
import datetime
import functools
import os
import platform
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from dctshield_transforms import locations
from dctshield_transforms.archive.model.run import Run
from dctshield_transforms.archive.state.output import PURGE_LIST, Output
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


def heartbeat(output: Output, run: Run) -> None:
    with contextlib.suppress(StorageError):
        mark_running(output, run)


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


def running(output: Output) -> set[str]:
    """The ids of the runs that are going on now."""
    return {marker["run_id"] for marker in _markers(output) if _state(marker) == "running"}


def note_sweep(output: Output, run: Run, counts: Mapping[str, int]) -> None:
    """Leave the counts of what the end of a run has done, for `finish` to add to its totals."""
    output.write_json(f"running/{run.id}.swept.json", {"counts": dict(counts)})


def finish(output: Output, run: Run, settings: Any, totals: dict[str, Any]) -> dict[str, Any]:
    """Write the run file, and clear up after this run and the earlier ones that have stopped."""
    swept = (output.read_json(f"running/{run.id}.swept.json") or {}).get("counts", {})
    if not swept and (written := output.read_json(f"runs/{run.id}.json")):
        return written  # The runner is trying this step again.
    finished = time.time()
    summary = {
        "run_id": run.id,
        "started_at": _iso(run.started),
        "finished_at": _iso(finished),
        "seconds": finished - run.started,
        "input": run.input and locations.public(run.manifests.location),
        "output": output.url,
        "images": output.uri("images"),
        "purge_list": output.uri(PURGE_LIST.format(run.id)) if swept.get("to_purge") else None,
        "source_root": output.source_root,
        "settings": settings,
        "settings_hash": run.recorded_settings.settings_hash,
        "options": run.options.public(),
        "versions": _versions(),
        "totals": totals | {key: totals[key] + count for key, count in swept.items()},
    }
    stopped = [m for m in _markers(output) if m["run_id"] < run.id and _state(m) != "running"]
    output.write_json(f"runs/{run.id}.json", summary)
    for marker in stopped:
        _remove_progress(marker)
    for run_id in (*(marker["run_id"] for marker in stopped), run.id):
        for suffix in ("json", "swept.json"):
            output.delete(f"running/{run_id}.{suffix}")
    return summary


def finished_runs(output: Output) -> Iterator[dict[str, Any]]:
    """The run files, newest first, each read only when it is asked for."""
    names = reversed(_json_files(output, "runs"))
    return filter(None, (output.read_json(f"runs/{name}") for name in names))


def _json_files(output: Output, folder: str) -> list[str]:
    return [name for name in output.names_in(folder) if name.endswith(".json")]


def _markers(output: Output) -> Iterator[dict[str, Any]]:
    for name in (name for name in _json_files(output, "running") if ".swept" not in name):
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


@functools.cache
def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        for found in metadata.distributions(name=package):
            versions.setdefault(package, found.version)
    return versions


def _iso(seconds: float) -> str:
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).isoformat(timespec="seconds")
