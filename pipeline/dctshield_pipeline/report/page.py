"""Builds the page, and stores it where it cannot be published by accident."""

from __future__ import annotations

import base64
import datetime
import hashlib
import itertools
import os
from collections.abc import Callable
from importlib import resources
from typing import Any

import jinja2

from dctshield import SettingsError
from dctshield_pipeline.report import pictures
from dctshield_pipeline.report.batches import archive_batches, run_batches
from dctshield_pipeline.report.cards import CardMaker
from dctshield_pipeline.report.overview import Overview
from dctshield_pipeline.report.scope import ALL, LATEST, ReportOptions
from dctshield_transforms import locations
from dctshield_transforms.archive import IMAGES, STATUSES, Output, from_stored, run_files

_RECENT_RUNS = 8


def write_report(
    output: Output,
    to: str,
    options: ReportOptions | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> None:
    """Write the report of `output` to the location `to`.

    `progress(number, count)` is called before each gallery photo. Raises `SettingsError` if there
    is nothing to report or `to` is no place for a report.
    """
    _check_destination(output, to)
    page = render(output, options or ReportOptions(), progress)
    output.store.write(to, page.encode(errors="replace"), "text/html; charset=utf-8")


def render(
    output: Output, options: ReportOptions, progress: Callable[[int, int], None] | None = None
) -> str:
    """The page's HTML."""
    runs = list(itertools.islice(run_files.finished_runs(output), _RECENT_RUNS))
    run = _chosen_run(output, options.run, runs)
    batches = run_batches(output, run["run_id"]) if run else archive_batches(output)
    summary = Overview(batches, options.gallery)
    if not run and not summary.statuses:
        raise SettingsError(f"{output.url} holds no results; give the --output of an earlier run")

    groups, make_card = summary.gallery(), CardMaker(output, options)
    rows = [(group, row) for group, members in groups.items() for row in members]
    gallery: dict[str, list[Any]] = {group: [] for group in groups}
    for number, (group, row) in enumerate(rows, 1):
        if progress:
            progress(number, len(rows))
        gallery[group].append(make_card(row))

    script = asset("slider.js")
    return template("page.html").render(
        output=output,
        run=run,
        runs=runs,
        unfinished=run_files.unfinished(output)[-_RECENT_RUNS:],
        summary=summary,
        statuses=STATUSES,
        limits=_limits(run or next(iter(runs), None)),
        gallery=gallery,
        gain=pictures.GAIN,
        made_at=datetime.datetime.now(datetime.UTC).isoformat(),
        style=asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _limits(run: dict[str, Any] | None) -> dict[str, list[float]]:
    """By histogram, the limits that were in force in a run. Families may each have their own."""
    if run is None:
        return {}
    settings = from_stored(run["settings"])
    found = {
        "ratio": {settings.limit(family.name) for family in settings.families},
        "likeness": {settings.recipe.max_likeness},
    }
    drawn = {name: sorted(limit for limit in found[name] if limit <= 1) for name in found}
    return drawn | {"psnr": [settings.min_psnr] if settings.min_psnr else []}


def _chosen_run(output: Output, wanted: str, runs: list[dict[str, Any]]) -> dict[str, Any] | None:
    """The run file to report on, or None for the whole output."""
    if wanted == ALL:
        return None
    if wanted == LATEST:
        return runs[0] if runs else None
    if run := output.read_json(f"runs/{wanted}.json"):
        return run
    recent = ", ".join(run["run_id"] for run in runs) or "none"
    raise SettingsError(f"{output.url} has no finished run {wanted!r}; the latest are: {recent}")


def _check_destination(output: Output, to: str) -> None:
    def resolved(location: str) -> str:
        # Links and letter case must not open a way into the published folder.
        uri = locations.canonical(location)
        local = locations.scheme_of(uri) == locations.LOCAL
        return os.path.realpath(uri).casefold() if local else uri

    if not to.lower().endswith((".html", ".htm")):
        raise SettingsError(f"--to must name an .html file, not {locations.public(to)!r}")
    for images in (output.uri(IMAGES), locations.join(output.url, IMAGES)):
        if locations.relative_to(resolved(to), resolved(images)) is not None:
            raise SettingsError(
                f"the report holds unprotected previews, so it cannot go in {images}, "
                "which is meant to be published"
            )


def asset(name: str) -> str:
    return resources.files("dctshield_pipeline.report").joinpath(name).read_text("utf-8")


def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": lambda value, digits=0: "–" if value is None else f"{value:,.{digits}f}",
        "time": lambda iso: f"{datetime.datetime.fromisoformat(iso):%Y-%m-%d %H:%M} UTC",
        "span": _span,
        "inside": lambda uri, root: (root and locations.relative_to(uri, root)) or uri,
        "base": locations.name_of,
    }
    return environment.get_template(name)


def _span(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.{2 if seconds < 1 else 1}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"
