"""Show what `dctshield protect` would do with the same arguments, and what it would cost.

It reads listings and the output's tables, on this machine. It opens no photo, loads no model and
writes nothing. The time is that of the solver, at the speed of the latest run with these settings.
It is an upper bound: only reading a changed photo shows whether its picture has changed.
"""

from __future__ import annotations

import argparse
from typing import Any

from dctshield_pipeline import arguments, exits, summary, terminal

BEAM_OPTIONS = True
add_arguments = arguments.add_run_arguments


def execute(args: argparse.Namespace) -> int:
    run = arguments.run_from(args)
    from dctshield_pipeline.local import forecast, launch

    expected = forecast.forecast(run, launch.pipeline_options(args.beam))
    terminal.show(expected, _lines(expected), args.json)
    return exits.OK


def _lines(expected: dict[str, Any]) -> list[str]:
    rest = ("unchanged", "weak", "failed", "skipped", "deferred", "duplicates")
    count = expected["renditions_to_solve"]
    renditions = f" and {count:,} renditions" if count else ""
    lines = [
        f"{expected['rows']:,} rows, of which {expected['to_do']:,} need work.",
        f"Work:    {terminal.counts(expected['reasons']).replace('floor', 'limit')}",
        f"Solves:  up to {expected['to_solve']:,} photos" + renditions,
        f"No work: {terminal.counts(expected, rest)}",
        *terminal.failure_lines(expected["failures"]),
        f"Published files: up to {summary.effects(expected)}.",
        *summary.left_out_lines(expected),
        *summary.notes(expected, ("paused", "orphaned", "outdated")),
    ]
    if speed := expected["speed"]:
        lines.append(
            f"Estimate: {expected['estimated_gpu_hours']:,.2f} hours of {speed['device']}, at "
            f"{speed['seconds_per_photo']:.3g} s a photo as in run {speed['run_id']}."
        )
    elif expected["to_solve"] or count:
        lines.append("No estimate yet: protect with these settings and --limit 20 to measure one.")
    return lines
