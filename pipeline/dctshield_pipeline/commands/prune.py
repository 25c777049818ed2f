"""Remove the outputs whose source is gone or, with --takedown, those that a list names.

Without --yes it only shows what would go. It never touches a source, and it deletes nothing if any
source's folder cannot be listed. Later runs leave out the photos of a takedown list.
"""

from __future__ import annotations

import argparse
from typing import Any

from dctshield_pipeline import arguments, exits, terminal
from dctshield_transforms.archive import pruning
from dctshield_transforms.archive.run import RunOptions
from dctshield_transforms.storage import Store

_MAX_LINES = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_output_arguments(parser, sources=True)
    parser.add_argument(
        "--takedown",
        metavar="LIST",
        help="a manifest or plain list of sources, or of their outputs",
    )
    arguments.add_options(parser, RunOptions, "the list", only=["uri_column", "manifest_encoding"])
    parser.add_argument(
        "--all-gone",
        action="store_true",
        help="accept that a whole source folder or bucket is gone, and not merely unmounted",
    )
    parser.add_argument("--yes", action="store_true", help="delete")
    arguments.add_json_switch(parser)


def execute(args: argparse.Namespace) -> int:
    output = arguments.output_from(args)
    options = arguments.from_arguments(RunOptions, args)
    sources = Store(options.source_storage_options)
    if args.takedown:
        doomed = pruning.taken_down(output, pruning.read_list(args.takedown, sources, options))
    else:
        doomed = pruning.orphans(output, sources, all_gone=args.all_gone)
    if args.yes:
        pruning.remove(output, doomed, takedown=bool(args.takedown))
    result = {
        "deleted": args.yes,
        "count": sum(bool(row.output_uri) for row in doomed),
        "unknown": [row.source_uri for row in doomed if not row.preset],
        "photos": [{"source_uri": row.source_uri, "output_uri": row.output_uri} for row in doomed],
    }
    terminal.show(result, _lines(result), args.json)
    return exits.OK


def _lines(result: dict[str, Any]) -> list[str]:
    photos = result["photos"]
    lines = [p["output_uri"] or f"{p['source_uri']} (has no output)" for p in photos[:_MAX_LINES]]
    if len(photos) > _MAX_LINES:
        lines.append(f"and {len(photos) - _MAX_LINES:,} more; --json lists them all")
    if unknown := result["unknown"]:
        lines.append(
            f"Warning: this output has never seen {len(unknown):,} of the list's photos, such as "
            f"{unknown[0]}. Relative paths start at the list's folder."
        )
    if not photos:
        return ["Nothing to prune."]
    if result["deleted"]:
        return [*lines, f"Files deleted: {result['count']:,}."]
    return [*lines, f"Files that --yes would delete: {result['count']:,}."]
