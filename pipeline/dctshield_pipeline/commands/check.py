"""Measure whether copies of photos, such as those that a CDN serves, are still protected.

A copy is compared with its original, resized, filtered and compressed alike. It is protected if it
meets the limit on the latent's norm or the limit on the round trip's likeness. The exit status is 0
if every copy is protected against every family, and 3 if not.

FILE may also be a manifest, with each copy in the column uri and its original in the column source.
With no original, nothing is measured: the file's marker is read, and must say protected.

examples:
  dctshield check out/images/a.jpg --source photos/a.jpg
  dctshield check https://cdn.example.com/a.webp --source a.jpg --against sd15,sdxl --to seen.html
  dctshield check site.csv --json
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from typing import Any

from dctshield import PhotoError, Settings, SettingsError
from dctshield_pipeline import arguments, exits, terminal
from dctshield_pipeline.audit import Auditor
from dctshield_transforms import RunOptions
from dctshield_transforms.storage import StorageError, Store

_SETTINGS = ("against", "vae", "edit_range", "max_ratio", "max_likeness", "device", "tuning")
_STORAGE = ("uri_column", "manifest_encoding", "allow_scheme", "source_storage_options")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="the copy, or a manifest: a path or a URL")
    parser.add_argument("--source", metavar="ORIGINAL", help="the unprotected photo")
    parser.add_argument("--to", metavar="PAGE", help="write a web page of what each VAE sees")
    arguments.add_options(parser, Settings, "measuring", only=_SETTINGS)
    arguments.add_options(parser, RunOptions, "storage", only=_STORAGE)


def execute(args: argparse.Namespace) -> int:
    settings, store = arguments.from_arguments(Settings, args), Store(args.source_storage_options)
    if args.to and not (args.source and args.to.lower().endswith((".html", ".htm"))):
        raise SettingsError("--to needs --source, and must name an .html file")
    auditor = Auditor(settings, store, args.shield)
    if not args.source and auditor.is_manifest(args.file):
        return _check_manifest(args, auditor)
    try:
        found = auditor.check(args.file, args.source, args.to)
    except StorageError as error:
        raise SettingsError(f"cannot read or write a file: {error}") from None
    except PhotoError as error:
        raise SettingsError(f"cannot compare the two files: {error.message}") from None
    lines = [*_lines(found), "Nothing was measured. Give --source to measure."]
    terminal.show(found, lines[:-1] if found["measured"] else lines, args.json)
    return exits.OK if found["protected"] else exits.SOME_FAILED


def _check_manifest(args: argparse.Namespace, auditor: Auditor) -> int:
    rows = []
    for row in auditor.check_all(args.file, arguments.from_arguments(RunOptions, args)):
        rows.append(row)
        if not args.json:
            verdict = "protected" if row["protected"] else "NOT protected"
            lines = [row["error"]] if row["error"] else _lines(row)
            terminal.show(row, [f"{row['file']}: {verdict}", *(f"  {s}" for s in lines)], False)
    count = sum(row["protected"] for row in rows)
    found = {"protected": count == len(rows), "copies": rows}
    terminal.show(found, [f"{count:,} of {len(rows):,} copies are protected."], args.json)
    return exits.OK if found["protected"] else exits.SOME_FAILED


def _lines(found: dict[str, Any]) -> Iterator[str]:
    if not found["measured"]:
        yield _of_marker(found["marker"])
        return
    yield "{width} × {height} px, {psnr:.1f} dB from the source treated alike.".format(**found)
    for name, verdict in found["families"].items():
        yield f"{name}: {'protected' if verdict['protected'] else 'NOT protected'}"
        yield "  ratio {ratio:.3f} (equal noise {control:.3f}, limit {limit:.3f})".format(**verdict)
        yield (
            "  likeness {likeness:.3f} (source {source_likeness:.3f}, equal noise "
            "{control_likeness:.3f}, limit {likeness_limit:.3f})".format(**verdict)
        )


def _of_marker(marker: dict[str, Any] | None) -> str:
    if marker is None:
        return "The file has no marker for its pixels. Any edit or recompression removes it."
    measure = "likeness" if marker["likenesses"] else "ratio"
    figures = (marker["likenesses"] or marker["latent_ratios"]).items()
    listed = ", ".join(f"{value:.3f} under {name}" for name, value in figures)
    state = "weak" if marker["weak"] else "protected"
    said = (
        f"Its marker says {state}, by the preset {marker['preset']}, with a {measure} of {listed}."
    )
    return said + "".join(f" It says nothing of {name}." for name in marker["lacks"])
