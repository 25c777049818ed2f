"""Measuring a stored file's protection again, against its source."""

from __future__ import annotations

import hashlib
import json
import threading

from dctshield import PhotoError, Settings, Shield
from dctshield.photos import read_photo
from dctshield.settings import MIN_SIDE
from dctshield_transforms.archive import changes
from dctshield_transforms.archive.records import Record
from dctshield_transforms.archive.verification import Problem
from dctshield_transforms.storage import StorageError, Store

#: Devices and precisions agree on `latent_ratio` to within this.
TOLERANCE = 0.02
#: For a file of an earlier release, which was measured in other views.
OUTDATED_TOLERANCE = 0.08
_ENCODER_FIELDS = ("against", "vae", "edit_range")


class Measurer:
    """Tells whether a file protects as well as its record says. It measures one photo at a time."""

    def __init__(self, sources: Store, device: str) -> None:
        self._sources, self._device = sources, device
        self._shields: dict[str | None, Shield] = {}
        self._lock = threading.Lock()

    def __call__(self, record: Record, data: bytes) -> Problem | None:
        file, making = record.file, record.making
        if not file or file.copied:  # Its unprotected original is not known.
            return None
        try:
            with self._lock:
                ratio = self._ratio(record, max(file.width or 0, file.height or 0), data)
        except (PhotoError, StorageError) as error:
            return Problem("not_measured", file.output_uri, str(error))
        tolerance = OUTDATED_TOLERANCE if changes.is_outdated(making) else TOLERANCE
        if ratio > file.latent_ratio + tolerance:
            detail = f"latent_ratio is {ratio:.3f}, and its row says {file.latent_ratio:.3f}"
            return Problem("weaker", file.output_uri, detail)
        return None

    def close(self) -> None:
        for shield in self._shields.values():
            shield.close()

    def _ratio(self, record: Record, long_side: int, data: bytes) -> float:
        source, making = record.source, record.making
        if making.settings:
            stored = json.loads(making.settings)
            asked = {name: stored[name] for name in _ENCODER_FIELDS if name in stored}
        else:
            asked = {"vae": (making.vae or "").split(","), "edit_range": making.edit_range}
        settings = Settings(
            preset=making.preset or "",
            max_side=max(long_side, MIN_SIDE),
            device=self._device,
            **asked,
        )
        mask = self._fetch(source.mask_uri, source.mask_sha256) if source.mask_uri else None
        photo = read_photo(self._fetch(source.source_uri, source.source_sha256), settings, mask)
        if making.vae not in self._shields:
            self._shields[making.vae] = Shield(settings)
        shield = self._shields[making.vae]
        shield.settings = settings
        return shield.latent_ratio(photo, data)

    def _fetch(self, uri: str, sha256: str | None) -> bytes:
        data = self._sources.read(uri)
        if hashlib.sha256(data).hexdigest() != sha256:
            raise PhotoError("changed", f"{uri} has changed since")
        return data
