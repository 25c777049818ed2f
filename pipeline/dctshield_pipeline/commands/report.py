"""Make one web page that shows what a run did: totals, failures, histograms and a gallery.

The page needs no network. It holds unprotected previews of the photos, so keep it private.

examples:
  dctshield report out/ --to report.html
  dctshield report gs://protected/archive --to report.html --run all --vae-window 256
"""

from __future__ import annotations

import argparse
import sys

from dctshield_pipeline import arguments, exits, terminal
from dctshield_pipeline.report.scope import ReportOptions
from dctshield_transforms import locations


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--to", default="report.html", metavar="FILE", help="a path or URL (default: %(default)s)"
    )
    arguments.add_options(parser, ReportOptions, "the report")
    arguments.add_output_arguments(parser)


def execute(args: argparse.Namespace) -> int:
    options = arguments.from_arguments(ReportOptions, args)
    output = arguments.output_from(args)
    from dctshield_pipeline.report.page import write_report

    write_report(output, args.to, options, _show_progress)
    page = locations.public(locations.canonical(args.to))
    terminal.show({"report": page}, [f"Report: {page}"], args.json)
    return exits.OK


def _show_progress(number: int, count: int) -> None:
    print(f"Gallery photo {number} of {count}", file=sys.stderr)
