"""Measuring a stored file's protection again, against its source. This module imports torch."""

from __future__ import annotations

import hashlib
import io
import threading

from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from dctshield import PhotoError, Settings, Shield
from dctshield.checks.protection import Checker
from dctshield.photos import read_photo
from dctshield.pixels import as_pixels
from dctshield.settings import MIN_SIDE, parse_range
from dctshield.solver.search import Search
from dctshield_transforms.archive.rows import ResultRow
from dctshield_transforms.archive.verification import Problem
from dctshield_transforms.storage import StorageError, Store

#: Devices and precisions agree on `latent_ratio` to within this.
TOLERANCE = 0.02


class Remeasure:
    """Tells whether a file protects as well as its row says. It measures one photo at a time."""

    def __init__(self, sources: Store, device: str) -> None:
        self._sources, self._device = sources, device
        self._shields: dict[tuple[str, ...], Shield] = {}
        self._lock = threading.Lock()

    def __call__(self, row: ResultRow, data: bytes) -> Problem | None:
        if row.copied:  # Its unprotected original is not known.
            return None
        try:
            with self._lock:
                ratio = self._ratio(row, data)
        except (PhotoError, StorageError) as error:
            return Problem("not_measured", row.output_uri, str(error))
        if ratio > (row.latent_ratio or 0) + TOLERANCE:
            detail = f"latent_ratio is {ratio:.3f}, and its row says {row.latent_ratio:.3f}"
            return Problem("weaker", row.output_uri, detail)
        return None

    def close(self) -> None:
        for shield in self._shields.values():
            shield.close()

    def _ratio(self, row: ResultRow, data: bytes) -> float:
        settings = Settings(
            preset=row.preset or "",
            vae=tuple((row.vae or "").split(",")),
            edit_range=parse_range(row.edit_range or ""),
            max_side=max(row.width or 0, row.height or 0, MIN_SIDE),
            device=self._device,
        )
        source = self._fetch(row.source_uri or "", row.source_sha256)
        mask = self._fetch(row.mask_uri, row.mask_sha256) if row.mask_uri else None
        photo = read_photo(source, settings, mask)
        if settings.vae not in self._shields:
            self._shields[settings.vae] = Shield(settings)
        search = Search(photo, settings.recipe, settings.edit_range)
        solver = self._shields[settings.vae].solver
        opened = (PngImageFile if data.startswith(b"\x89PNG") else JpegImageFile)(io.BytesIO(data))
        checker = Checker(photo.pixels, search.subject, search.views, solver)
        return checker.latent_ratio(as_pixels(opened)[..., : photo.pixels.shape[2]])

    def _fetch(self, uri: str, sha256: str | None) -> bytes:
        data = self._sources.read(uri)
        if hashlib.sha256(data).hexdigest() != sha256:
            raise PhotoError("changed", f"{uri} has changed since")
        return data
