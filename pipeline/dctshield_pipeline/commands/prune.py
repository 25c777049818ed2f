"""Remove the outputs whose source is gone, that a list takes down, or that a manifest leaves out.

Without --yes it only shows what would go. It never changes a source, and it deletes nothing if a
source's folder or a part of the list cannot be read. Later runs leave out the photos of a takedown
list under any name; a photo that --not-in removed comes back if it is listed again.
"""

from __future__ import annotations

import argparse
from typing import Any

from dctshield import SettingsError
from dctshield_pipeline import arguments, exits, terminal
from dctshield_transforms import RunOptions
from dctshield_transforms.archive import pruning
from dctshield_transforms.storage import Store

_MAX_LINES = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_output_arguments(parser, sources=True)
    lists = parser.add_mutually_exclusive_group()
    lists.add_argument(
        "--takedown",
        metavar="LIST",
        help="a manifest or plain list of sources, or of their outputs",
    )
    lists.add_argument(
        "--not-in", metavar="MANIFEST", help="remove the photos that this manifest does not list"
    )
    arguments.add_options(parser, RunOptions, "the list", only=["uri_column", "manifest_encoding"])
    parser.add_argument(
        "--all-gone",
        action="store_true",
        help="accept that all photos go: their folder is not merely unmounted, nor the list wrong",
    )
    parser.add_argument("--yes", action="store_true", help="delete")


def execute(args: argparse.Namespace) -> int:
    output = arguments.output_from(args)
    options = arguments.from_arguments(RunOptions, args)
    sources = Store(options.source_storage_options)
    if args.not_in == "-":
        raise SettingsError("--not-in takes a file, since a pipe that broke looks like a whole one")
    if args.takedown is not None:
        listed = pruning.read_list(args.takedown, sources, options)
        doomed = pruning.taken_down(output, sources, listed)
    elif args.not_in is not None:
        listed = pruning.read_list(args.not_in, sources, options)
        doomed = pruning.unlisted(output, listed, all_gone=args.all_gone)
    else:
        doomed = pruning.orphans(output, sources, all_gone=args.all_gone)
    if args.yes:
        pruning.remove(output, sources, doomed)
    photos = [(r.source.source_uri, r.file and r.file.output_uri) for r in doomed.records]
    photos += [(uri, None) for uri in doomed.unknown]
    result = {
        "deleted": args.yes,
        "count": sum(bool(uri) for _, uri in photos),
        "unknown": doomed.unknown,
        "photos": [{"source_uri": source, "output_uri": uri} for source, uri in photos],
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
