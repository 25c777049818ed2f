"""Run the paper's experiments on your photos: methods × purifiers × editors, each method beside
random noise of the same PSNR. Writes Parquet, tables and plots, and no photo.

A method, purifier or editor is NAME or NAME:key=value,key=value. Photos are first shrunk to
--max-side (default: the top of --edit-range). Run it again to go on after an interruption.

examples:
  dctshield evaluate photos/ --output eval/ --max-side 128 --edit-range 64-128   (on a CPU)
  dctshield evaluate photos.csv --output eval/ --editor ip2p \\
      --method robust --method fast:channels=y,quality=85 --method photoguard
  dctshield evaluate photos.csv --output eval/ --protocol paper --device cuda

It needs the extra: pip install 'dctshield[evaluate]'. Beam's own options pass through.

exit status:
  0 no failed row   3 some failed rows   2 wrong usage or settings   1 the run broke
  130 interrupted
"""

from __future__ import annotations

import argparse
import dataclasses
from typing import Any

from dctshield import Settings
from dctshield.evaluation.protocol import Protocol
from dctshield.evaluation.request import EvaluationOptions
from dctshield_pipeline import arguments, exits, terminal
from dctshield_transforms import Run, RunOptions, locations

BEAM_OPTIONS = True

_SETTINGS = (
    "steps",
    "vae",
    "edit_range",
    "max_side",
    "device",
    "tuning",
    "max_bytes",
    "max_pixels",
)
_RUN_OPTIONS = (
    *("uri_column", "manifest_encoding", "allow_scheme", "decode_timeout"),
    *("source_storage_options", "output_storage_options"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s INPUT --output URL [options] [Beam options]"
    parser.add_argument(
        "input",
        metavar="INPUT",
        help="unprotected photos, given as to protect; a manifest may add prompt and mask_uri",
    )
    parser.add_argument("-o", "--output", required=True, metavar="URL", help="a folder of its own")
    arguments.add_options(parser, EvaluationOptions, "the experiments")
    arguments.add_options(parser, Settings, "for every method", only=_SETTINGS)
    arguments.add_options(parser, RunOptions, "input and storage", only=_RUN_OPTIONS)


def execute(args: argparse.Namespace) -> int:
    options = arguments.from_arguments(EvaluationOptions, args)
    if options.target:  # A worker has another working folder.
        options = dataclasses.replace(options, target=locations.canonical(options.target))
    shared = argparse.Namespace(**{name: getattr(args, name) for name in _SETTINGS})
    protocol = Protocol(options, arguments.from_arguments(Settings, shared))
    run_options = arguments.from_arguments(RunOptions, args)
    run = Run(input=args.input, output=args.output, options=run_options)
    from dctshield_pipeline.evaluate import files, launch
    from dctshield_pipeline.local.launch import pipeline_options

    launch.launch(run, protocol, pipeline_options(args.beam))
    record = files.read_record(run)
    if record.get("run_id") != run.id or not record["finished"]:  # Submitted, and not waited for.
        return exits.OK
    terminal.show(record, [*_lines(record), f"Tables: {run.output}/{files.TABLES}"], args.json)
    return exits.SOME_FAILED if record["failures"] else exits.OK


def _lines(record: dict[str, Any]) -> list[str]:
    took, rows = terminal.duration(record["seconds"]), terminal.counts(record["rows"])
    lines = [f"Finished in {took}. Photos evaluated: {record['photos']:,}. Rows: {rows}."]
    for kind, title in (("failures", "Failed:"), ("skips", "Skipped:")):
        if record[kind]:
            lines += [title, *terminal.failure_lines(record[kind])]
    return lines + [f"Not measured: {name}: {why}" for name, why in record["not_measured"].items()]
