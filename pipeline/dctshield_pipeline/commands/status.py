"""Show what an output holds now, why photos failed, and whether a run is going or has stopped.

It reads the output's tables and records, and neither photos nor sources.
"""

from __future__ import annotations

import argparse
from typing import Any

from dctshield_pipeline import arguments, exits, summary, terminal
from dctshield_transforms.archive import STATUSES, Ledger, Output, Totals, run_files

_PHOTO_STATUSES = ("protected", "weak", "failed")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_output_arguments(parser)


def execute(args: argparse.Namespace) -> int:
    state = status_of(arguments.output_from(args))
    terminal.show(state, _lines(state), args.json)
    return exits.OK


def status_of(output: Output) -> dict[str, Any]:
    totals = Totals()
    for row in Ledger(output).rows():
        totals.add(row)
    counts = totals.as_json()
    return {
        "output": output.url,
        "photos": {status: totals.statuses[status] for status in _PHOTO_STATUSES},
        **{key: counts[key] for key in ("failures", "weak_files", "weakest", "masked", "paused")},
        "renditions": {status: counts["renditions"][status] for status in _PHOTO_STATUSES},
        "last_run": next(run_files.finished_runs(output), None),
        "unfinished_runs": run_files.unfinished(output),
    }


def _lines(state: dict[str, Any]) -> list[str]:
    lines = [f"Photos: {terminal.counts(state['photos'])}"]
    lines += summary.rendition_lines(state["renditions"])
    lines += terminal.failure_lines(state["failures"])
    lines += summary.weak_lines(state, state["output"]) + summary.notes(state, ("masked", "paused"))
    if last := state["last_run"]:
        totals = last["totals"]
        lines.append(
            f"Last finished run: {last['run_id']}, at {last['finished_at']}: "
            f"{terminal.counts(totals, (*STATUSES, 'outdated'))}"
        )
        unlisted = {k: v for k, v in totals["failures"].items() if k not in state["failures"]}
        lines += terminal.failure_lines(unlisted)
    else:
        lines.append("No run has finished.")
    for run in state["unfinished_runs"]:
        if run["state"] == "running":
            lines.append(f"Run {run['run_id']} is in progress, since {run['started_at']}.")
        elif run["state"] == "interrupted":
            when = run["last_seen_at"]
            lines.append(f"Run {run['run_id']} was interrupted at {when}. Run again to go on.")
        else:
            cause = run["error"] or f"last seen at {run['last_seen_at']}"
            lines.append(f"Run {run['run_id']} died ({cause}). Run again to go on.")
    return lines
