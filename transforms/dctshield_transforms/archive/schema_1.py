"""Making up for what outputs of `schema_version` 1 did not store."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from dctshield import Settings, SettingsError
from dctshield.checks import fidelity
from dctshield.photos import Photo
from dctshield.photos.formats.decoding import decode
from dctshield_transforms.archive import changes, run_files
from dctshield_transforms.archive.output import Output
from dctshield_transforms.archive.records import Making, Record


def mended(values: dict[str, Any]) -> dict[str, Any]:
    """A file of `state/`, whose input columns may hold whatever a pipeline put in a `PhotoRow`."""
    if values["schema_version"] > 1:
        return values
    from dctshield_transforms.manifests import PhotoRow

    given = (values[column] for column in ("manifest_uri", "manifest_row", "source_uri"))
    photo = PhotoRow(*given, extra=values["extra"])
    return values | {c: getattr(photo, c) for c in ("manifest_uri", "manifest_row", "extra")}


class SettingsFinder:
    """Finds the settings behind a record's `settings_hash`: this run's, or a run file's."""

    def __init__(self, output: Output, settings: Settings) -> None:
        self._output, self._settings = output, settings
        self._find = functools.cache(self._search)

    def completed(self, record: Record) -> Record:
        if record.making.settings:
            return record
        return record._replace(making=self._find(record.making))

    def _search(self, making: Making) -> Making:
        for settings in self._candidates(making.preset):
            if settings.settings_hash == making.settings_hash:
                return making._replace(settings=changes.as_json(settings))
        return making

    def _candidates(self, preset: str | None) -> Iterator[Settings]:
        with contextlib.suppress(SettingsError):
            yield self._settings.with_preset(preset)
        for run in run_files.finished_runs(self._output):
            with contextlib.suppress(SettingsError):
                yield changes.from_stored(run["settings"]).with_preset(preset)


def was_made_from(photo: Photo, data: bytes, psnr: float) -> bool:
    """Whether a protected file without a fingerprint was made from the very pixels of `photo`.

    Its stored PSNR is a checksum of sorts: it holds the exact sum of the squared differences
    between the file and its source, which any edit changes.
    """
    file = decode(data, Settings(max_bytes=len(data), max_pixels=2**62))
    pixels, alpha = file.upright(lambda samples: samples)
    return (
        pixels.shape == photo.pixels.shape
        and np.array_equal(alpha, photo.alpha)  # type: ignore[arg-type]
        and file.colour.profile == (photo.profile or b"")
        and math.isclose(fidelity.psnr(photo.pixels, pixels), psnr, rel_tol=1e-13)
    )
