"""The element that reading an input yields."""

import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import apache_beam as beam

from dctshield_transforms.manifests.cells import (
    IMAGE_BYTES_ADVICE,
    as_text,
    is_file_content,
    is_text,
    storable,
)


class _Fields(NamedTuple):
    #: The manifest, the scanned folder or the single photo that was given as the input.
    manifest_uri: str
    #: Counts the manifest's rows from 1, without its header and empty rows. None in a scan.
    manifest_row: int | None
    #: Absolute, canonical and free of secrets. Empty if a failed row names no source.
    source_uri: str
    mask_uri: str | None = None
    preset: str | None = None
    #: The manifest's other columns.
    extra: Mapping[str, str] = {}
    #: Known only where a listing gave them.
    source_version: str | None = None
    size: int | None = None
    scanned: bool = False
    #: None for a row that is still to be done, else `failed` or `skipped`.
    status: str | None = None
    error_kind: str | None = None
    error: str | None = None
    #: The addresses as given, where they hold a password or a signature. Never to be stored.
    signed_source: str | None = None
    signed_mask: str | None = None
    #: The photo's path under `images/`, in place of one that mirrors its source.
    output_name: str | None = None
    #: The photo's XMP sidecar. Its version is known only where a listing gave it.
    sidecar_uri: str | None = None
    sidecar_version: str | None = None
    signed_sidecar: str | None = None


class PhotoRow(_Fields):
    """One row of a manifest, or one file of a folder scan.

    It takes values as a database gives them. Nulls, binary values and encoded images are left
    out, and any other value that is not text is made text. A `manifest_row` that is no 64-bit
    integer moves to `extra`. A row without a source, or with bytes for a location, is a failed one.
    """

    __slots__ = ()

    def __new__(cls, *args: Any, **named: Any) -> "PhotoRow":
        given = _Fields(*args, **named)._asdict()
        extra = dict(given.pop("extra") or {})
        for name in ("source_uri", "mask_uri", "sidecar_uri"):
            if isinstance(given[name], bytes) and is_text(given[name]):
                given[name] = given[name].decode()
            if is_file_content(given[name]):
                error = f"{name} {IMAGE_BYTES_ADVICE}"
                given |= {name: None, "status": "failed", "error_kind": "bad_row", "error": error}
        values = {name: _FITTED.get(name, _text)(value) for name, value in given.items()}
        if values["manifest_row"] is None and not _is_null(given["manifest_row"]):
            extra.setdefault("manifest_row", given["manifest_row"])
        values["extra"] = {
            _cell(name): _cell(value)
            for name, value in extra.items()
            if not (_is_null(value) or is_file_content(value))
        }
        values["manifest_uri"] = values["manifest_uri"] or ""
        if not values["source_uri"]:
            values["source_uri"] = ""
            if not values["status"]:
                values |= {"status": "failed", "error_kind": "bad_row", "error": "no source_uri"}
        return super().__new__(cls, **values)

    @property
    def source_location(self) -> str:
        """What to hand to a `Store` to get the photo."""
        return self.signed_source or self.source_uri

    @property
    def mask_location(self) -> str | None:
        """What to hand to a `Store` to get the mask."""
        return self.signed_mask or self.mask_uri

    @property
    def sidecar_location(self) -> str | None:
        """What to hand to a `Store` to get the sidecar."""
        return self.signed_sidecar or self.sidecar_uri

    def failed(self, kind: str, message: str) -> "PhotoRow":
        """This row, failed for the given cause."""
        return self._replace(status="failed", error_kind=kind, error=message)

    def __repr__(self) -> str:
        shown = (f"{k}={v!r}" for k, v in self._asdict().items() if not k.startswith("signed_"))
        return f"PhotoRow({', '.join(shown)})"


def _is_null(value: Any) -> bool:
    """NaN is how a data frame spells null."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def _cell(value: Any) -> str:
    return as_text(value).encode(errors="backslashreplace").decode()


def _text(value: Any) -> str | None:
    if value is None or (type(value) is str and value.isprintable()):
        return value or None
    return None if _is_null(value) else storable(as_text(value)) or None


def _integer(value: Any) -> int | None:
    whole = isinstance(value, numbers.Integral) and -(2**63) <= int(value) < 2**63
    return int(value) if whole else None


_FITTED: dict[str, Any] = {"manifest_row": _integer, "size": _integer, "scanned": bool}

# Beam takes a row's schema from the annotations of its own class.
PhotoRow.__annotations__ = _Fields.__annotations__
beam.coders.registry.register_coder(PhotoRow, beam.coders.RowCoder)
