"""Remove the outputs whose source is gone, that a list takes down, or that a manifest leaves out.

Without --yes it only shows what would go. It never changes a source, and it deletes nothing if a
source's folder or a part of the list cannot be read. Later runs leave out the photos of a takedown
list under any name; a photo that --not-in removed comes back if it is listed again.

The exit status is 3 if a takedown list is empty, or if one of its entries matches no photo.
"""

from __future__ import annotations

import argparse
from typing import Any

from dctshield import SettingsError
from dctshield_pipeline import arguments, exits, summary, terminal
from dctshield_transforms import RunOptions
from dctshield_transforms.archive import prune
from dctshield_transforms.storage import Store

_MAX_LINES = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_output_arguments(parser, sources=True)
    lists = parser.add_mutually_exclusive_group()
    lists.add_argument(
        "--takedown",
        metavar="LIST",
        help="a manifest or plain list of sources, or of their public files; repeatable",
        action="append",
    )
    lists.add_argument(
        "--not-in",
        metavar="MANIFEST",
        help="remove the photos that none of these manifests lists; repeatable",
        action="append",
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
    if "-" in (args.not_in or ()):
        raise SettingsError("--not-in takes a file, since a pipe that broke looks like a whole one")
    lists = args.takedown or args.not_in or ()
    listed = [uri for name in lists for uri in prune.read_list(name, sources, options)]
    if args.takedown:
        plan = prune.taken_down(output, sources, listed)
    elif args.not_in:
        plan = prune.unlisted(output, listed, all_gone=options.all_gone)
    else:
        plan = prune.orphans(output, sources, all_gone=options.all_gone)
    purge_list = prune.carry_out(output, plan) if args.yes else None
    photos = [(r.source.source_uri, [f.output_uri for f in r.files]) for r in plan.records]
    photos += [(uri, []) for uri in plan.unknown]
    result = {
        "deleted": args.yes,
        "count": sum(len(uris) for _, uris in photos),
        "unknown": plan.unknown,
        "purge_list": purge_list,
        "photos": [
            {"source_uri": source, "output_uri": next(iter(uris), None), "renditions": uris[1:]}
            for source, uris in photos
        ],
    }
    terminal.show(result, _lines(result) + summary.purge_lines(purge_list), args.json)
    return exits.SOME_FAILED if args.takedown and (plan.unknown or not listed) else exits.OK


def _lines(result: dict[str, Any]) -> list[str]:
    photos = result["photos"]
    lines = [
        (photo["output_uri"] or f"{photo['source_uri']} (has no output)")
        + f" and its renditions ({len(photo['renditions'])})" * bool(photo["renditions"])
        for photo in photos[:_MAX_LINES]
    ]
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
