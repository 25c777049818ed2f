"""Measure whether a copy of a photo, such as the one that a CDN serves, is still protected.

The copy is compared with the original, resized, filtered and compressed alike. The exit status is 0
if it is protected against every family, and 3 if not. With no --source, nothing is measured: the
file's marker is read, and the status is 0 only if that says protected.

examples:
  dctshield check out/images/a.jpg --source photos/a.jpg
  dctshield check https://cdn.example.com/a.webp --source a.jpg --against sd15,sdxl --to seen.html
"""

from __future__ import annotations

import argparse
import dataclasses
from typing import Any

from dctshield import PhotoError, Settings, SettingsError
from dctshield.models.families import FAMILIES
from dctshield.photos.marker import model_digest, read_marker
from dctshield_pipeline import arguments, exits, terminal
from dctshield_transforms import RunOptions, locations
from dctshield_transforms.storage import StorageError, Store

_SETTINGS = ("against", "vae", "edit_range", "max_ratio", "device", "tuning")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="the copy: a path or a URL")
    parser.add_argument("--source", metavar="ORIGINAL", help="the unprotected photo")
    parser.add_argument("--to", metavar="PAGE", help="write a web page of what each VAE sees")
    arguments.add_options(parser, Settings, "measuring", only=_SETTINGS)
    arguments.add_options(parser, RunOptions, "storage", only=["source_storage_options"])


def execute(args: argparse.Namespace) -> int:
    settings, store = arguments.from_arguments(Settings, args), Store(args.source_storage_options)
    if args.to and not (args.source and args.to.lower().endswith((".html", ".htm"))):
        raise SettingsError("--to needs --source, and must name an .html file")
    data = _read(store, args.file)
    if args.source:
        found = _measured(args, settings, store, data)
        terminal.show(found, _measured_lines(found), args.json)
    else:
        found = _marked(data, settings if args.against or args.vae else None)
        terminal.show(found, _marked_lines(found), args.json)
    return exits.OK if found["protected"] else exits.SOME_FAILED


def _read(store: Store, location: str) -> bytes:
    try:
        return store.read(locations.canonical(location), Settings.max_bytes)
    except StorageError as error:
        raise SettingsError(f"cannot read {locations.public(location)}: {error}") from None


def _measured(
    args: argparse.Namespace, settings: Settings, store: Store, data: bytes
) -> dict[str, Any]:
    from dctshield.copies import Copy

    try:
        copy = Copy.read(data, _read(store, args.source))
        audit = copy.measure(args.shield(settings))
    except PhotoError as error:
        raise SettingsError(f"cannot compare the two files: {error.message}") from None
    if args.to:
        from dctshield_pipeline.report.page import render_check

        page = render_check(copy, audit.verdicts, settings).encode(errors="replace")
        store.write(locations.canonical(args.to), page, "text/html; charset=utf-8")
    return {
        "measured": True,
        "protected": audit.protected,
        "width": copy.served.width,
        "height": copy.served.height,
        "psnr": audit.psnr,
        "families": {name: dataclasses.asdict(verdict) for name, verdict in audit.verdicts.items()},
    }


def _measured_lines(found: dict[str, Any]) -> list[str]:
    return [
        "{width} × {height} px, {psnr:.1f} dB from the source treated alike.".format(**found),
        *(
            f"{name}: {'protected' if verdict['protected'] else 'NOT protected'} "
            "(ratio {ratio:.3f}, equal noise {control:.3f}, limit {limit:.3f})".format(**verdict)
            for name, verdict in found["families"].items()
        ),
    ]


def _marked(data: bytes, asked: Settings | None) -> dict[str, Any]:
    marker = read_marker(data)
    if marker is None:
        return {"measured": False, "protected": False, "marker": None}
    wanted = {model_digest(f.model): f.name for f in (asked.families if asked else ())}
    names = {model_digest(family.model): name for name, family in FAMILIES.items()} | wanted
    encoders = marker["encoders"]
    return {
        "measured": False,
        "protected": not marker["weak"] and wanted.keys() <= encoders.keys(),
        "marker": {
            "preset": marker["preset"],
            "weak": marker["weak"],
            "latent_ratios": {names.get(key, key): e["ratio"] for key, e in encoders.items()},
            "lacks": [name for key, name in wanted.items() if key not in encoders],
        },
    }


def _marked_lines(found: dict[str, Any]) -> list[str]:
    said = "The file has no marker for its pixels. Any edit or recompression removes it."
    if marker := found["marker"]:
        ratios = ", ".join(f"{name} {ratio:.3f}" for name, ratio in marker["latent_ratios"].items())
        state = "weak" if marker["weak"] else "protected"
        said = f"Its marker says {state}, by the preset {marker['preset']}, with {ratios}."
        said += "".join(f" It says nothing of {name}." for name in marker["lacks"])
    return [said, "Nothing was measured. Give --source to measure."]
