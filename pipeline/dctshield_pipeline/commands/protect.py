"""Protect photos, and record what became of each in a Parquet table.

Run it again at any time: only what is new, changed or unfinished is worked on. A run whose
settings would replace or remove published files, or publish more of their metadata, stops until
you add --reprotect or --keep-published.

examples:
  dctshield protect photos/ --output out/
  dctshield protect photos.csv --output trial/ --max-side 128        (a trial on a CPU)
  dctshield protect photos/ --output site/ --renditions 1200,640,640.webp
  dctshield protect 'gs://archive/lists/*.csv' --output gs://protected/archive --limit 1000

Beam's own options, such as --runner and --direct_num_workers, pass through.

exit status:
  0 nothing failed or is weak   3 some photos or renditions failed or are weak
  1 the run broke               2 wrong usage or settings   130 interrupted
"""

from __future__ import annotations

import argparse

from dctshield_pipeline import arguments, exits, summary, terminal
from dctshield_pipeline.dataflow.machines import DataflowOptions

BEAM_OPTIONS = True
add_arguments = arguments.add_run_arguments


def execute(args: argparse.Namespace) -> int:
    run = arguments.run_from(args)
    from dctshield_pipeline.dataflow import submit
    from dctshield_pipeline.local import launch

    options = launch.pipeline_options(args.beam)
    cloud = arguments.from_arguments(DataflowOptions, args)
    if submit.is_wanted(options, cloud):
        finished = submit.protect(run, options, cloud)
    else:
        finished = launch.launch(run, options)
    if not finished:  # Submitted, and not waited for.
        return exits.OK
    terminal.show(finished, summary.of_run(finished), args.json)
    totals = finished["totals"]
    # The last two also count renditions.
    troubles = (totals[key] for key in ("failed", "weak", "failures", "weak_files"))
    return exits.SOME_FAILED if any(troubles) else exits.OK
