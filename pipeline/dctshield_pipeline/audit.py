"""What `dctshield check` finds for one copy of a photo, or for each copy in a manifest."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

from dctshield import PhotoError, Settings, Shield
from dctshield.models.families import FAMILIES
from dctshield.photos.marker import model_digest, read_marker
from dctshield_transforms import RunOptions, locations
from dctshield_transforms.storage import StorageError, Store


class Auditor:
    """Loads the model once, at the first copy that has an original to be measured against."""

    def __init__(self, settings: Settings, store: Store, shield: Callable[..., Shield]) -> None:
        self._settings, self._store = settings, store
        self._shield = functools.cache(
            lambda: shield(dataclasses.replace(settings, proposer="none"))
        )

    @staticmethod
    def is_manifest(location: str) -> bool:
        """Whether a location names a manifest, by its suffix. A copy's URL may have none."""
        from dctshield_transforms.manifests import is_manifest_name

        return is_manifest_name(location)

    def check(self, file: str, source: str | None, page: str | None = None) -> dict[str, Any]:
        """Measure a copy against its `source`, or read its marker if there is none.

        Raises `StorageError` or `PhotoError` if either file cannot be used.
        """
        names = {"file": locations.public(file), "source": locations.public(source or "")}
        data = self._read(file)
        if not source:
            return names | self._marked(data)
        from dctshield.copies import Copy

        copy = Copy.read(data, self._read(source))
        audit = copy.measure(self._shield())
        if page:
            from dctshield_pipeline.report.check_page import render_check

            html = render_check(copy, audit, self._shield(), **names).encode(errors="replace")
            self._store.write(locations.canonical(page), html, "text/html; charset=utf-8")
        return names | {
            "measured": True,
            "protected": audit.protected,
            "width": copy.served.width,
            "height": copy.served.height,
            "psnr": audit.psnr,
            "families": {name: dataclasses.asdict(v) for name, v in audit.verdicts.items()},
        }

    def check_all(self, manifest: str, options: RunOptions) -> Iterator[dict[str, Any]]:
        """A result for each row. One that cannot be checked has an `error`, and does not pass."""
        from dctshield_transforms.manifests import Input, check_input, read_manifests

        copies = Input(
            manifest,
            self._store,
            options.uri_column,
            allow_schemes=options.allow_scheme,
            encoding=options.manifest_encoding,
        )
        # Read as a manifest of its own, the column gets the same rules for paths and for secrets.
        originals = dataclasses.replace(copies, uri_column="source")
        for column in (copies, originals):
            check_input(column)
        rows, sources = read_manifests(copies), read_manifests(originals)
        for row, source in zip(rows, sources, strict=True):
            found: dict[str, Any] = {"manifest_row": row.manifest_row, "file": row.source_uri}
            found |= {"source": source.source_uri, "measured": False, "protected": False}
            try:
                if row.status or source.status:
                    raise PhotoError("bad_row", row.error or source.error or "it names no photo")
                yield (
                    found
                    | self.check(row.source_location, source.source_location)
                    | {"error": None}
                )
            except (PhotoError, StorageError) as error:
                yield found | {"error": self._store.redact(str(error))}

    def _read(self, location: str) -> bytes:
        return self._store.read(locations.canonical(location), Settings.max_bytes)

    def _marked(self, data: bytes) -> dict[str, Any]:
        marker, settings = read_marker(data), self._settings
        if marker is None:
            return {"measured": False, "protected": False, "marker": None}
        asked = settings.families if settings.against or settings.vae else ()
        wanted = {model_digest(family.model): family.name for family in asked}
        names = {model_digest(family.model): name for name, family in FAMILIES.items()} | wanted
        encoders = {names.get(key, key): found for key, found in marker["encoders"].items()}
        lacks = [name for name in wanted.values() if name not in encoders]
        return {
            "measured": False,
            "protected": not marker["weak"] and not lacks,
            "marker": {
                "preset": marker["preset"],
                "weak": marker["weak"],
                "latent_ratios": {name: found["ratio"] for name, found in encoders.items()},
                "likenesses": {n: f["likeness"].file for n, f in encoders.items() if f["likeness"]},
                "lacks": lacks,
            },
        }
