"""Protect photos, and record what became of each in a Parquet table.

Run it again at any time: only what is new, changed or unfinished is worked on.

examples:
  dctshield protect photos/ --output out/
  dctshield protect photos.csv --output out/ --max-side 128          (a trial on a CPU)
  dctshield protect 'gs://archive/lists/*.csv' --output gs://protected/archive --limit 1000

Beam's own options, such as --runner and --direct_num_workers, pass through.

exit status:
  0 no failed or weak row   3 some failed or weak rows   2 wrong usage or settings
  1 the run broke           130 interrupted
"""

from __future__ import annotations

import argparse
from typing import Any

from dctshield_pipeline import arguments, exits, terminal
from dctshield_pipeline.dataflow.options import DataflowOptions
from dctshield_transforms.archive.rows import STATUSES

BEAM_OPTIONS = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_run_arguments(parser)
    arguments.add_json_switch(parser)


def execute(args: argparse.Namespace) -> int:
    run = arguments.run_from(args)
    from dctshield_pipeline.dataflow import submit
    from dctshield_pipeline.local import launch

    options = launch.pipeline_options(args.beam)
    cloud = arguments.from_arguments(DataflowOptions, args)
    if submit.is_wanted(options, cloud):
        summary = submit.protect(run, options, cloud)
    else:
        summary = launch.launch(run, options)
    if not summary:  # Submitted, and not waited for.
        return exits.OK
    terminal.show(summary, _lines(summary), args.json)
    totals = summary["totals"]
    return exits.SOME_FAILED if totals["failed"] or totals["weak"] else exits.OK


def _lines(summary: dict[str, Any]) -> list[str]:
    totals, output = summary["totals"], summary["output"]
    took = terminal.duration(summary["seconds"])
    lines = [f"Finished in {took}: {terminal.counts(totals, STATUSES)}."]
    lines += terminal.failure_lines(totals["failures"])
    if totals["solved"]:
        lines.append(f"Mean latent_ratio {totals['mean_latent_ratio']:.3f}; lower protects more.")
    notes = {
        "copied": "were protected already, and were copied through.",
        "weak": f"fell short of the protection floor, and are kept apart in {output}/weak.",
        "deferred": "are left for the next run.",
        "outdated": "were made by an earlier release; --reprotect redoes them.",
    }
    lines += [f"{totals[key]:,} {note}" for key, note in notes.items() if totals[key]]
    return [
        *lines,
        f"Images:  {summary['images']}",
        f"Results: {output}/results/run_id={summary['run_id']}",
    ]
