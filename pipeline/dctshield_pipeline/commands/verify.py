"""Check each stored file against its row, and find the files that should not be published.

Those are files that have no row, photos that are taken down, second copies of a source, and old
names of a photo that has since been edited.

With --measure, also fetch each source and measure the protection again, which loads the model.
It changes nothing. The exit status is 3 if anything is wrong.
"""

from __future__ import annotations

import argparse
import contextlib
from typing import Any

from dctshield import Settings
from dctshield_pipeline import arguments, exits, terminal
from dctshield_transforms.archive import RatioCheck, check_files
from dctshield_transforms.storage import Store


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_output_arguments(parser, sources=True)
    parser.add_argument("--measure", action="store_true", help="measure the protection again")
    arguments.add_options(parser, Settings, "measuring", only=["device"])


def execute(args: argparse.Namespace) -> int:
    output = arguments.output_from(args)
    sources = Store(args.source_storage_options)
    measure = RatioCheck(sources, args.device or "auto")
    with contextlib.closing(measure):
        found = check_files(output, sources, measure if args.measure else None)
    terminal.show(found, _lines(found), args.json)
    return exits.SOME_FAILED if found["problems"] else exits.OK


def _lines(found: dict[str, Any]) -> list[str]:
    lines = [f"{p['kind']}: {p['output_uri']}: {p['detail']}" for p in found["examples"]]
    problems = terminal.counts(found["problems"])
    return [
        *lines,
        f"{found['sound']:,} of {found['checked']:,} files are sound. Problems: {problems}.",
    ]
